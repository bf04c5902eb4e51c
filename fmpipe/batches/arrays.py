"""The encoded log on disk."""

from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fmpipe.batches.items import Items, ItemSets
from fmpipe.batches.mapped import Floats, Indices, create_mapped, open_mapped

__all__ = ["SPLITS", "Arrays", "Floats", "Indices", "Truth"]

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class Truth:
    """The labels that predictions are measured against, with each query's weight, group and entity."""

    label: Floats
    weight: Floats
    group: Indices
    entity: Indices
    wanted: ItemSets | None = None
    """In a ranking, the items of each label. `label` is then their number."""

    def part(self, rows: Indices) -> "Truth":
        wanted = self.wanted and self.wanted.part(rows)
        return Truth(self.label[rows], self.weight[rows], self.group[rows], self.entity[rows], wanted)


@dataclass(frozen=True, kw_only=True)
class Arrays:
    """N events in H histories, and Q queries, of F slots each. A query also has M summaries, and R rules.

    Query q may see the events from `offsets[history[q]]` up to, but not including, `end[q]`.
    """

    event_index: NDArray[np.int32]  # (N, F) rows of the embedding table
    event_value: NDArray[np.float32]  # (N, F) their factors
    offsets: Indices  # (H + 1,) where each history starts, then N
    unseen: Indices  # (F,) the row that stands in for each slot when its value is withheld
    query_index: NDArray[np.int32]  # (Q, F)
    query_value: NDArray[np.float32]  # (Q, F)
    summary: NDArray[np.float32]  # (Q, M) standardised; NaN where there were no rows to take it from
    rule: NDArray[np.float32]  # (Q, R) before calibration; NaN if null
    run_rate: NDArray[np.float32]  # (Q,) the label if the entity goes on as it has; 0 if the job has no such rule
    history: Indices  # (Q,)
    end: Indices  # (Q,)
    label: Floats  # (Q,) a number or a class's position; NaN if unknown
    weight: NDArray[np.float32]  # (Q,)
    group: Indices  # (Q,) equal among the queries that are ranked together; -1 for none
    entity: Indices  # (Q,) equal among one entity's queries; in a plain table, different for each
    day: NDArray[np.int32]  # (Q,) as `date.toordinal` counts
    split: NDArray[np.int8]  # (Q,) a position in SPLITS; -1 for none
    items: Items | None = None  # of a ranking

    @classmethod
    def create(
        cls, folder: Path, *, events: int, histories: int, queries: int, slots: int, summaries: int, rules: int = 0
    ) -> Self:
        """Create zeroed, writable arrays in `folder`."""
        new = partial(create_mapped, folder)
        return cls(
            event_index=new("event_index", np.int32, events, slots),
            event_value=new("event_value", np.float32, events, slots),
            offsets=new("offsets", np.int64, histories + 1),
            unseen=new("unseen", np.int64, slots),
            query_index=new("query_index", np.int32, queries, slots),
            query_value=new("query_value", np.float32, queries, slots),
            summary=new("summary", np.float32, queries, summaries),
            rule=new("rule", np.float32, queries, rules),
            run_rate=new("run_rate", np.float32, queries),
            history=new("history", np.int64, queries),
            end=new("end", np.int64, queries),
            label=new("label", np.float64, queries),
            weight=new("weight", np.float32, queries),
            group=new("group", np.int64, queries),
            entity=new("entity", np.int64, queries),
            day=new("day", np.int32, queries),
            split=new("split", np.int8, queries),
        )

    @classmethod
    def open(cls, folder: Path) -> Self:
        mapped = {field.name: open_mapped(folder, field.name) for field in fields(cls) if field.name != "items"}
        return cls(**mapped, items=Items.open(folder))

    @property
    def ranked(self) -> Items:
        """The items, for code that only a ranking reaches."""
        assert self.items is not None
        return self.items

    def rows(self, split: str) -> Indices:
        return np.flatnonzero(self.split == SPLITS.index(split))

    def sample(self, split: str, most: int) -> Indices:
        """Return up to `most` of a split's rows that have weight, ascending. Every call returns the same ones."""
        rows = self.rows(split)
        rows = rows[self.weight[rows] > 0]
        return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))

    def truth(self, rows: Indices) -> Truth:
        weight, wanted = self.weight[rows].astype(np.float64), self.items.wanted(rows) if self.items else None
        return Truth(self.label[rows], weight, self.group[rows], self.entity[rows], wanted)

    def row_counts(self, rows: Indices, size: int) -> Indices:
        """Count how often these queries use each of the `size` rows of the embedding table."""
        counts = np.zeros(size, np.int64)
        for part in np.array_split(rows, len(rows) // 500_000 + 1):
            counts += np.bincount(self.query_index[part].ravel(), minlength=size)
        return counts

    def start(self, rows: Indices) -> Indices:
        """Return the position of the first event in each query's history."""
        return self.offsets[self.history[rows]]
