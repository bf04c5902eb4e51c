"""Fingerprints of each day's input, by which data that came after scoring is noticed."""

import hashlib
from datetime import date

from fmpipe.events.related import LabelTable
from fmpipe.queries.task import Task
from fmpipe.tables.warehouse import Warehouse, run


def day_fingerprints(warehouse: Warehouse, task: Task, days: list[date]) -> dict[date, str]:
    """Return `<hash of the features>-<hash of the data>` per day.

    Score files store it, so the formula must not change.
    """
    spec, features = task.spec, task.schema.columns
    same = f"{[(f.name, f.role, f.outcome) for f in features]} {task.sampler.key_columns} {spec.sql}"
    timed = [table for table in task.other_tables if table.has_days]
    same += "".join(f" {table.columns} {table.sql}" for table in timed)
    if (formats := spec.cell_formats) and any(each.dates for each in (formats, *formats.related.values())):
        same += " dates"  # which earlier models knew from the start of their day
    prefix = hashlib.sha256(f"{same} {spec.target.column} {spec.target.kind}".encode()).hexdigest()[:8]
    own = "".join(f", {feature.column}" for feature in features if not feature.outcome)
    with warehouse.connect() as db:
        digest = f"md5_number_lower(row(id, entity, epoch_us(time){own})::VARCHAR) AS digest"
        asked = [f"SELECT time, {digest} FROM query_events WHERE {task.sampler.is_event}"]
        known = ["SELECT id, known, content FROM revisions"]
        for table in timed:
            if isinstance(table, LabelTable):
                asked.append(f"SELECT time, md5_number_lower(entity || epoch_us(time)) FROM {table.revisions}")
            else:
                known.append(f"SELECT id, known, content FROM {table.revisions}")
        db.execute(f"CREATE TEMP VIEW own_rows AS {' UNION ALL '.join(asked)}")
        db.execute(f"CREATE TEMP VIEW known_rows AS {' UNION ALL '.join(known)}")
        return {day: f"{prefix}-{digest}" for day, digest in run(db, "queries/day_fingerprints", days=days).fetchall()}
