"""Streaming history events, queries and summaries through the encoding into memory-mapped arrays."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmpipe.batches.arrays import SPLITS, Arrays, Indices
from fmpipe.batches.encoding import PADDING, UNSEEN, Categories, Encoding, Field, Level
from fmpipe.warehouse.database import ROWS_AT_ONCE, Connection, Warehouse, only_row
from fmpipe.warehouse.features.coding import encode, label_numbers, positions
from fmpipe.warehouse.features.rules import write_rules
from fmpipe.warehouse.features.summaries import summarise
from fmpipe.warehouse.query_kind import QueryKind


def write_arrays(warehouse: Warehouse, kind: QueryKind, encoding: Encoding, folder: Path | None = None) -> Arrays:
    """Write the arrays to `folder`, by default the warehouse's own. A field that a row may not see stays padding."""
    folder = folder or warehouse.arrays
    with warehouse.connect() as db:
        counts = "SELECT (SELECT count(*) FROM history_events), coalesce(max(history) + 1, 0), count(*) FROM queries"
        events, histories, queries = only_row(db.execute(counts))
        arrays = Arrays.create(
            folder,
            events=events,
            histories=histories,
            queries=queries,
            slots=encoding.places[-1].stop,
            summaries=sum(summary.width for summary in encoding.summaries),
            rules=len(encoding.rules),
        )
        for field, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False):
            arrays.unseen[place] = PADDING if isinstance(field, Level) else start + UNSEEN
        _write_events(db, encoding, arrays)
        _write_queries(db, encoding, arrays)
        if ("summary_0",) not in db.execute("SHOW TABLES").fetchall():  # fitting leaves them
            summarise(db, warehouse, kind, encoding.summaries)
        _write_summaries(db, encoding, arrays)
        write_rules(db, warehouse, kind, encoding, arrays)
    return Arrays.open(folder)


def _write_events(db: Connection, encoding: Encoding, arrays: Arrays) -> None:
    shown = [n for n, field in enumerate(encoding.fields) if field.in_history]
    for rows, cells in _stream(db, "history_events", "event_number", ["history", *_selected(encoding, shown)]):
        arrays.event_index[rows], arrays.event_value[rows] = _encoded(encoding, shown, cells)
        np.add.at(arrays.offsets, cells["history"].to_numpy() + 1, 1)
    np.cumsum(arrays.offsets, out=arrays.offsets)


def _write_queries(db: Connection, encoding: Encoding, arrays: Arrays) -> None:
    shown = [n for n, field in enumerate(encoding.fields) if field.in_query]
    request = "if(rank_group IS NULL, -1, (hash(rank_group) >> 1)::BIGINT) AS rank_group"
    entity = "if(entity = '', query, (hash(entity) >> 1)::BIGINT) AS entity"
    day = "day - DATE '0001-01-01' + 1 AS ordinal"
    columns = ["history", "stop", "label", "split", "weight", request, entity, day, *_selected(encoding, shown)]
    for rows, cells in _stream(db, "queries", "query", columns):
        arrays.query_index[rows], arrays.query_value[rows] = _encoded(encoding, shown, cells)
        arrays.history[rows], arrays.end[rows] = cells["history"].to_numpy(), cells["stop"].to_numpy()
        arrays.weight[rows] = cells["weight"].to_numpy(zero_copy_only=False)
        arrays.group[rows], arrays.entity[rows] = cells["rank_group"].to_numpy(), cells["entity"].to_numpy()
        arrays.day[rows] = cells["ordinal"].to_numpy()
        arrays.split[rows] = positions(cells["split"], list(SPLITS), -1)
        arrays.label[rows] = label_numbers(cells["label"], encoding.classes)


def _write_summaries(db: Connection, encoding: Encoding, arrays: Arrays) -> None:
    """Write the summaries. Their tables are then dropped, so that no later queries get them."""
    start = 0
    for n, subject in enumerate(encoding.subjects):
        centres, scales = np.concatenate([[summary.centres, summary.scales] for summary in subject], axis=1)
        factors = np.divide(1, scales, where=scales > 0, out=np.zeros(len(scales)))
        place = slice(start, start + len(scales))
        for rows, cells in _stream(db, f"summary_{n}", "query", ["COLUMNS('^value_')"]):
            arrays.summary[rows, place] = (np.column_stack(cells.columns[1:]) - centres) * factors
        db.execute(f"DROP TABLE summary_{n}")
        start = place.stop


def _selected(encoding: Encoding, shown: list[int]) -> list[str]:
    fields = [encoding.fields[n] for n in shown]
    return [field.column for field in fields] + [_buckets(field) for field in fields if _hashes(field)]


def _hashes(field: Field) -> bool:
    return isinstance(field, Categories) and field.buckets > 0


def _buckets(field: Field) -> str:
    assert isinstance(field, Categories)
    if field.kind == "multi_valued":
        return f"list_transform({field.column}, lambda item: bucket(item, {field.buckets})) AS {field.column}_bucket"
    return f"bucket({field.column}, {field.buckets}) AS {field.column}_bucket"


def _encoded(
    encoding: Encoding, shown: list[int], cells: pa.RecordBatch
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    starts, places = encoding.starts, encoding.places
    index, value = (np.zeros((len(cells), places[-1].stop), dtype) for dtype in (np.int32, np.float32))
    for n in shown:
        field = encoding.fields[n]
        buckets = cells[f"{field.column}_bucket"] if _hashes(field) else None
        position, value[:, places[n]] = encode(field, cells[field.column], buckets)
        index[:, places[n]] = np.where(position < 0, PADDING, starts[n] + position)
    return index, value


def _stream(db: Connection, table: str, number: str, columns: list[str]) -> Iterator[tuple[Indices, pa.RecordBatch]]:
    """Yield batches of rows with their numbers. They are stored in about that order, so they are not sorted."""
    query = f"SELECT {', '.join(dict.fromkeys([number, *columns]))} FROM {table}"
    for cells in db.sql(query).to_arrow_reader(ROWS_AT_ONCE):
        yield cells[number].to_numpy(), cells
