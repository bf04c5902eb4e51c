"""Each query's best items, by an exact top-k over a vector for every item and separate scores for its own items."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fmpipe.features.arrays import Arrays, Indices, Predictions
from fmpipe.targets.ranking.items import MOST_LINES, NEVER, Items, empty_lists, had_items

_GROUP = 8
_BLOCKS = {"cpu": (512, 2_048), "cuda": (4_096, 32_768)}
"""How many queries and items a block of products has. On a CPU it stays in the cache."""
_USUAL_K = 10

LeftOut = Callable[[slice], tuple[Tensor, Tensor]]
"""Return the cells of these queries that do not compete, as a row within the slice and a column."""


def best_products(queries: Tensor, items: Tensor, k: int, left_out: LeftOut) -> tuple[Tensor, Tensor]:
    """(Q, C), (I, C) -> the largest products (Q, k) and their columns. Where too few compete, the product is -inf.

    Choosing among all I would take far longer than the products do. But the best k lie in the k groups of columns with
    the largest maxima. So a block leaves only its maxima behind, and the products of those k groups are taken again.
    """
    (rows, columns), groups = _BLOCKS[items.device.type], max(-(-len(items) // _GROUP**2), 1) * _GROUP
    rows = max(rows * _USUAL_K // max(k, _USUAL_K), 1)
    padded, found = functional.pad(items, (0, 0, 0, groups * _GROUP - len(items))), []
    for part in (slice(first, first + rows) for first in range(0, len(queries), rows)):
        row, column = left_out(part)
        maxima = _group_maxima(queries[part], padded, len(items), columns, row, column)
        chosen = _largest_groups(maxima, k)
        vectors = padded.view(groups, -1).index_select(0, chosen.flatten()).view(len(chosen), -1, items.shape[1])
        products, names = (queries[part, None] @ vectors.mT).squeeze(1), _members(chosen)
        cell, slot = (chosen[row] == column[:, None] // _GROUP).nonzero(as_tuple=True)
        products[row[cell], slot * _GROUP + column[cell] % _GROUP] = -torch.inf
        found.append(best_in_rows(products.masked_fill_(names >= len(items), -torch.inf), names, k))
    scores, names = map(torch.cat, zip(*found, strict=True))
    return scores, names


def _group_maxima(queries: Tensor, padded: Tensor, items: int, size: int, row: Tensor, column: Tensor) -> Tensor:
    """(Q, C), (G * _GROUP, C) -> (G, Q), without the cells at `row` and `column`, in blocks of `size` items"""
    turned, maxima = queries.T.contiguous(), queries.new_empty(len(padded) // _GROUP, len(queries))
    block, cells = queries.new_empty(min(size, len(padded)), len(queries)), (column * len(queries) + row).sort().values
    starts = torch.arange(0, len(padded) + size, size, device=cells.device) * len(queries)
    by_block = (cells % (size * len(queries))).split(torch.searchsorted(cells, starts).diff().tolist())
    for n, (vectors, out, barred) in enumerate(
        zip(padded.split(size), maxima.split(size // _GROUP), by_block, strict=True)
    ):
        products = torch.mm(vectors, turned, out=block[: len(vectors)])
        products.view(-1).index_fill_(0, barred, -torch.inf)
        if (n + 1) * size > items:
            products[max(items - n * size, 0) :] = -torch.inf
        torch.amax(products.view(len(out), _GROUP, -1), 1, out=out)
    return maxima


def _largest_groups(maxima: Tensor, k: int) -> Tensor:
    """(G, Q) -> (Q, k or fewer). They are found in the same way, from the maxima of groups of groups."""
    coarse = maxima.unflatten(0, (-1, _GROUP)).amax(1).T.contiguous()
    _, chosen = best_in_rows(coarse, torch.arange(coarse.shape[1], device=coarse.device), min(k, coarse.shape[1]))
    groups = _members(chosen)
    return best_in_rows(maxima.T.gather(1, groups), groups, min(k, groups.shape[1]))[1]


def _members(groups: Tensor) -> Tensor:
    """(Q, N) -> (Q, N * _GROUP)"""
    return (groups[..., None] * _GROUP + torch.arange(_GROUP, device=groups.device)).flatten(1)


def best_in_rows(scores: Tensor, names: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """(Q, N) float32, and their numbers (Q, N) or (N,) -> the largest (Q, k), and their numbers.

    Of equal scores the lower number comes first, so that a list never depends on its block or on the other items.
    """
    if (lacking := k - scores.shape[1]) > 0:
        scores, names = functional.pad(scores, (0, lacking), value=-torch.inf), functional.pad(names, (0, lacking))
    bits = scores.view(torch.int32)
    ordered = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).long()  # as integers, these are in the order of the floats
    places = ordered.bitwise_left_shift_(32).sub_(names).topk(k).indices
    return scores.gather(1, places), names.expand_as(scores).gather(1, places)


ItemVectors = Callable[[Indices, int], Tensor]
"""Return the vectors of these versions, with the counts of this row."""
Ranked = tuple[Tensor, Tensor]
"""Scores and their items, (Q, top_k) each."""


@dataclass(frozen=True)
class Lists:
    arrays: Arrays
    top_k: int
    repeat: bool

    def best_own(self, rows: Indices, query: Tensor, item: Tensor, scores: Tensor) -> Tensor:
        """Return the best of the pairs, which are sorted by query, as items and then scores (len(rows), 2 * top_k)."""
        items, sizes = Items.of(self.arrays), torch.bincount(query, minlength=len(rows))
        withheld = items.offered[item.cpu().numpy()] >= items.cutoff[rows][query.cpu().numpy()]
        place = query, torch.arange(len(query), device=query.device) - (sizes.cumsum(0) - sizes)[query]
        shape = len(rows), int(sizes.max())
        scores = scores.masked_fill(torch.from_numpy(withheld).to(scores.device), -torch.inf)
        table, names = scores.new_full(shape, -torch.inf).index_put_(place, scores), item.new_zeros(shape)
        best, names = best_in_rows(table, names.index_put_(place, item), self.top_k)
        return torch.cat([names.double(), best.double()], dim=1)

    def best_others(self, rows: Indices, queries: Tensor, vectors: ItemVectors, *, with_own: bool) -> Ranked:
        """Return the best by their vectors. In a list `with_own`, an entity's own items have other scores."""
        items, device = Items.of(self.arrays), queries.device
        most_left_out = NEVER if not self.repeat else MOST_LINES if with_own else 0
        scores, names = queries.new_empty(len(rows), self.top_k), np.empty((len(rows), self.top_k), np.int64)
        order = np.argsort(items.count_day[rows], kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(items.count_day[rows][order])) + 1):
            part, on_device = rows[places], torch.from_numpy(places).to(device)
            cutoff = items.cutoff[part]
            versions = np.flatnonzero((items.version_from < cutoff.max()) & (items.version_until >= cutoff.min()))
            left_out = partial(self._left_out, part, versions, most_left_out, bool(np.ptp(cutoff)), device)
            table = vectors(versions, int(items.count_day[part[0]]))
            scores[on_device], columns = best_products(queries[on_device], table, self.top_k, left_out)
            names[places] = np.append(items.version_item[versions], -1)[columns.cpu().numpy().clip(max=len(versions))]
        return scores, torch.from_numpy(names).to(device)

    def merged(self, others: Ranked, own: Tensor | None) -> Predictions:
        """Return predictions, from `best_others` and perhaps `best_own`."""
        if own is not None:
            own_names, own_scores = own.split(self.top_k, dim=1)
            both = torch.cat([others[0], own_scores.float()], dim=1), torch.cat([others[1], own_names.long()], dim=1)
            others = best_in_rows(*both, self.top_k)
        best, names = (each.cpu().numpy() for each in others)
        predictions = empty_lists(len(best), self.top_k)
        predictions["item"], predictions["score"] = (
            np.where(best == -np.inf, -1, names),
            np.where(best == -np.inf, 0, best),
        )
        return predictions

    def _left_out(
        self, rows: Indices, versions: Indices, most: int, within_day: bool, device: torch.device, part: slice
    ) -> tuple[Tensor, Tensor]:
        """Return the cells of the entities' last `most` lines, and those of versions that do not hold at a cutoff."""
        items, cutoff = Items.of(self.arrays), Items.of(self.arrays).cutoff[rows[part]]
        query, item = had_items(self.arrays, rows[part], most)
        column = items.places_among(versions, items.version_at(item, cutoff[query]))
        query, column = query[column >= 0], column[column >= 0]
        if within_day:
            late, columns = items.outside(items.version_from[versions], versions, cutoff)
            query, column = np.append(query, late), np.append(column, columns)
        return torch.from_numpy(query).to(device), torch.from_numpy(column).to(device)
