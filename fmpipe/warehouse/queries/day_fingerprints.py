"""Fingerprints of each day's input, by which data that came after scoring is noticed."""

import hashlib
from datetime import date

from fmpipe.warehouse.database import Warehouse, run
from fmpipe.warehouse.query_kind import QueryKind


def day_fingerprints(warehouse: Warehouse, kind: QueryKind, days: list[date]) -> dict[date, str]:
    """Return `<hash of the features>-<hash of the data>` per day.

    Score files store it, so the formula must not change.
    """
    spec, features = kind.spec, kind.features
    same = f"{[(f.name, f.role, f.outcome) for f in features]} {kind.key_columns} {spec.sql}"
    prefix = hashlib.sha256(f"{same} {spec.target.column} {spec.target.kind}".encode()).hexdigest()[:8]
    own = "".join(f", {feature.column}" for feature in features if not feature.outcome)
    with warehouse.connect() as db:
        digest = f"md5_number_lower(row(id, entity, epoch_us(time){own})::VARCHAR) AS digest"
        db.execute(f"CREATE TEMP VIEW own_rows AS SELECT time, {digest} FROM query_events WHERE {kind.is_event}")
        return {day: f"{prefix}-{digest}" for day, digest in run(db, "queries/day_fingerprints", days=days).fetchall()}
