"""The encoded log on disk: one `.npy` file per array, mapped and never loaded whole."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import count
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fmpipe.features.encoding import PADDING
from fmpipe.storage.files import PAGE

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Predictions = NDArray[Any]
"""A row for each query: numbers, or records with named fields. Only its objective looks inside a row."""


def create_mapped(folder: Path, name: str, dtype: type, *shape: int) -> Any:
    """Return a zeroed, writable array."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}.npy"
    file.unlink(missing_ok=True)  # an earlier day's arrays may still be mapped
    header = repr({"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(map(int, shape))})
    start, size = np.lib.format.magic(1, 0) + (PAGE - 10).to_bytes(2, "little"), np.dtype(dtype).itemsize * prod(shape)
    with file.open("wb") as opened:
        opened.write((start + header.encode()).ljust(PAGE - 1) + b"\n")
        if hasattr(os, "posix_fallocate"):  # or a full disk would end the process with SIGBUS
            os.posix_fallocate(opened.fileno(), 0, PAGE + size)
        opened.truncate(PAGE + size)
    return open_mapped(folder, name, writable=True)


def open_mapped(folder: Path, name: str, writable: bool = False) -> Any:
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r+" if writable else "r"))


def spans(start: Indices, length: Indices) -> Indices:
    """Concatenate the ranges from each start to start + length."""
    return np.repeat(start - np.cumsum(length) + length, length) + np.arange(length.sum())


SPLITS = ("train", "valid", "test")
REFIT_ONLY = "refit"
"""The split of a complete label that none of those may hold, such as one whose horizon reaches into the next."""

EncodedFields = tuple[NDArray[np.int32], NDArray[np.float32]]
"""Rows of the embedding table, and their factors: (N, F) each."""


@dataclass(frozen=True)
class Sets:
    """A set of numbers for each of Q queries. It is indexed by rows, as an array is."""

    starts: Indices  # (Q + 1,)
    members: Indices

    @property
    def sizes(self) -> Indices:
        return np.diff(self.starts)

    @property
    def query(self) -> Indices:
        """The query that each of the members belongs to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def __getitem__(self, rows: Indices) -> "Sets":
        sizes = self.starts[rows + 1] - self.starts[rows]
        return Sets(np.append(0, sizes.cumsum()), self.members[spans(self.starts[rows], sizes)])

    def hold(self, listed: Indices) -> NDArray[np.bool_]:
        """Return whether each of the numbers (Q, K) is in its query's set. -1 is in none."""
        asked, held = (
            np.arange(len(listed))[:, None] << 32 | (listed + 1),
            np.sort(self.query << 32 | (self.members + 1)),
        )
        return np.append(held, -1)[np.searchsorted(held, asked)] == asked


Labels = Mapping[str, Any]
"""By name, an array or `Sets` with a row for each query."""


LATEST_LABEL = "latest"
"""The name of the label as it is known by now, where `Arrays.label` has only what was known when its split ended."""


def save_mapped(folder: Path, **named: np.ndarray) -> None:
    for name, values in named.items():
        create_mapped(folder, name, values.dtype.type, *values.shape)[:] = values


def save_labels(folder: Path, **named: np.ndarray | Sets) -> None:
    """Store labels besides `Arrays.label`, for a target that needs more than one number."""
    for name, own in named.items():
        parts = (
            {f"label-{name}": own.members, f"starts-{name}": own.starts}
            if isinstance(own, Sets)
            else {f"label-{name}": own}
        )
        save_mapped(folder, **parts)


def _open_labels(folder: Path) -> Labels:
    found = {}
    for name in (file.stem.removeprefix("label-") for file in folder.glob("label-*.npy")):
        values, is_sets = open_mapped(folder, f"label-{name}"), (folder / f"starts-{name}.npy").exists()
        found[name] = Sets(open_mapped(folder, f"starts-{name}"), values) if is_sets else values
    return found


@dataclass(frozen=True)
class Truth:
    """The labels that predictions are measured against, with each query's weight, group and entity."""

    label: Floats
    weight: Floats
    group: Indices
    entity: Indices
    labels: Labels = field(default_factory=dict)

    def part(self, rows: Indices) -> "Truth":
        labels = {name: own[rows] for name, own in self.labels.items()}
        return Truth(self.label[rows], self.weight[rows], self.group[rows], self.entity[rows], labels)


@dataclass(frozen=True, kw_only=True, eq=False)
class Arrays:
    """N events in H histories, and Q queries, of F slots each. A query also has M summaries, and R rules.

    Query q may see the events from `offsets[history[q]]` up to, but not including, `end[q]`.
    Only S of the slots have factors of their own. That of any other is 1, or 0 where it is padding. With several
    targets, `label` and `run_rate` have a column for each.
    """

    event_index: NDArray[np.int32 | np.int16]  # (N, F) rows of the embedding table
    event_value: NDArray[np.float32]  # (N, S) their factors
    scaled: Indices  # (S,) the slots that those belong to
    offsets: Indices  # (H + 1,) where each history starts, then N
    unseen: Indices  # (F,) the row that stands in for each slot when its value is withheld
    query_index: NDArray[np.int32 | np.int16]  # (Q, F)
    query_value: NDArray[np.float32]  # (Q, S)
    summary: NDArray[np.float32]  # (Q, M) standardised; NaN where there were no rows to take it from
    rule: NDArray[np.float32]  # (Q, any) of the rules that are no summary, before calibration; NaN if null
    rule_column: Indices  # (R,) each rule's column among those of `summary` and then `rule`
    run_rate: NDArray[np.float32]  # (Q,) the label if the entity goes on as it has; 0 if the job has no such rule
    history: NDArray[np.int32 | np.int64]  # (Q,)
    end: Indices  # (Q,)
    label: Floats  # (Q,) a number or a class's position; NaN if unknown
    weight: NDArray[np.float32]  # (Q,)
    group: Indices  # (Q,) equal among the queries that are ranked together; -1 for none. Empty if it is `entity`
    entity: Indices  # (Q,) equal among one entity's queries; in a plain table, different for each
    day: NDArray[np.int32]  # (Q,) as `date.toordinal` counts
    split: NDArray[np.int8]  # (Q,) a position in SPLITS; -1 for none
    folder: Path  # where a target may keep further arrays
    labels: Labels = field(default_factory=dict)

    @classmethod
    def create(
        cls,
        folder: Path,
        *,
        events: int,
        histories: int,
        queries: int,
        slots: int,
        summaries: int,
        scaled: Sequence[int] = (),
        table_rows: int = 2**31,
        rules: Sequence[int | None] = (),
        own_groups: bool = True,
        heads: int = 0,
    ) -> Self:
        """Create zeroed, writable arrays in `folder`. Each of `rules` is the position of a summary, or None."""
        new, index = partial(create_mapped, folder), np.int16 if table_rows < 2**15 else np.int32
        own, by_head = count(summaries), (queries, heads) if heads else (queries,)
        arrays = cls(
            folder=folder,
            event_index=new("event_index", index, events, slots),
            event_value=new("event_value", np.float32, events, len(scaled)),
            scaled=new("scaled", np.int64, len(scaled)),
            offsets=new("offsets", np.int64, histories + 1),
            unseen=new("unseen", np.int64, slots),
            query_index=new("query_index", index, queries, slots),
            query_value=new("query_value", np.float32, queries, len(scaled)),
            summary=new("summary", np.float32, queries, summaries),
            rule=new("rule", np.float32, queries, rules.count(None)),
            rule_column=new("rule_column", np.int64, len(rules)),
            run_rate=new("run_rate", np.float32, *by_head),
            history=new("history", np.int32 if histories < 2**31 else np.int64, queries),
            end=new("end", np.int64, queries),
            label=new("label", np.float64, *by_head),
            weight=new("weight", np.float32, queries),
            group=new("group", np.int64, queries * own_groups),
            entity=new("entity", np.int64, queries),
            day=new("day", np.int32, queries),
            split=new("split", np.int8, queries),
        )
        arrays.scaled[:], arrays.rule_column[:] = scaled, [next(own) if rule is None else rule for rule in rules]
        return arrays

    @classmethod
    def open(cls, folder: Path, writable: bool = False) -> Self:
        names = (each.name for each in fields(cls) if each.name not in ("folder", "labels"))
        mapped = {name: open_mapped(folder, name, writable) for name in names}
        return cls(**mapped, folder=folder, labels={} if writable else _open_labels(folder))

    @cached_property
    def heads(self) -> "list[Arrays]":
        """The arrays of each target as if it were the only one. A query whose label is masked is in no split."""
        if self.label.ndim == 1:
            return [self]
        return [
            replace(
                self,
                label=self.label[:, n],
                run_rate=self.run_rate[:, n],
                weight=self.weight * known,
                split=np.where(known, self.split, np.int8(-1)),
                labels={name: own[:, n] for name, own in self.labels.items()},
            )
            for n, known in enumerate(np.isfinite(self.label).T)
        ]

    def rows(self, split: str) -> Indices:
        return np.flatnonzero(self.split == SPLITS.index(split))

    def sample(self, split: str, most: int) -> Indices:
        """Return up to `most` of a split's rows that have weight, ascending. Every call returns the same ones."""
        rows = self.rows(split)
        rows = rows[self.weight[rows] > 0]
        return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))

    def truth(self, rows: Indices) -> Truth:
        group, labels = self.group if len(self.group) else self.entity, {n: own[rows] for n, own in self.labels.items()}
        return Truth(self.label[rows], self.weight[rows].astype(np.float64), group[rows], self.entity[rows], labels)

    def query_fields(self, rows: Indices) -> EncodedFields:
        return self._with_factors(self.query_index[rows], self.query_value[rows])

    def event_fields(self, events: Indices) -> EncodedFields:
        return self._with_factors(self.event_index[events], self.event_value[events])

    def rule_values(self, position: int) -> NDArray[np.float32]:
        """Return a view (Q,) of one rule's numbers."""
        column, summaries = self.rule_column[position], self.summary.shape[1]
        return self.summary[:, column] if column < summaries else self.rule[:, column - summaries]

    def row_counts(self, rows: Indices, size: int) -> Indices:
        """Count how often these queries use each of the `size` rows of the embedding table."""
        counts = np.zeros(size, np.int64)
        for part in np.array_split(rows, len(rows) // 500_000 + 1):
            counts += np.bincount(self.query_index[part].ravel(), minlength=size)
        return counts

    def start(self, rows: Indices) -> Indices:
        """Return the position of the first event in each query's history."""
        return self.offsets[self.history[rows]]

    def _with_factors(self, index: NDArray[np.int32 | np.int16], stored: NDArray[np.float32]) -> EncodedFields:
        value = (index != PADDING).astype(np.float32)
        value[:, self.scaled] = stored
        return index.astype(np.int32), value
