"""Batches of a ranking. Besides its steps, one holds their items, and the items that are scored for its queries.

Axes, besides those of `batch.py`: U distinct item versions, L lines, P pairs of a query and an item that its entity has
had, W such pairs of the labels, and S negatives, which all queries share.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fmpipe.batches.batch import Batch
from fmpipe.batches.feed import Feed
from fmpipe.batches.plans import Plan
from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoding import UNSEEN
from fmpipe.targets.ranking.items import MOST_LINES, OWN_FEATURES, Items, OwnItems, had_items

_MOST_BASKET_LINES = 256
_STEPS_PER_PART = 512
"""On a CPU, reading a batch in one more part costs about as much as this many steps."""


@dataclass(frozen=True, kw_only=True)
class RankingBatch(Batch):
    item_index: Tensor  # (U, A)
    item_value: Tensor  # (U, A)
    line_row: Tensor  # (L,) each line's row among the U
    line_share: Tensor  # (L,) its weight in its basket's vector
    first_line: Tensor  # (Q + E,) of the basket of each row of `index`. A query has its last basket
    pair_query: Tensor  # (P + W,) the entities' own items, then the labels' other items
    pair_item: Tensor  # (P + W,)
    pair_row: Tensor  # (P + W,) among the U
    pair_popularity: Tensor  # (P + W, POPULARITY_FEATURES)
    pair_share: Tensor  # (P + W,) its weight in its query's loss; 0 unless it is in the label
    own_features: Tensor  # (P, OWN_FEATURES)
    negative_row: Tensor  # (S,) among the U
    negative_offset: Tensor  # (S,) minus the log of its chance to be drawn
    negative_popularity: Tensor  # (days, S, POPULARITY_FEATURES)
    query_day: Tensor  # (Q,) among those days
    no_negative: Tensor  # (any,) places in the flattened (Q, S) that do not count, such as those of the pairs


def by_length(batch: Batch) -> list[tuple[Tensor, Batch]]:
    """Part a batch on the CPU into shared windows of similar length, unless that would save little padding.

    Each part is for `SequenceNetwork.read`, and comes with its rows of `index`: its queries, then its events.
    """
    window, length = batch.shared_window.numpy(), np.ones(len(batch.steps), np.int64)
    np.maximum.at(length, window, batch.seen.numpy())

    def part(windows: Indices) -> tuple[Tensor, Batch]:
        own = torch.from_numpy(np.flatnonzero(np.isin(window, windows)))
        nth = torch.from_numpy(np.searchsorted(windows, window[own.numpy()]))
        place = batch.reader_position[own] % batch.readers.shape[1]
        readers = own.new_zeros(len(windows), int(place.max()) + 1).index_put_((nth, place), torch.arange(len(own)))
        events, steps = batch.steps[torch.from_numpy(windows), : length[windows].max()].unique(return_inverse=True)
        layout = {"steps": len(own) + steps, "readers": readers, "reader_position": nth * readers.shape[1] + place}
        of_queries = {name: getattr(batch, name)[own] for name in ("summary", "label", "seen")}
        return torch.cat([own, events]), replace(batch, **layout, **of_queries)

    def similar(order: Indices) -> list[Indices]:
        saved = np.arange(1, len(order) + 1) * (length[order[-1]] - length[order])
        if saved.max() <= _STEPS_PER_PART:
            return [np.sort(order)]
        return [each for half in np.split(order, [saved.argmax() + 1]) for each in similar(half)]

    groups = similar(np.argsort(length, kind="stable"))
    return list(map(part, groups)) if len(groups) > 1 else []


class Negatives:
    """Draws the items that a label competes with in training: all that training knows, or about `size` of them.

    An item's chance grows with the root of its count. Subtracting its log makes the softmax estimate that over all.
    Unless they are scored `by_day`, as a network that reads popularity needs, a batch holds the counts of one day.
    """

    def __init__(self, arrays: Arrays, size: int, dropout: float, *, by_day: bool = True) -> None:
        items, rows = Items.of(arrays), arrays.rows("train")
        seen = np.bincount(arrays.labels["items"][rows].members, minlength=len(items.offered))[items.version_item]
        last = items.cutoff[rows].max()
        self.versions = np.flatnonzero((items.version_since < last) & ((items.version_from < last) | (seen > 0)))
        self.chance, self.dropout = _chances(np.sqrt(seen[self.versions] + 1.0), size), dropout
        self.by_day = by_day

    def draw(self) -> tuple[Indices, Floats]:
        """Return versions and their offsets. Torch's generator draws them, since checkpoints hold its state."""
        drawn = np.flatnonzero(torch.rand(len(self.chance)).numpy() < self.chance)
        return self.versions[drawn], -np.log(self.chance[drawn])


def _chances(weights: Floats, size: int) -> Floats:
    """Return chances in proportion to the weights, but at most 1, that add up to `size`."""
    if len(weights) <= size:
        return np.ones(len(weights))
    ordered = np.sort(weights)[::-1]
    factors = (size - np.arange(size)) / np.cumsum(ordered[::-1])[::-1][:size]
    return np.minimum(weights * factors[np.argmax(factors * ordered[:size] <= 1)], 1)


