"""The encoded log on disk: one `.npy` file per array, mapped and never loaded whole."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class Truth:
    """The labels that predictions are measured against, with each query's weight, group and entity."""

    label: Floats
    weight: Floats
    group: Indices
    entity: Indices

    def part(self, rows: Indices) -> "Truth":
        return Truth(self.label[rows], self.weight[rows], self.group[rows], self.entity[rows])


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

    @classmethod
    def create(
        cls, folder: Path, *, events: int, histories: int, queries: int, slots: int, summaries: int, rules: int = 0
    ) -> Self:
        """Create zeroed, writable arrays in `folder`."""
        folder.mkdir(parents=True, exist_ok=True)

        def new(name: str, dtype: type, *shape: int) -> Any:
            (folder / f"{name}.npy").unlink(missing_ok=True)  # an earlier day's arrays may still be mapped
            array = np.lib.format.open_memmap(folder / f"{name}.npy", mode="w+", dtype=dtype, shape=shape)
            if hasattr(os, "posix_fallocate"):  # or a full disk would end the process with SIGBUS
                with (folder / f"{name}.npy").open("rb+") as file:
                    os.posix_fallocate(file.fileno(), 0, array.offset + array.nbytes)
            return array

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
        mapped = {field.name: np.load(folder / f"{field.name}.npy", mmap_mode="r") for field in fields(cls)}
        return cls(**{name: np.asarray(array) for name, array in mapped.items()})

    def rows(self, split: str) -> Indices:
        return np.flatnonzero(self.split == SPLITS.index(split))

    def sample(self, split: str, most: int) -> Indices:
        """Return up to `most` of a split's rows that have weight, ascending. Every call returns the same ones."""
        rows = self.rows(split)
        rows = rows[self.weight[rows] > 0]
        return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))

    def truth(self, rows: Indices) -> Truth:
        return Truth(self.label[rows], self.weight[rows].astype(np.float64), self.group[rows], self.entity[rows])

    def row_counts(self, rows: Indices, size: int) -> Indices:
        """Count how often these queries use each of the `size` rows of the embedding table."""
        counts = np.zeros(size, np.int64)
        for part in np.array_split(rows, len(rows) // 500_000 + 1):
            counts += np.bincount(self.query_index[part].ravel(), minlength=size)
        return counts

    def start(self, rows: Indices) -> Indices:
        """Return the position of the first event in each query's history."""
        return self.offsets[self.history[rows]]
