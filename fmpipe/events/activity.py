"""What each recent day of the log holds, which the guards compare a scored day with."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import accumulate, groupby
from typing import NamedTuple

from fmpipe.events.labels import LABEL_KINDS
from fmpipe.events.schema import Schema
from fmpipe.tables.warehouse import Connection, run

DAYS_COMPARED = 121
"""How far back from the first scored day activity is measured."""
_ROWS_AT_ONCE = 2_000_000
"""Days are measured in groups, so that their distinct counts fit into memory."""


class Size(NamedTuple):
    """The logarithms of a column's absolute values, without zeros. A change of unit adds a constant to their mean."""

    mean: float
    deviation: float
    rows: int


@dataclass(frozen=True)
class Activity:
    events: int = 0
    copies: int = 0
    """The rows without an id that repeat another row."""
    entities: int = 0
    new_entities: int = 0
    sizes: dict[str, Size] = field(default_factory=dict)
    """By warehouse column, for the numbers that the model reads."""


def measure_activity(db: Connection, schema: Schema, rows: dict[date, int]) -> dict[date, Activity]:
    """Measure these days, which have these counts of rows, before any rows are left out as not needed.

    Where scoring sees only known events, or a column is an outcome, a day has only what was known by its end. Older
    days have since gained late rows, and would otherwise make the newest look thin.
    """
    numbers = {feature.column: feature.outcome for feature in schema.features if feature.role == "numeric"}
    if schema.has_history and schema.target.column and not LABEL_KINDS[schema.target.kind].has_classes:
        numbers["label"] = True
    values = ", ".join(f"if(settled, {column}, NULL)" if outcome else column for column, outcome in numbers.items())
    cells = "".join(f", {feature.column}" for feature in schema.columns)
    db.execute(f"""
        CREATE TEMP VIEW measured AS
        SELECT entity, time, id, time::DATE AS day, coalesce(known < midnight(day + 1), false) AS settled,
            settled OR {schema.is_event} AS counted, hash(entity, time, label{cells}) AS digest,
            [{values}]::DOUBLE[] AS numbers
        FROM checked_events""")
    # Where older events are left in the store, there is a quicker way to these rows.
    db.execute("CREATE TEMP MACRO IF NOT EXISTS sightings(since) AS TABLE SELECT entity, time FROM checked_events")
    first_seen = "SELECT entity, min(time) AS first FROM sightings(midnight(?::DATE)) GROUP BY entity"
    db.execute(f"CREATE TEMP TABLE first_seen AS {first_seen}", [min(rows)])
    found, totals = [], dict(zip(rows, accumulate(rows.values()), strict=True))
    for _, group in groupby(rows, key=lambda day: totals[day] // _ROWS_AT_ONCE):
        days = list(group)
        found += run(db, "events/daily_activity", since=days[0], until=days[-1] + timedelta(1)).fetchall()
    return {
        day: Activity(
            *counts,
            sizes={
                list(numbers)[n]: Size(mean, spread, int(rows)) for n, (mean, spread, rows) in (sizes or {}).items()
            },
        )  # type: ignore[misc]
        for day, *counts, sizes in found
    }
