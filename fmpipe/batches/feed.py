"""Batches on the device that reads them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import fields, replace
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from fmpipe.batches.batch import Batch, Tables
from fmpipe.batches.layout import NO_PADDING, Layout
from fmpipe.batches.plans import Plan
from fmpipe.features.arrays import Arrays

Tensors = TypeVar("Tensors", Batch, Layout, Tables)

RESIDENT_SHARE = 0.5
"""The share of a GPU's free memory that the arrays may take."""

_AHEAD = 4
_COPIES = WeakKeyDictionary[Arrays, dict[torch.device, Tables]]()
"""All feeds of the same arrays share one copy on a GPU, which is freed with the arrays."""


class Feed:
    """Turns plans into batches on a device.

    For a GPU, a thread prepares batches ahead in pinned memory. The arrays are copied to the GPU whole (`resident`) if
    they fit and have fewer rows than the expected `reads`; then only indices are sent. A `steady` feed pads its batches
    to the largest shape so far, since a CUDA graph has one shape.
    """

    def __init__(self, arrays: Arrays, device: torch.device, *, reads: float = 0, steady: bool = False) -> None:
        self.arrays, self.device, self.steady = arrays, device, steady
        self.tables, self._least, copies = Tables.of(arrays), NO_PADDING, _COPIES.setdefault(arrays, {})
        repays = device.type != "cpu" and reads >= len(arrays.event_index) + len(arrays.label)
        if repays and device not in copies and self._fits():
            copies[device] = each(self.tables, lambda table: table.to(device))
        self.tables, self.resident = copies.get(device, self.tables), device in copies

    def batches(self, plans: Iterable[Plan]) -> Iterator[Batch]:
        if self.device.type == "cpu":
            return map(self.tables.gather, map(self._layout, plans))
        if self.resident:
            return map(self.tables.gather, self._sent(self._layout, plans))
        return self._sent(lambda plan: self.tables.gather(self._layout(plan)), plans)

    def _layout(self, plan: Plan) -> Layout:
        layout = Layout.of(self.arrays, plan, self._least)
        if self.steady and len(plan.readers) and layout.shape != self._least:
            self._least = self._least.holding(layout.shape)
            return Layout.of(self.arrays, plan, self._least)
        return layout

    def _sent(self, make: Callable[[Plan], Tensors], plans: Iterable[Plan]) -> Iterator[Tensors]:
        def pinned(plan: Plan) -> Tensors:
            with torch.cuda.device(self.device):  # a new thread would take memory on the first GPU
                return each(make(plan), Tensor.pin_memory)

        for made in ahead(pinned, plans):
            yield each(made, lambda tensor: tensor.to(self.device, non_blocking=True))

    def _fits(self) -> bool:
        free, _ = torch.cuda.mem_get_info(self.device)
        return sum(tensor.nbytes for tensor in tensors_of(self.tables)) <= RESIDENT_SHARE * free


def ahead(make: Callable[[Plan], Tensors], plans: Iterable[Plan]) -> Iterator[Tensors]:
    """Yield `make` of each plan, computed in a thread that keeps a few results ready."""
    with ThreadPoolExecutor(1) as thread:
        pending = deque[Future[Tensors]]()
        for plan in plans:
            pending.append(thread.submit(make, plan))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def tensors_of(record: Tensors) -> list[Tensor]:
    return [getattr(record, field.name) for field in fields(record)]


def each(record: Tensors, function: Callable[[Tensor], Tensor]) -> Tensors:
    return replace(record, **{field.name: function(getattr(record, field.name)) for field in fields(record)})
