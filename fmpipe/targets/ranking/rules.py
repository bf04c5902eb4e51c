"""The one-line rules of a ranking."""

from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.inference.members import Withheld
from fmpipe.targets.ranking.items import MOST_LINES, RECENT, WHOLE_LOG, OwnItems
from fmpipe.targets.ranking.lists import Lists
from fmpipe.targets.ranking.objective import Ranking

_ROWS_AT_ONCE = 1_000


class ListRule(BaseModel):
    """The items that most entities had in the last 30 days. `buys_again` puts the entity's own most frequent first."""

    name: Literal["most_popular", "buys_again"]
    objective: Ranking

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Floats:
        items, lists = arrays.ranked, Lists(arrays, self.objective)

        def popular(versions: Indices, day: int) -> Tensor:
            """Return scores below 0, and so below those of own items. A count of the whole log settles ties."""
            counts = items.counts[day, items.version_item[versions]]
            return torch.from_numpy(-1 / (counts[:, [RECENT]] + 2 - 1 / (counts[:, [WHOLE_LOG]] + 2)))

        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        own = torch.cat([_most_often(lists, part) for part in parts]) if self.name == "buys_again" else None
        return lists.best(rows, torch.ones(len(rows), 1), popular, own)


def list_rules(objective: Ranking) -> dict[str, ListRule]:
    rules = [ListRule(name="most_popular", objective=objective), ListRule(name="buys_again", objective=objective)]
    return {rule.name: rule for rule in rules[: 1 + objective.repeat]}


def _most_often(lists: Lists, rows: Indices) -> Tensor:
    """Order own items by how often the entity had them, then by how recently, then by how popular they are."""
    items, own = lists.arrays.ranked, OwnItems.of(lists.arrays, rows)
    recent = items.counts[items.count_day[rows][own.query], own.item, RECENT]
    order, scores = np.lexsort((-recent, own.days_since // 1, -own.times, own.query)), np.empty(len(recent), np.float32)
    scores[order] = MOST_LINES - (np.arange(len(order)) - np.searchsorted(own.query, own.query))
    return lists.best_own(rows, *map(torch.from_numpy, (own.query, own.item, scores)))
