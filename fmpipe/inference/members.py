"""What networks, trees and rules have in common, and the weighted mean of several."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from pydantic import BaseModel

from fmpipe.batches.batch import Batch
from fmpipe.features.arrays import Arrays, Indices, Predictions

NETWORK, TREES, RULE = "network", "trees", "rule"


@dataclass
class Withheld:
    """The inputs that come from some features, by position. A model reads a typical or unseen value in their place."""

    unseen: Indices
    """The arrays' own."""
    names: frozenset[str] = frozenset()
    slots: list[int] = field(default_factory=list)
    history_slots: list[int] = field(default_factory=list)
    summaries: list[int] = field(default_factory=list)
    rules: dict[int, float] = field(default_factory=dict)
    """With their typical values."""

    def __or__(self, other: "Withheld") -> "Withheld":
        """Return the inputs of both."""
        places = (
            sorted({*getattr(self, name), *getattr(other, name)}) for name in ("slots", "history_slots", "summaries")
        )
        slots, history_slots, summaries = places
        return Withheld(
            self.unseen, self.names | other.names, slots, history_slots, summaries, self.rules | other.rules
        )

    def slots_of(self, in_query: bool) -> list[int]:
        return self.slots if in_query else self.history_slots

    def from_batch(self, batch: Batch) -> Batch:
        device = batch.index.device
        slots = torch.zeros(batch.index.shape, dtype=torch.bool)
        kept = torch.ones(batch.summary.shape[1])
        slots[: batch.queries, self.slots] = slots[batch.queries :, self.history_slots] = True
        kept[self.summaries] = 0
        batch = batch.withholding(slots.to(device), torch.tensor(self.unseen, device=device))
        return replace(batch, summary=batch.summary * kept.to(device))


class Member(Protocol):
    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Predictions: ...


class RulePredictor(BaseModel, ABC):
    """A one-line rule as a member. Bundles store the fields."""

    typical: float = 0.0
    """What it reads where its feature is withheld."""

    @abstractmethod
    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Predictions: ...

    @abstractmethod
    def sample(self, name: str, arrays: Arrays, rows: Indices) -> BaseModel:
        """Return its predictions for some of a day's rows, small enough for the metadata of their file."""


@dataclass(frozen=True)
class Blend:
    members: list[tuple[float, Member]]
    """Their weights sum to 1. Only predictions that are numbers can have several."""

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Predictions:
        if len(self.members) == 1:
            return self.members[0][1].predict(arrays, rows, withheld)
        first, *others = (weight * member.predict(arrays, rows, withheld) for weight, member in self.members)
        return sum(others, first)
