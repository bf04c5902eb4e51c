"""Matching published scores by their keys: with the labels that they turned out to have, and with queries."""

from datetime import date

import pyarrow as pa

from fmpipe.warehouse.database import Connection, Warehouse, script
from fmpipe.warehouse.query_kind import QueryKind


def actual_labels(warehouse: Warehouse, kind: QueryKind, keys: dict[date, pa.Table]) -> pa.Table:
    """Return `day`, `position` within that day, `label` and `weight` for the rows whose key columns are in `keys`."""
    with warehouse.connect() as db:
        key = _create_published(db, kind, keys)
        labels = kind.actual_labels_sql(db, min(keys), max(keys))
        db.execute(
            f"CREATE TEMP VIEW labels_by_key AS SELECT day, {key} AS key, label, weight, pending FROM ({labels})"
        )
        return db.sql(script("queries/actual_labels")).to_arrow_table()


def published_queries(warehouse: Warehouse, kind: QueryKind, scores: dict[date, pa.Table]) -> pa.Table:
    """Return each `row` of the scores, counted through all days in order, with the `query` that it answers."""
    has_time = kind.is_event or kind.key_columns != kind.spec.events.entity
    with warehouse.connect() as db:
        key = _create_published(db, kind, scores)
        asked = f"SELECT query, day, keys.* FROM queries WHERE {has_time} OR cutoff = midnight(day)"
        db.execute(f"CREATE TEMP VIEW queries_by_key AS SELECT query, day, {key} AS key FROM ({asked})")
        return db.sql(script("queries/published_queries")).to_arrow_table()


def _create_published(db: Connection, kind: QueryKind, scores: dict[date, pa.Table]) -> str:
    """Create `published`, and return the SQL that makes its `key` from the columns key_0, key_1..."""
    names = [f"key_{n}" for n in range(len(kind.label_keys))]
    key = "[" + ", ".join(f"canonical({name})" for name in names) + "]"
    db.execute("CREATE TEMP TABLE published (day DATE, position BIGINT, key VARCHAR[])")
    for day, table in scores.items():
        named = table.select(range(len(names))).rename_columns(names)
        db.register("one_day", named.append_column("position", pa.array(range(len(named)), pa.int64())))
        db.execute(f"INSERT INTO published SELECT ?, position, {key} FROM one_day", [day])
    return key
