"""When each row is known. A date without a time of day is known at the end of that day.

A cell is a date if its type or its text says so. Exports also write dates as midnights, local or in UTC. Those are told
from real times by their column, in which midnight is then far more common than any other whole hour. A model keeps
what its training data showed.
"""

from collections.abc import Iterator

from fmpipe.events.casting import Cast, RawColumns
from fmpipe.events.raw_rows import mentions
from fmpipe.events.schema import Schema
from fmpipe.job.values import fold
from fmpipe.tables.warehouse import Connection, identifier, only_row, run


def time_casts(cells: RawColumns) -> dict[str, Cast]:
    """Return the casts of the columns that say when, each with the form of its cells."""
    schema, casts = cells.schema, {"time": Cast("'epoch'::TIMESTAMPTZ")}
    for role, (key, name) in _columns(schema).items():
        casts[role] = cells.time(name, schema.events.key(key))
        casts[f"{role}_form"] = cells.time_form(name, schema.events.key(key))
    if schema.deleted:
        casts["deleted"] = Cast(f"is_deletion({cells.find(schema.deleted, schema.events.key('deleted')).sql})")
    return casts


def create_cast_events(db: Connection, cells: RawColumns) -> tuple[str, ...]:
    """Create `cast_events` from `written_events`. Return where midnights were taken for dates."""
    schema, roles = cells.schema, list(_columns(cells.schema))
    judged = roles if schema.known_at_day_end else []
    readings = tuple(schema.cell_formats.dates if schema.cell_formats else _midnights_that_are_dates(db, judged))
    dated = {role: _is_date(role, readings) for role in judged if _has_dates(db, role, readings)}
    moved = {
        role: f"if(is_utc_midnight({role}, {role}_form), utc_day({role}), {role})"
        for role in roles
        if f"{role} UTC" in readings
    }
    changed = [f"{sql} AS {role}" for role, sql in moved.items()] + list(_moved_cells(cells, moved))
    flags = "".join(f", {dated.get(role, 'false')} AS {role}_is_date" for role in ("time", "known", "until"))
    rows = f"SELECT *{f' REPLACE ({_listed(changed)})' if changed else ''}{flags} FROM written_events"

    def known(role: str) -> str:
        return f"if({role}_is_date, day_end({role}), {role})" if role in dated else role

    time, known_at = schema.timing("time", known("time"), known("known" if "known" in roles else "time"))
    columns = {"time": time, "known": known_at}
    if schema.until or schema.deleted:
        until, deleted = "until" if schema.until else "NULL::TIMESTAMPTZ", "deleted" if schema.deleted else "false"
        columns["cells"] = f"{{'until': {until}, 'is_date': time_is_date OR until_is_date, 'deleted': {deleted}}}"
    replaced = f"^({'|'.join(columns)}|until|deleted|.*_form|.*_is_date)$"
    own = _listed([f"{sql} AS {name}" for name, sql in columns.items()])
    # Finding a day's end is slow, and the rows are read several times.
    db.execute(f"""CREATE TEMP {"TABLE" if dated else "VIEW"} cast_events AS
                   SELECT COLUMNS(lambda name: NOT regexp_matches(name, '{replaced}')), {own} FROM ({rows})""")
    return readings


def _columns(schema: Schema) -> dict[str, tuple[str, str]]:
    """Return by role the job's key and the user's column."""
    events = schema.events
    named = {"time": ("time", events.time), "known": ("known_at", events.known_at), "until": ("until", schema.until)}
    return {role: (key, name) for role, (key, name) in named.items() if name}


def _midnights_that_are_dates(db: Connection, roles: list[str]) -> Iterator[str]:
    for role in roles:
        db.execute(f"CREATE OR REPLACE TEMP VIEW times AS SELECT {role} AS t, {role}_form AS form FROM written_events")
        yield from (f"{role} {zone}" for (zone,) in run(db, "events/midnights").fetchall())


def _has_dates(db: Connection, role: str, readings: tuple[str, ...]) -> bool:
    if any(reading.startswith(role) for reading in readings):
        return True
    return bool(only_row(db.execute(f"SELECT EXISTS (FROM written_events WHERE {role}_form = 'date')"))[0])


def _is_date(role: str, readings: tuple[str, ...]) -> str:
    signs = [f"{role}_form = 'date'"]
    signs += [f"{role} = midnight({role})"] * (f"{role} local" in readings)
    signs += [f"is_utc_midnight({role}, {role}_form)"] * (f"{role} UTC" in readings)
    return f"coalesce({' OR '.join(signs)}, false)"


def _moved_cells(cells: RawColumns, moved: dict[str, str]) -> Iterator[str]:
    """Yield `cells` with the same days as the rows have, for the user's aggregates."""
    schema = cells.schema
    by_name = {fold(name): moved[role] for role, (_, name) in _columns(schema).items() if role in moved}
    members = [
        f"{identifier(name.strip())} := {by_name[fold(name)]}"
        for name in cells.types
        if schema.aggregated and fold(name) in by_name and mentions(f"{schema.aggregated} {schema.events.time}", name)
    ]
    if members:
        yield f"struct_update(cells, {_listed(members)}) AS cells"


def _listed(parts: list[str]) -> str:
    return ", ".join(parts)
