"""Streaming history events, queries and summaries through the encoding into memory-mapped arrays."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from fmpipe.batches.arrays import SPLITS, Arrays, Indices
from fmpipe.batches.encoding import Encoding
from fmpipe.warehouse.database import ROWS_AT_ONCE, Connection, Warehouse, only_row
from fmpipe.warehouse.features.coding import encoded, label_numbers, positions, selected
from fmpipe.warehouse.features.items import write_items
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
        arrays.unseen[:] = encoding.unseen
        _write_events(db, encoding, arrays)
        _write_queries(db, encoding, arrays)
        if ("summary_0",) not in db.execute("SHOW TABLES").fetchall():  # fitting leaves them
            summarise(db, warehouse, kind, encoding.summaries)
        _write_summaries(db, encoding, arrays)
        write_rules(db, warehouse, kind, encoding, arrays)
        if encoding.items:
            write_items(db, kind, encoding, arrays, folder)
    return Arrays.open(folder)


def _write_events(db: Connection, encoding: Encoding, arrays: Arrays) -> None:
    shown = [n for n, field in enumerate(encoding.fields) if field.in_history]
    for rows, cells in _stream(db, "history_events", "event_number", ["history", *selected(encoding, shown)]):
        arrays.event_index[rows], arrays.event_value[rows] = encoded(encoding, shown, cells)
        np.add.at(arrays.offsets, cells["history"].to_numpy() + 1, 1)
    np.cumsum(arrays.offsets, out=arrays.offsets)


def _write_queries(db: Connection, encoding: Encoding, arrays: Arrays) -> None:
    shown = [n for n, field in enumerate(encoding.fields) if field.in_query]
    request = "if(rank_group IS NULL, -1, (hash(rank_group) >> 1)::BIGINT) AS rank_group"
    entity = "if(entity = '', query, (hash(entity) >> 1)::BIGINT) AS entity"
    day = "day - DATE '0001-01-01' + 1 AS ordinal"
    columns = [
        "history",
        "stop",
        "label",
        "split",
        "weight",
        request,
        entity,
        day,
        *selected(encoding, shown),
    ]
    for rows, cells in _stream(db, "queries", "query", columns):
        arrays.query_index[rows], arrays.query_value[rows] = encoded(encoding, shown, cells)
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


def _stream(db: Connection, table: str, number: str, columns: list[str]) -> Iterator[tuple[Indices, pa.RecordBatch]]:
    """Yield batches of rows with their numbers. They are stored in about that order, so they are not sorted."""
    query = f"SELECT {', '.join(dict.fromkeys([number, *columns]))} FROM {table}"
    for cells in db.sql(query).to_arrow_reader(ROWS_AT_ONCE):
        yield cells[number].to_numpy(), cells
