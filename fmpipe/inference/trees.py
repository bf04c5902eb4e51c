"""Boosted trees over a query's fields, its summaries and its last events. They are stored as LightGBM's text."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoding import NULL, RESERVED, SCALED, UNSEEN, Bins, Categories, Encoding, Field, Level
from fmpipe.inference.members import Withheld
from fmpipe.targets.objective import ValueObjective
from fmpipe.targets.regression import Regression

if TYPE_CHECKING:
    from lightgbm import Booster

_ROWS_AT_ONCE, _MOST_ITEMS, _MOST_CATEGORIES = 100_000, 3, 32
COPIES = 8
"""Each tree sees a random share of the columns. One that nearly all should see stands so many more times."""
Table = NDArray[np.float32]


def tree_threads() -> int:
    """Return LightGBM's number of threads. On macOS, its OpenMP library and torch's crash if it starts a second."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


def load_lightgbm() -> Any:
    """Import LightGBM, which takes a second. On macOS, also limit the calls that take no number of threads."""
    import lightgbm

    if sys.platform == "darwin":
        lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
    return lightgbm


@dataclass(frozen=True)
class TreeInputs:
    """A row of numbers per query. Scaling keeps a number's order, which is all that a tree reads of it."""

    encoding: Encoding
    last_events: int

    @property
    def categorical(self) -> list[int]:
        """The columns with few categories. Others are split by how frequent a value is, which overfits less."""
        fields = [field for field, _, _ in self._slots(in_query=True)]
        return [
            n for n, f in enumerate(fields) if f.kind == "categorical" and f.from_user and f.size <= _MOST_CATEGORIES
        ]

    def table(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Table:
        withheld = withheld or Withheld(arrays.unseen)
        parts = [self._fields(*arrays.query_fields(rows), True, withheld)]
        start, end = arrays.start(rows), arrays.end[rows]
        for back in range(1, self.last_events + 1):
            found = end - back >= start
            events = end[found] - back
            parts.append(np.full((len(rows), len(self._slots(in_query=False))), np.nan, np.float32))
            parts[-1][found] = self._fields(*arrays.event_fields(events), False, withheld)
        summary = arrays.summary[rows]
        summary[:, withheld.summaries] = 0
        added = [n for n, each in enumerate(self.encoding.rules) if each.from_features and each.summary is None]
        rules = (
            np.full(len(rows), withheld.rules[n], np.float32) if n in withheld.rules else arrays.rule_values(n)[rows]
            for n in added
        )
        return np.column_stack([*parts, summary, *rules, *[summary[:, list(self.encoding.derived)]] * COPIES])

    def _slots(self, in_query: bool) -> list[tuple[Field, int, int]]:
        """Return the field, position and first embedding row of each slot. A number is read once, from its level."""
        encoding = self.encoding
        exact = {field.column for field in encoding.fields if isinstance(field, Level)}
        return [
            (field, slot, start)
            for field, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False)
            if (field.in_query if in_query else field.in_history)
            and not (isinstance(field, Bins) and field.column in exact)
            for slot in range(place.start, place.stop)[:_MOST_ITEMS]
        ]

    def _fields(self, index: NDArray[np.int32], value: Table, in_query: bool, withheld: Withheld) -> Table:
        slots = self._slots(in_query)
        cells = np.empty((len(index), len(slots)), np.float32)
        for n, (field, slot, start) in enumerate(slots):
            if isinstance(field, SCALED):
                own, usual = value[:, slot], 0.0
            elif isinstance(field, Categories) and field.column in ("hour", "weekday"):  # which have an order
                order = np.array([np.nan] * RESERVED + field.values, np.float32)
                own, usual = (
                    order[(index[:, slot] - start).clip(0)],
                    float(np.median(order[RESERVED:] if field.values else 0)),
                )
            else:  # an unseen category counts as the rarest
                rarest = RESERVED + field.size
                own = np.where(index[:, slot] == start + UNSEEN, rarest, index[:, slot] - start)
                usual = RESERVED + field.size // 2 if isinstance(field, Bins) else rarest
            cells[:, n] = (
                usual if slot in withheld.slots_of(in_query) else np.where(index[:, slot] <= start + NULL, np.nan, own)
            )
        return cells


@dataclass(frozen=True)
class _Boosted:
    text: str
    inputs: TreeInputs

    @cached_property
    def booster(self) -> "Booster":
        return load_lightgbm().Booster(model_str=self.text)

    def raw(self, table: Table) -> Floats:
        found = self.booster.predict(table, raw_score=True, num_threads=tree_threads())
        return np.asarray(found).reshape(len(table), -1)


@dataclass(frozen=True)
class Trees(_Boosted):
    objective: ValueObjective

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Floats:
        shifted = starting_point(self.objective, arrays, rows)
        for part in _parts(len(rows)):
            table = self.inputs.table(arrays, rows[part], withheld)
            shifted[part] += self.raw(self.objective.tree_table(table)).reshape(len(table), -1)
        return self.objective.link(torch.from_numpy(shifted)).numpy()


@dataclass(frozen=True)
class QuantileTrees(_Boosted):
    """The trees of one quantile, in each query's own units."""

    shift: float = 0.0


def predict_quantiles(trees: list[QuantileTrees], objective: ValueObjective, arrays: Arrays, rows: Indices) -> Floats:
    """Return quantiles (len(rows), len(trees)), sorted so that they never cross."""
    assert isinstance(objective, Regression)
    found = np.empty((len(rows), len(trees)))
    for part in _parts(len(rows)):
        table = trees[0].inputs.table(arrays, rows[part])
        found[part] = np.hstack([each.raw(table) + each.shift for each in trees])
    found[np.abs(found) < 1e-3] = 0  # where most labels are 0, boosting only comes near it
    return np.sort(found) * objective.units(arrays.run_rate[rows].astype(np.float64))[:, None]


def starting_point(objective: ValueObjective, arrays: Arrays, rows: Indices) -> Floats:
    """Return what trees add to: the outputs (len(rows), outputs) of an untrained network, before the link."""
    rate = torch.from_numpy(arrays.run_rate[rows])
    return objective.shifted(objective.from_run_rate(torch.zeros(len(rows), objective.outputs), rate)).numpy()


def boosting_set(
    objective: ValueObjective, arrays: Arrays, rows: Indices, table: Table
) -> tuple[Indices, dict[str, Any]]:
    """Return the position in `rows` of each row that trees learn from, and LightGBM's data, label and init_score."""
    labels, table = objective.boosting(arrays.label[rows])[1], objective.tree_table(table)
    start = starting_point(objective, arrays, rows).reshape(len(table), -1)
    kept = np.flatnonzero(np.isfinite(labels))
    found = {"data": table[kept] if len(kept) < len(table) else table, "label": labels[kept]}
    return kept // (len(table) // len(rows)), found | {"init_score": start[kept].ravel("F")}


def _parts(rows: int) -> Iterator[slice]:
    return (slice(first, first + _ROWS_AT_ONCE) for first in range(0, rows, _ROWS_AT_ONCE))
