"""The quality of published lists, once it is known what their entities went on to have."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.batches.arrays import Indices
from fmpipe.batches.items import ItemSets
from fmpipe.evaluation.drift_baseline import LEAST_ROWS, Measurement
from fmpipe.metric_order import gain
from fmpipe.objectives.ranking import Ranking, list_metrics
from fmpipe.scoring.rule_sample import METADATA_KEY, ListSample
from fmpipe.scoring.score_table import read_metadata, read_rows
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.queries.actual_items import ActualItems, actual_items
from fmpipe.warehouse.query_kind import QueryKind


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
