"""Taking from the cache only the rows that a morning needs one by one.

Older events that were never corrected stay in the cache. Each scored entity brings its last window of them, and the
summaries add up the rest where they lie.
"""

from dataclasses import asdict
from datetime import date

from pydantic import TypeAdapter

from fmpipe.warehouse.database import Connection, only_row, run
from fmpipe.warehouse.events.activity import Activity, measure_activity
from fmpipe.warehouse.events.incremental.notes import Notes
from fmpipe.warehouse.events.incremental.row_cache import RowCache
from fmpipe.warehouse.events.macros import create_macros
from fmpipe.warehouse.events.needed_rows import NeededRows
from fmpipe.warehouse.query_kind import QueryKind

_ACTIVITY = TypeAdapter(Activity)


def create_possible_rows(db: Connection, kind: QueryKind) -> None:
    create_macros(db, kind.spec.events)
    db.execute("CREATE TEMP VIEW possible_rows AS SELECT * EXCLUDE (segment) FROM cache.checked")


def create_needed_rows(db: Connection, kind: QueryKind, needed: NeededRows, as_of: date | None) -> None:
    """Create `needed_rows`, `older_events` and `own_older_events` from `checked_events`."""
    days = {"first": needed.first, "earliest": needed.earliest, "as_of": as_of}
    found = run(db, "incremental/needed_span", within=kind.active_within, labels_only=needed.labels_only, **days)
    bounds = dict(zip(("oldest_time", "queried_from", "recent_from"), only_row(found), strict=True))
    if None in bounds.values() or (kind.needs_whole_log and not needed.labels_only):
        db.execute("CREATE TEMP VIEW needed_rows AS FROM checked_events")
        return
    for name, microseconds in bounds.items():  # as constants, they let a scan skip what lies outside them
        db.execute(f"CREATE MACRO {name}() AS make_timestamptz({microseconds})")
    run(db, "incremental/older_events")
    run(db, "incremental/needed_rows", window=kind.spec.window)


def cached_activity(db: Connection, kind: QueryKind, rows: RowCache, days: list[date]) -> dict[date, Activity]:
    """Return the activity of `days`, measuring only from the first whose events have changed."""
    notes, wanted = Notes(rows, "activity"), dict.fromkeys(days, str(kind.is_event))
    found = notes.valid(wanted)
    if stale := sorted(wanted.keys() - found.keys()):
        measured = measure_activity(db, kind, stale[0])
        found |= {day: asdict(measured.get(day, Activity())) for day in stale}
        notes.add({day: wanted[day] for day in stale}, found)
    return {day: _ACTIVITY.validate_python(found[day]) for day in days if found[day]["events"]}
