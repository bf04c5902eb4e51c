"""What each recent day of the log holds, which the guards compare a scored day with."""

from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from fmpipe.warehouse.database import Connection, run
from fmpipe.warehouse.events.labels import LABEL_KINDS
from fmpipe.warehouse.query_kind import QueryKind

DAYS_COMPARED = 121
"""How far back from the first scored day activity is measured."""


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


def measure_activity(db: Connection, kind: QueryKind, since: date) -> dict[date, Activity]:
    """Measure the days from `since` on, before any rows are left out as not needed.

    Where scoring sees only known events, or a column is an outcome, a day has only what was known by its end. Older
    days have since gained late rows, and would otherwise make the newest look thin.
    """
    numbers = {feature.column: feature.outcome for feature in kind.features if feature.role == "numeric"}
    if kind.has_history and kind.spec.target.column and not LABEL_KINDS[kind.spec.target.kind].has_classes:
        numbers["label"] = True
    values = ", ".join(f"if(settled, {column}, NULL)" if outcome else column for column, outcome in numbers.items())
    cells = "".join(f", {feature.column}" for feature in kind.features)
    db.execute(f"""
        CREATE TEMP VIEW measured AS
        SELECT entity, time, id, time::DATE AS day, coalesce(known < midnight(day + 1), false) AS settled,
            settled OR {kind.is_event} AS counted, hash(entity, time, label{cells}) AS digest,
            [{values}]::DOUBLE[] AS numbers
        FROM checked_events""")
    found = run(db, "events/daily_activity", since=since).fetchall()
    return {
        day: Activity(
            *counts,
            sizes={
                list(numbers)[n]: Size(mean, spread, int(rows)) for n, (mean, spread, rows) in (sizes or {}).items()
            },
        )  # type: ignore[misc]
        for day, *counts, sizes in found
    }
