"""Weighted rows of an embedding table, with a gradient that costs only as much as the rows used."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_PAIRS_AT_ONCE = 1_024


def weighted_sums(table: Tensor, index: Tensor, value: Tensor, starts: Tensor) -> Tensor:
    """(N,) uses of rows, in bags that begin at `starts` (bags,) -> (bags, D)"""
    return functional.embedding_bag(index, table, starts, per_sample_weights=value, mode="sum")


class Lookup(torch.autograd.Function):
    """(R, D), (N, slots), (N, slots), and each slot's field (slots,) -> (N * F, D), on the CPU.

    The gradient is the same sum transposed: each row used is a bag of the outputs that used it.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor, value: Tensor, field: Tensor, sparse: bool) -> Tensor:
        ctx.uses, ctx.shape, ctx.sparse = (index, value, field), table.shape, sparse
        if table.shape[1] == 1 and int(field[-1]) + 1 == len(field):  # bags of one number would be slow
            return table.take(index).mul_(value).view(-1, 1)
        first = torch.searchsorted(field, torch.arange(int(field[-1]) + 1))
        starts = torch.arange(0, index.numel(), len(field)).unsqueeze(1) + first
        return weighted_sums(table, index.flatten(), value.flatten(), starts.flatten())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        index, value, field = ctx.uses
        rows, starts, order = _by_row(index)
        output = order
        if (fields := int(field[-1]) + 1) < len(field):
            output = (torch.arange(0, len(gradient), fields).unsqueeze(1) + field).flatten().index_select(0, order)
        sums = weighted_sums(gradient.contiguous(), output, value.flatten().index_select(0, order), starts)
        if ctx.sparse:
            total = torch.sparse_coo_tensor(rows[None], sums, ctx.shape, is_coalesced=True, check_invariants=False)
        else:
            total = sums.new_zeros(ctx.shape).index_copy_(0, rows, sums)
        return total, None, None, None, None


def paired_products(left: Tensor, left_row: Tensor, right: Tensor, right_row: Tensor) -> Tensor:
    """(A, D), (P,), (B, D), (P,) -> (P,), the dot product of each pair of rows"""
    if left.is_cpu and len(left_row):
        return _PairedProducts.apply(left, left_row, right, right_row)
    return (left.index_select(0, left_row) * right.index_select(0, right_row)).sum(1)


class _PairedProducts(torch.autograd.Function):
    """It never holds all pairs' rows, which would not fit the cache. A row's gradient is a bag of its partners."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, left_row: Tensor, right: Tensor, right_row: Tensor) -> Tensor:
        ctx.save_for_backward(left, left_row, right, right_row)
        parts = zip(left_row.split(_PAIRS_AT_ONCE), right_row.split(_PAIRS_AT_ONCE), strict=True)
        return torch.cat([left.index_select(0, own).mul_(right.index_select(0, other)).sum(1) for own, other in parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, None]:
        def of(table: Tensor, row: Tensor, partners: Tensor, partner_row: Tensor) -> Tensor:
            rows, starts, order = _by_row(row)
            sums = weighted_sums(partners.contiguous(), partner_row[order], gradient[order], starts)
            return torch.zeros_like(table).index_copy_(0, rows, sums)

        left, left_row, right, right_row = ctx.saved_tensors
        return of(left, left_row, right, right_row), None, of(right, right_row, left, left_row), None


@lru_cache(maxsize=1)  # a network's tables are read by one tensor of indices
def _by_row(index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct rows, where each one's uses begin, and the uses in that order."""
    # numpy sorts numbers many times faster than it or torch sorts positions, so each position rides in its number.
    uses, bits = index.numpy().ravel(), index.numel().bit_length()
    narrowest: Any = np.uint32 if int(uses.max()).bit_length() + bits <= 32 else np.uint64
    packed = uses.astype(narrowest) << bits | np.arange(len(uses), dtype=narrowest)
    packed.sort()
    rows = packed >> bits
    starts = np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))
    distinct, order = rows[starts].astype(np.int64), (packed & (2**bits - 1)).astype(np.int64)
    return torch.from_numpy(distinct), torch.from_numpy(starts), torch.from_numpy(order)
