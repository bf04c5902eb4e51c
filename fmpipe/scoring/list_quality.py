"""The quality of published lists, once the entities' later items are known."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.evaluation.drift_baseline import LEAST_ROWS, Measurement
from fmpipe.events.entities import register_keys
from fmpipe.features.arrays import Indices, Sets
from fmpipe.queries.task import Task
from fmpipe.results import gain
from fmpipe.scoring.score_table import RULE_SAMPLE, read_metadata, read_rows
from fmpipe.tables.warehouse import Connection, Warehouse, joined_key, script
from fmpipe.targets.metrics import list_metrics, metrics_by_list
from fmpipe.targets.ranking.rules import ListSample


@dataclass(frozen=True)
class ActualItems:
    _db: Connection
    columns: list[str]
    """Those of the scores that name an item."""
    days: list[date]
    """Those whose items are known by now."""

    def of(self, day: date, entities: pa.Table) -> pa.Table:
        """Return `position` in `entities`, item `name` and `choices` for all that these entities had, by position."""
        joined = joined_key(register_keys(self._db, "entities", entities))
        self._db.execute(f"CREATE OR REPLACE TEMP VIEW listed AS SELECT position, {joined} AS entity FROM entities")
        return self._db.sql(script("queries/items_of_listed"), params={"day": day}).to_arrow_table()

    def names(self, items: pa.Table) -> pa.ChunkedArray:
        """Return the name of each row's item, from its cells of `columns`."""
        parts = ", ".join(register_keys(self._db, "cells", items))
        return self._db.sql(f"SELECT array_to_string([{parts}], chr(31)) FROM cells").to_arrow_table()[0]


@contextmanager
def actual_items(warehouse: Warehouse, task: Task, days: list[date]) -> Iterator[ActualItems]:
    with warehouse.connect() as db:
        first, last = min(days), max(days)
        columns = task.sampler.create_actual_items(db, task.schema, first, last)
        columns = columns or task.target.create_actual_items(db, task.sampler, first, last)
        known = db.execute("SELECT DISTINCT day FROM actual_items").fetchall() if columns else []
        yield ActualItems(db, columns, [day for day in days if (day,) in known])


def measure_lists(
    warehouse: Warehouse, task: Task, criterion: str, day_files: dict[date, Path], columns: dict[date, list[str]]
) -> dict[date, list[Measurement]]:
    """Measure the days of a ranking, or of `[candidates]`, over the entities that have both a list and an item."""
    if not (days := [day for day in day_files if "rank" in columns[day]]):
        return {}
    with actual_items(warehouse, task, days) as actual:
        named = (day for day in actual.days if set(columns[day]) >= {*task.spec.events.entity, *actual.columns})
        return {day: _measurements(actual, task, criterion, day, day_files[day]) for day in named}


def _measurements(actual: ActualItems, task: Task, criterion: str, day: date, file: Path) -> list[Measurement]:
    rows, metadata = read_rows(file), read_metadata(file)
    place = rows["rank"].to_numpy() - 1
    had = actual.of(day, rows.select(task.spec.events.entity).filter(place == 0))
    if not len(had):
        return []
    published = actual.names(rows.select(actual.columns))
    names = pc.unique(pa.chunked_array([*had["name"].chunks, *published.chunks]))
    listed = np.full(((place == 0).sum(), place.max() + 1), -1)
    listed[(place == 0).cumsum() - 1, place] = _numbers(published, names)
    entities, sizes = np.unique(had["position"].to_numpy(), return_counts=True)
    label_items = Sets(np.append(0, sizes.cumsum()), _numbers(had["name"], names))
    metrics = list_metrics(listed[entities], label_items, had["choices"][0].as_py() or 0) | {
        "labelled_rows": len(entities)
    }
    if criterion not in metrics:  # the model's own metrics are of single events, so they give no limit
        return [Measurement(measure=name, value=value) for name, value in metrics.items() if name != "coverage"]
    limit = float(metadata["error_limit"]) if len(entities) >= LEAST_ROWS else None
    found = [Measurement(measure=criterion, value=metrics.pop(criterion), normal=float(metadata["error"]), limit=limit)]
    found += [Measurement(measure=name, value=value) for name, value in metrics.items()]
    stored = metadata.get(RULE_SAMPLE)
    return found + (_against_rule(criterion, stored, names, listed, entities, label_items) if stored else [])


def _against_rule(
    criterion: str, stored: str, names: pa.Array, listed: Indices, entities: Indices, label_items: Sets
) -> list[Measurement]:
    sample = ListSample.model_validate_json(stored)
    lists, rows = sample.lists, np.flatnonzero(entities % sample.every == 0)
    if sample.entities != len(listed) or not len(rows):  # an entity with nothing left to list has no rows
        return []
    padded = [name for own in lists for name in own + [None] * (listed.shape[1] - len(own))]
    theirs = _numbers(pa.array(padded, pa.string()), names).reshape(len(lists), -1)[entities[rows] // sample.every]
    ours, rule = (
        metrics_by_list(each, label_items[rows])[criterion].mean() for each in (listed[entities[rows]], theirs)
    )
    return (
        [Measurement(measure="gain_over_rule", column=sample.name, value=gain(criterion, ours, rule))] if rule else []
    )


def _numbers(cells: pa.Array | pa.ChunkedArray, names: pa.Array) -> Indices:
    return pc.index_in(cells, value_set=names).fill_null(-1).to_numpy().astype(np.int64)
