"""Streaming history events, queries and summaries through the encoding into memory-mapped arrays."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from fmpipe.features.arrays import SPLITS, Arrays, Floats, Indices
from fmpipe.features.coding import encoded, label_numbers, positions, selected
from fmpipe.features.encoding import Encoding
from fmpipe.features.engine import Engine
from fmpipe.features.rules import write_derived, write_rules
from fmpipe.features.segments import write_segments
from fmpipe.features.summaries import standardise, training_moments, windows_of, with_scales, write_summaries
from fmpipe.features.text_plan import write_out_of_fold
from fmpipe.features.treated import weigh_untreated
from fmpipe.queries.building import Queries
from fmpipe.tables.shards import Shard, run_shards
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, only_row

_CELLS_AT_ONCE = 5_000_000


@dataclass(frozen=True)
class Encoded:
    """Queries as a model reads them."""

    queries: Queries
    encoding: Encoding
    arrays: Arrays
    engine: Engine
    """Of the summaries, with a group for each subject."""


def write_arrays(queries: Queries, encoding: Encoding) -> Encoded:
    """Write the warehouse's own arrays. A field that a row may not see stays padding."""
    return _write(queries, encoding, queries.warehouse.arrays, fits_scales=False)


def write_training_arrays(queries: Queries, encoding: Encoding, folder: Path) -> Encoding:
    """Write the arrays to `folder`. Return the encoding with the scales that its summaries have in training."""
    return _write(queries, encoding, folder, fits_scales=True).encoding


def write_refit_arrays(queries: Queries, encoding: Encoding, trained: Path, folder: Path) -> None:
    """Write the `trained` arrays again to `folder` with more categories. The summaries and rules stay as they are."""
    fields_only = replace(queries, task=queries.task.with_spec(treatment=None, segments=[]))
    _write(fields_only, encoding.model_copy(update={"summaries": [], "rules": []}), folder, fits_scales=False)
    for name in ("summary", "rule", "rule_column", "run_rate", "weight", "split"):
        (file := folder / f"{name}.npy").unlink()
        file.symlink_to(os.path.relpath(trained / file.name, folder))


def _write(built: Queries, encoding: Encoding, folder: Path, fits_scales: bool) -> Encoded:
    warehouse, task = built.warehouse, built.task
    with warehouse.connect() as db:
        counts = "SELECT (SELECT count(*) FROM history_events), coalesce(max(history) + 1, 0), count(*) FROM queries"
        events, histories, queries = only_row(db.execute(counts))
        (own_groups,) = only_row(db.execute("SELECT EXISTS (FROM queries WHERE rank_group IS DISTINCT FROM entity)"))
        engine = Engine.prepare(db, built, list(map(windows_of, encoding.subjects)))
        Arrays.create(
            folder,
            events=events,
            histories=histories,
            queries=queries,
            slots=encoding.places[-1].stop,
            summaries=sum(summary.width for summary in encoding.summaries),
            scaled=encoding.scaled,
            table_rows=encoding.starts[-1],
            rules=[rule.summary for rule in encoding.rules],
            own_groups=own_groups,
            heads=len(encoding.head_classes),
        ).unseen[:] = encoding.unseen
        write_derived(db, built, encoding, Arrays.open(folder, writable=True))
        work = partial(_write_shard, folder, encoding, engine, fits_scales)
        lengths, moments = zip(*run_shards(db, warehouse, "encoding", max(queries, events), work).values(), strict=True)
        encoding = with_scales(encoding, np.sum(moments, axis=0)) if fits_scales else encoding
        standardise(db, warehouse, encoding, folder)
        arrays = Arrays.open(folder, writable=True)
        for history, length in (each for own in lengths for each in own):
            arrays.offsets[history + 1] += length
        np.cumsum(arrays.offsets, out=arrays.offsets)
        write_rules(db, built, encoding, arrays)
        task.target.write_arrays(db, task, encoding, arrays, folder)
        if task.treatments:
            weigh_untreated(db, task, encoding, arrays)
        if not task.spec.scoring:
            write_segments(db, task, folder)
    return Encoded(built, encoding, Arrays.open(folder), engine)


def _write_shard(
    folder: Path, encoding: Encoding, engine: Engine, fits_scales: bool, db: Connection, shard: Shard
) -> tuple[list[tuple[Indices, Indices]], Floats | None]:
    """Return histories with their numbers of events in this shard and, if scales are fitted, its `training_moments`."""
    arrays = Arrays.open(folder, writable=True)
    lengths = list(_write_events(db, encoding, arrays, shard.part_of(len(arrays.event_index))))
    _write_queries(db, encoding, arrays, part := shard.part_of(len(arrays.label)))
    if part.stop > part.start:
        write_summaries(db, engine, encoding, arrays, part)
    if fits_scales:
        write_out_of_fold(db, encoding, arrays, part)
    return lengths, training_moments(arrays, part) if fits_scales else None


def _write_events(db: Connection, encoding: Encoding, arrays: Arrays, part: slice) -> Iterator[tuple[Indices, Indices]]:
    shown = [n for n, field in enumerate(encoding.fields) if field.in_history]
    for rows, cells in _stream(db, "history_events", "event_number", ["history", *selected(encoding, shown)], part):
        arrays.event_index[rows], arrays.event_value[rows] = encoded(encoding, shown, cells, encoding.scaled)
        yield np.unique(cells["history"].to_numpy(), return_counts=True)


def _write_queries(db: Connection, encoding: Encoding, arrays: Arrays, part: slice) -> None:
    shown = [n for n, field in enumerate(encoding.fields) if field.in_query]
    request = "if(rank_group IS NULL, -1, (hash(rank_group) >> 1)::BIGINT) AS rank_group"
    entity = "if(entity = '', query, (hash(entity) >> 1)::BIGINT) AS entity"
    day = "day - DATE '0001-01-01' + 1 AS ordinal"
    columns = ["history", "stop", "label", "split", "weight", request, entity, day, *selected(encoding, shown)]
    for rows, cells in _stream(db, "queries", "query", columns, part):
        arrays.query_index[rows], arrays.query_value[rows] = encoded(encoding, shown, cells, encoding.scaled)
        arrays.history[rows], arrays.end[rows] = cells["history"].to_numpy(), cells["stop"].to_numpy()
        arrays.weight[rows] = cells["weight"].to_numpy(zero_copy_only=False)
        arrays.entity[rows] = cells["entity"].to_numpy()
        if len(arrays.group):
            arrays.group[rows] = cells["rank_group"].to_numpy()
        arrays.day[rows] = cells["ordinal"].to_numpy()
        arrays.split[rows] = positions(cells["split"], list(SPLITS), -1)
        arrays.label.T[..., rows] = label_numbers(cells["label"], encoding.classes)


def _stream(
    db: Connection, table: str, number: str, columns: list[str], part: slice
) -> Iterator[tuple[Indices, pa.RecordBatch]]:
    """Yield batches of rows with their numbers. They are stored in about that order, so they are not sorted."""
    wanted = f"{number} >= {part.start} AND {number} < {part.stop}"
    query = f"SELECT {', '.join(dict.fromkeys([number, *columns]))} FROM {table} WHERE {wanted}"
    for cells in db.sql(query).to_arrow_reader(min(ROWS_AT_ONCE, _CELLS_AT_ONCE // len(columns))):
        yield cells[number].to_numpy(), cells
