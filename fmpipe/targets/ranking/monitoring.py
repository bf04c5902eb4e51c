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
from fmpipe.features.arrays import Indices
from fmpipe.metric_order import gain
from fmpipe.queries.task import QueryKind
from fmpipe.scoring.rule_sample import METADATA_KEY, ListSample
from fmpipe.scoring.score_table import read_metadata, read_rows
from fmpipe.tables.warehouse import Connection, Warehouse, joined_key, script
from fmpipe.targets.ranking.items import ItemSets
from fmpipe.targets.ranking.objective import Ranking, list_metrics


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
def actual_items(warehouse: Warehouse, kind: QueryKind, days: list[date]) -> Iterator[ActualItems]:
    with warehouse.connect() as db:
        columns = kind.create_actual_items(db, min(days), max(days))
        known = db.execute("SELECT DISTINCT day FROM actual_items").fetchall() if columns else []
        yield ActualItems(db, columns, [day for day in days if (day,) in known])


def measure_lists(
    warehouse: Warehouse, kind: QueryKind, day_files: dict[date, Path], columns: dict[date, list[str]]
) -> dict[date, list[Measurement]]:
    """Measure the days of a ranking, or of `[candidates]`, over the entities that have both a list and an item."""
    if not (days := [day for day in day_files if "rank" in columns[day]]):
        return {}
    with actual_items(warehouse, kind, days) as actual:
        named = (day for day in actual.days if set(columns[day]) >= {*kind.spec.events.entity, *actual.columns})
        return {day: _measurements(actual, kind, day, day_files[day]) for day in named}


def _measurements(actual: ActualItems, kind: QueryKind, day: date, file: Path) -> list[Measurement]:
    rows, metadata = read_rows(file), read_metadata(file)
    place = rows["rank"].to_numpy() - 1
    had = actual.of(day, rows.select(kind.spec.events.entity).filter(place == 0))
    if not len(had):
        return []
    published = actual.names(rows.select(actual.columns))
    names = pc.unique(pa.chunked_array([*had["name"].chunks, *published.chunks]))
    listed = np.full(((place == 0).sum(), place.max() + 1), -1)
    listed[(place == 0).cumsum() - 1, place] = _numbers(published, names)
    entities, sizes = np.unique(had["position"].to_numpy(), return_counts=True)
    choices = np.full(len(sizes), had["choices"][0].as_py() or 0)
    wanted = ItemSets(sizes, _numbers(had["name"], names), choices)
    metrics = list_metrics(listed[entities], wanted) | {"labelled_rows": len(entities)}
    if not kind.ranks_items:  # the model's own metrics are of single events, so they give no limit
        return [Measurement(measure=name, value=value) for name, value in metrics.items() if name != "coverage"]
    limit = float(metadata["error_limit"]) if len(entities) >= LEAST_ROWS else None
    main = metrics.pop(Ranking.criterion)
    found = [Measurement(measure=Ranking.criterion, value=main, normal=float(metadata["error"]), limit=limit)]
    found += [Measurement(measure=name, value=value) for name, value in metrics.items()]
    stored = metadata.get(METADATA_KEY)
    return found + (_against_rule(stored, names, listed, entities, wanted) if stored else [])


def _against_rule(
    stored: str, names: pa.Array, listed: Indices, entities: Indices, wanted: ItemSets
) -> list[Measurement]:
    sample = ListSample.model_validate_json(stored)
    lists, rows = sample.lists, np.flatnonzero(entities % sample.every == 0)
    if sample.entities != len(listed) or not len(rows):  # an entity with nothing left to list has no rows
        return []
    padded = [name for own in lists for name in own + [None] * (listed.shape[1] - len(own))]
    theirs = _numbers(pa.array(padded, pa.string()), names).reshape(len(lists), -1)[entities[rows] // sample.every]
    ours, rule = (list_metrics(each, wanted.part(rows))[Ranking.criterion] for each in (listed[entities[rows]], theirs))
    value = gain(Ranking.criterion, ours, rule)
    return [Measurement(measure="gain_over_rule", column=sample.name, value=value)] if rule else []


def _numbers(cells: pa.Array | pa.ChunkedArray, names: pa.Array) -> Indices:
    return pc.index_in(cells, value_set=names).fill_null(-1).to_numpy().astype(np.int64)
