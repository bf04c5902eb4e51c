"""From query numbers back to the user's rows."""

from collections.abc import Iterator
from datetime import date

import duckdb
import numpy as np
import pyarrow as pa

from fmpipe.batches.arrays import Floats, Indices
from fmpipe.job.data_spec import DataSpec
from fmpipe.warehouse.database import Warehouse, script

_ROWS_AT_ONCE = 250_000

Parts = Iterator[tuple[Indices, pa.Table]]
"""Queries' numbers, and their key columns as they came. No queries give one empty part, which still has the columns."""


def keyed_rows(warehouse: Warehouse, spec: DataSpec, day: date | None) -> Parts:
    """The day's queries (or all), sorted by key."""
    query = "SELECT query, keys.* FROM queries WHERE $day IS NULL OR day = $day::DATE ORDER BY keys, query"
    with warehouse.connect() as db:
        yield from _parts(db.sql(query, params={"day": day}), spec.key_columns)


def top_candidates(warehouse: Warehouse, spec: DataSpec, merits: Floats) -> Parts:
    """Each entity's best queries by `ranking_scores`, which has a number for every query, sorted by entity and `rank`."""
    assert spec.candidates is not None
    with warehouse.connect() as db:
        db.register("ranking_scores", pa.table({"query": np.arange(len(merits)), "ranking_score": merits}))
        best = db.sql(script("queries/top_candidates"), params={"top_k": spec.candidates.top_k})
        yield from _parts(best, [*spec.key_columns, *spec.candidates.id, "rank"])


def rows_in_common(ours: Warehouse, theirs: Warehouse) -> tuple[Indices, Indices, bool]:
    """The numbers, in each warehouse, of the queries that both hold, and whether their labels all agree."""
    key = "coalesce(id, nullif(entity, '') || ' ' || epoch_us(time), keys::VARCHAR)"
    query = f"SELECT query, label, {key} AS key FROM queries"
    with theirs.connect() as db:
        their_tests = db.sql(query).to_arrow_table()
    with ours.connect() as db:
        db.register("their_tests", their_tests)
        db.execute(f"CREATE TEMP VIEW our_tests AS {query}")
        pairs = db.sql(script("queries/rows_in_common")).to_arrow_table()
    return pairs["ours"].to_numpy(), pairs["theirs"].to_numpy(), bool(np.all(pairs["same_label"].to_numpy()))


def _parts(rows: duckdb.DuckDBPyRelation, names: list[str]) -> Parts:
    reader = rows.to_arrow_reader(_ROWS_AT_ONCE)
    parts = (pa.Table.from_batches([part]) for part in reader)
    part = next(parts, reader.schema.empty_table())
    while part is not None:
        yield part.column(0).to_numpy(), part.remove_column(0).rename_columns(names)
        part = next(parts, None)
