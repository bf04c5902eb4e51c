"""What networks, trees and rules have in common, and the weighted mean of several."""

from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from fmpipe.batches.batch import Batch
from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoding import PADDING
from fmpipe.targets.objective import Objective

NETWORK, TREES, RULE = "network", "trees", "rule"


@dataclass
class Withheld:
    """The inputs that come from one feature, by position. A model reads a typical or unseen value in their place."""

    unseen: Indices
    """The arrays' own."""
    slots: list[int] = field(default_factory=list)
    summaries: list[int] = field(default_factory=list)
    rules: dict[int, float] = field(default_factory=dict)
    """With their typical values."""
    run_rate: float | None = None
    item_slots: dict[int, int] = field(default_factory=dict)
    """In a ranking: slots of the items, with the rows that stand in for them."""
    item_counts: bool = False
    own_items: bool = False

    def from_items(self, index: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        index = index.clone() if self.item_slots else index
        for slot, unseen in self.item_slots.items():
            index[:, slot] = torch.where(index[:, slot] == PADDING, PADDING, unseen)
        return index, value * (index != PADDING)

    def from_batch(self, batch: Batch) -> Batch:
        device = batch.index.device
        slots = torch.zeros(len(self.unseen), dtype=torch.bool)
        kept = torch.ones(batch.summary.shape[1])
        slots[self.slots], kept[self.summaries] = True, 0
        rate = batch.run_rate if self.run_rate is None else torch.full_like(batch.run_rate, self.run_rate)
        batch = batch.withholding(slots.to(device), torch.tensor(self.unseen, device=device))
        return replace(batch, summary=batch.summary * kept.to(device), run_rate=rate)


class Member(Protocol):
    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Floats:
        """Return predictions (len(rows), outputs)."""


@dataclass(frozen=True)
class Blend:
    objective: Objective
    members: list[tuple[float, Member]]
    """Their weights sum to 1."""

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Floats:
        first, *others = (weight * member.predict(arrays, rows, withheld) for weight, member in self.members)
        return sum(others, first)
