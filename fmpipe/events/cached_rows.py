"""Taking from the cache only the rows that a morning needs one by one.

Older events that were never corrected stay in the cache. Each scored entity brings its last window of them, and the
summaries add up the rest where they lie.
"""

from dataclasses import asdict, replace
from datetime import date

from pydantic import TypeAdapter

from fmpipe.events.activity import Activity, measure_activity
from fmpipe.events.casting import create_macros
from fmpipe.events.needed_rows import NeededRows
from fmpipe.events.notes import Notes
from fmpipe.events.row_cache import RowCache, updated_cache
from fmpipe.events.schema import LogKind
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, run

RECENT_REVISIONS = "revisions WHERE known >= recent_from() OR id IN (FROM corrected_ids)"
"""The revisions that are not in `older_events`, which an incremental run leaves in its cache."""

_ACTIVITY = TypeAdapter(Activity)
_BYTES_PER_THREAD, _BYTES_PER_FEATURE = 400_000_000, 30_000_000


def with_morning_memory(warehouse: Warehouse, kind: LogKind) -> Warehouse:
    """Return a warehouse whose memory depends on the width of a row and not on the log, if a day needs few rows."""
    if kind.active_within or not updated_cache(warehouse, kind):
        return warehouse
    return replace(warehouse, bytes_per_thread=_BYTES_PER_THREAD + _BYTES_PER_FEATURE * len(kind.columns))


def create_possible_rows(db: Connection, kind: LogKind) -> None:
    create_macros(db, kind.spec.events)
    db.execute("CREATE TEMP VIEW possible_rows AS SELECT * EXCLUDE (segment) FROM cache.checked")


def create_needed_rows(db: Connection, kind: LogKind, needed: NeededRows, as_of: date | None) -> None:
    """Create `needed_rows`, `older_events` and `own_older_events` from `checked_events`."""
    days = {"first": needed.first, "earliest": needed.earliest, "as_of": as_of}
    found = run(db, "incremental/needed_span", within=kind.active_within, labels_only=needed.labels_only, **days)
    bounds = dict(zip(("oldest_time", "queried_from", "recent_from"), only_row(found), strict=True))
    if None in bounds.values() or (kind.labels_need_whole_log if needed.labels_only else kind.needs_whole_log):
        db.execute("CREATE TEMP VIEW needed_rows AS FROM checked_events")
        return
    for name, microseconds in bounds.items():  # as constants, they let a scan skip what lies outside them
        db.execute(f"CREATE MACRO {name}() AS make_timestamptz({microseconds})")
    run(db, "incremental/queried_entities")
    # A day's entities are few, so their rows are copied once. The active ones of a forecast have most of the log.
    rows = "SELECT * EXCLUDE (segment) FROM cache.checked SEMI JOIN queried_entities USING (entity)"
    db.execute(
        f"CREATE {'VIEW' if kind.active_within else 'TABLE'} rows_of_queried AS {rows} WHERE time >= oldest_time()"
    )
    run(db, "incremental/older_events")
    run(db, "incremental/sightings")
    run(db, "incremental/windows", window=kind.spec.window)
    run(db, "incremental/needed_rows")


def has_older_events(db: Connection) -> bool:
    return ("older_events",) in db.execute("SHOW TABLES").fetchall()


def cached_activity(db: Connection, kind: LogKind, rows: RowCache, days: dict[date, int]) -> dict[date, Activity]:
    """Return the activity of `days`, measuring only from the first whose events have changed."""
    notes, wanted = Notes(rows, "activity"), dict.fromkeys(days, str(kind.is_event))
    found = notes.valid(wanted)
    if stale := sorted(wanted.keys() - found.keys()):
        measured = measure_activity(db, kind, {day: days[day] for day in days if day >= stale[0]})
        found |= {day: asdict(measured.get(day, Activity())) for day in stale}
        notes.add({day: wanted[day] for day in stale}, found)
    return {day: _ACTIVITY.validate_python(found[day]) for day in days if found[day]["events"]}
