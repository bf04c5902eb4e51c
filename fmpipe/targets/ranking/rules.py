"""The one-line rules of a ranking."""

from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from fmpipe.features.arrays import Arrays, Indices, Predictions
from fmpipe.inference.members import RulePredictor, Withheld
from fmpipe.targets.ranking.items import MOST_LINES, RECENT, WHOLE_LOG, Items, OwnItems
from fmpipe.targets.ranking.lists import Lists

_ROWS_AT_ONCE, _MOST_SAMPLED_ITEMS = 1_000, 10_000


class ListSample(BaseModel):
    """A rule's lists for a file's first entity, and for each that lies a multiple of `every` entities after it."""

    name: str
    entities: int
    every: int
    lists: list[list[str]]


class ListRule(RulePredictor):
    """The items that most entities had in the last 30 days. `buys_again` puts the entity's own most frequent first."""

    name: Literal["most_popular", "buys_again"]
    top_k: int
    repeat: bool

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Predictions:
        items, lists = Items.of(arrays), Lists(arrays, self.top_k, self.repeat)

        def popular(versions: Indices, day: int) -> Tensor:
            """Return scores below 0, and so below those of own items. A count of the whole log settles ties."""
            counts = items.counts[day, items.version_item[versions]]
            return torch.from_numpy(-1 / (counts[:, [RECENT]] + 2 - 1 / (counts[:, [WHOLE_LOG]] + 2)))

        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        own = torch.cat([_most_often(lists, part) for part in parts]) if self.name == "buys_again" else None
        return lists.merged(lists.best_others(rows, torch.ones(len(rows), 1), popular, with_own=own is not None), own)

    def sample(self, name: str, arrays: Arrays, rows: Indices) -> BaseModel:
        every, names = -(-len(rows) * self.top_k // _MOST_SAMPLED_ITEMS), Items.of(arrays).names["name"]
        lists = [names.take(own[own >= 0]).to_pylist() for own in self.predict(arrays, rows[::every])["item"]]
        return ListSample(name=name, entities=len(rows), every=every, lists=lists)


def _most_often(lists: Lists, rows: Indices) -> Tensor:
    """Order own items by how often the entity had them, then by how recently, then by how popular they are."""
    items, own = Items.of(lists.arrays), OwnItems.of(lists.arrays, rows)
    recent = items.counts[items.count_day[rows][own.query], own.item, RECENT]
    order, scores = np.lexsort((-recent, own.days_since // 1, -own.times, own.query)), np.empty(len(recent), np.float32)
    scores[order] = MOST_LINES - (np.arange(len(order)) - np.searchsorted(own.query, own.query))
    return lists.best_own(rows, *map(torch.from_numpy, (own.query, own.item, scores)))
