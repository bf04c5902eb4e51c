"""Looking back at scored days: whether their input has changed, and how their labels turned out."""

import hashlib
from datetime import date

import pyarrow as pa

from fmpipe.job.data_spec import DataSpec
from fmpipe.warehouse.database import Warehouse, run, script
from fmpipe.warehouse.events.casting import features_of
from fmpipe.warehouse.queries import forecasts


def day_fingerprints(warehouse: Warehouse, spec: DataSpec, days: list[date]) -> dict[date, str]:
    """`<features>-<data>` per day."""
    features = features_of(spec)
    same = f"{[(f.name, f.role, f.outcome) for f in features]} {spec.key_columns} {spec.sql}"
    prefix = hashlib.sha256(f"{same} {spec.target.column} {spec.target.kind}".encode()).hexdigest()[:8]
    own = "".join(f", {feature.column}" for feature in features if not feature.outcome)
    with warehouse.connect() as db:
        digest = f"md5_number_lower(row(id, entity, epoch_us(time){own})::VARCHAR) AS digest"
        db.execute(f"CREATE TEMP VIEW own_rows AS SELECT time, {digest} FROM events WHERE {not spec.per_entity}")
        return {day: f"{prefix}-{digest}" for day, digest in run(db, "queries/day_fingerprints", days=days).fetchall()}


def actual_labels(warehouse: Warehouse, spec: DataSpec, keys: dict[date, pa.Table]) -> pa.Table:
    """The labels of published rows, given each day's key columns: `day`, `position` in that day, `label`, `weight`."""
    width = 1 if spec.events.id and not spec.per_entity else len(spec.key_columns)
    key = "[" + ", ".join(f"canonical(key_{n})" for n in range(width)) + "]"
    with warehouse.connect() as db:
        db.execute("CREATE TEMP TABLE published (day DATE, position BIGINT, key VARCHAR[])")
        for day, table in keys.items():
            named = table.select(range(width)).rename_columns([f"key_{n}" for n in range(width)])
            db.register("one_day", named.append_column("position", pa.array(range(len(named)), pa.int64())))
            db.execute(f"INSERT INTO published SELECT ?, position, {key} FROM one_day", [day])
        if spec.target.aggregate:
            forecasts.want_outcomes(db, spec.target, min(keys), max(keys))
            named_labels = f"SELECT day, {key} AS key, label FROM entity_days JOIN distinct_cells USING (entity)"
            db.execute("CREATE TEMP VIEW distinct_cells AS SELECT DISTINCT entity, keys.* FROM revisions")
            answers = f"SELECT DISTINCT *, 1 AS weight, false AS pending FROM ({named_labels})"
        else:
            rows = "SELECT time::DATE AS day, keys.*, label, weight, known IS NULL AS pending FROM events"
            answers = f"SELECT day, {key} AS key, label, weight, pending FROM ({rows})"
        db.execute(f"CREATE TEMP VIEW labels_by_key AS {answers}")
        return db.sql(script("queries/actual_labels")).to_arrow_table()