class RankingFeed(Feed):
    """Builds batches on the host. Their shapes vary too much for a CUDA graph. Only training draws negatives."""

    def __init__(
        self, arrays: Arrays, device: torch.device, *, repeat: bool, negatives: Negatives | None = None
    ) -> None:
        super().__init__(arrays, device)
        self.repeat, self.negatives = repeat, negatives

    def batches(self, plans: Iterable[Plan]) -> Iterator[Batch]:
        return map(self._batch, plans) if self.device.type == "cpu" else self._sent(self._batch, plans)

    def _batch(self, plan: Plan) -> Batch:
        arrays, items, layout = self.arrays, Items.of(self.arrays), self._layout(plan)
        baskets = _baskets(arrays, plan.rows, layout.events.numpy())
        pairs = self._pairs(plan.rows)
        parts = baskets | pairs | self._negatives(plan.rows, pairs)
        names = ("line_row", "pair_row", "negative_row")
        versions, rows = _distinct([parts[name] for name in names], len(items.version_item))
        parts |= dict(zip(names, rows, strict=True))
        parts |= {"item_index": self._item_index(versions), "item_value": items.version_value[versions]}
        tensors = {name: torch.from_numpy(part) for name, part in parts.items()}
        return RankingBatch(**vars(self.tables.gather(layout)), **tensors)

    def _item_index(self, versions: Indices) -> Indices:
        """In training some items count as unseen, so that their attributes learn to stand in for a new one."""
        index = Items.of(self.arrays).version_index[versions].astype(np.int64)
        if self.negatives:
            index[torch.rand(len(index)).numpy() < self.negatives.dropout, 0] = 1 + UNSEEN
        return index

    def _pairs(self, rows: Indices) -> dict[str, NDArray[Any]]:
        items, nothing = Items.of(self.arrays), np.zeros(0, np.int64)
        own = OwnItems.of(self.arrays, rows) if self.repeat else None
        pairs = own.query << 32 | own.item if own else nothing
        share = np.zeros(len(pairs), np.float32)
        if self.negatives:
            label_items = self.arrays.labels["items"][rows]
            labelled = label_items.query << 32 | label_items.members
            weight = (1 / label_items.sizes[label_items.query]).astype(np.float32)
            place = np.searchsorted(pairs, labelled)
            is_own = np.append(pairs, -1)[place] == labelled
            share[place[is_own]] = weight[is_own]
            pairs, share = np.append(pairs, labelled[~is_own]), np.append(share, weight[~is_own])
        query, item = pairs >> 32, pairs & 0xFFFFFFFF
        return {
            "pair_query": query,
            "pair_item": item,
            "pair_row": items.version_at(item, items.cutoff[rows][query]),
            "pair_popularity": items.popularity(items.count_day[rows][query], item),
            "pair_share": share,
            "own_features": own.features if own else np.zeros((0, OWN_FEATURES), np.float32),
        }

    def _negatives(self, rows: Indices, pairs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        items, cutoff = Items.of(self.arrays), Items.of(self.arrays).cutoff[rows]
        versions, offset = self.negatives.draw() if self.negatives else (np.zeros(0, np.int64), np.zeros(0))
        query, version = pairs["pair_query"], pairs["pair_row"]
        if self.negatives and not self.repeat:
            had, item = had_items(self.arrays, rows, MOST_LINES)
            query, version = np.append(query, had), np.append(version, items.version_at(item, cutoff[had]))
        column = items.places_among(versions, version)
        by_day = bool(self.negatives and self.negatives.by_day)
        days, query_day = np.unique(items.count_day[rows] * by_day, return_inverse=True)
        paired = (query * len(versions) + column)[column >= 0]
        late, columns = items.outside(items.version_since[versions], versions, cutoff)
        return {
            "negative_row": versions,
            "negative_offset": offset.astype(np.float32),
            "negative_popularity": items.popularity(days[:, None], items.version_item[versions]),
            "query_day": query_day,
            "no_negative": np.append(paired, late * len(versions) + columns),
        }


def _baskets(arrays: Arrays, rows: Indices, events: Indices) -> dict[str, NDArray[Any]]:
    items, end = Items.of(arrays), arrays.end[rows]
    events = events.clip(max=len(items.event_time) - 1) if len(items.event_time) else events[:0]
    start = np.concatenate([np.maximum(end - 1, arrays.start(rows)), events])
    basket, lines = items.lines(start, np.concatenate([end, events + 1]), _MOST_BASKET_LINES)
    sizes = np.bincount(basket, minlength=len(start))
    return {
        "line_row": items.line_version[lines].astype(np.int64),
        "line_share": (sizes[basket] ** -0.5).astype(np.float32),
        "first_line": np.cumsum(sizes) - sizes,
    }


def _distinct(lists: list[Indices], size: int) -> tuple[Indices, list[Indices]]:
    """Return the distinct numbers below `size` in the lists, and each list as positions among those."""
    used = np.zeros(size, bool)
    for numbers in lists:
        used[numbers] = True
    position = np.cumsum(used) - 1
    return np.flatnonzero(used), [position[numbers] for numbers in lists]
