"""The labels that published scores turned out to have."""

from datetime import date

import pyarrow as pa

from fmpipe.warehouse.database import Warehouse, script
from fmpipe.warehouse.query_kind import QueryKind


def actual_labels(warehouse: Warehouse, kind: QueryKind, keys: dict[date, pa.Table]) -> pa.Table:
    """Return `day`, `position` within that day, `label` and `weight` for the rows whose key columns are in `keys`."""
    names = [f"key_{n}" for n in range(len(kind.label_keys))]
    key = "[" + ", ".join(f"canonical({name})" for name in names) + "]"
    with warehouse.connect() as db:
        db.execute("CREATE TEMP TABLE published (day DATE, position BIGINT, key VARCHAR[])")
        for day, table in keys.items():
            named = table.select(range(len(names))).rename_columns(names)
            db.register("one_day", named.append_column("position", pa.array(range(len(named)), pa.int64())))
            db.execute(f"INSERT INTO published SELECT ?, position, {key} FROM one_day", [day])
        labels = kind.actual_labels_sql(db, min(keys), max(keys))
        db.execute(
            f"CREATE TEMP VIEW labels_by_key AS SELECT day, {key} AS key, label, weight, pending FROM ({labels})"
        )
        return db.sql(script("queries/actual_labels")).to_arrow_table()
