"""A morning's cache: the checked rows of a source in a DuckDB file, and notes on what was worked out from them.

Parts that are read together form a segment, which is stored in one transaction, and read again if any of its parts
changes or goes. Whatever cannot be decided segment by segment is left to a read of the whole source.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import duckdb
from pydantic import BaseModel, TypeAdapter

from fmpipe.events.checking import CheckedRows, Findings, check_header, check_source
from fmpipe.events.log_days import stray_days
from fmpipe.events.profile import Day
from fmpipe.events.profiling import Profiler
from fmpipe.events.schema import Schema
from fmpipe.events.source import MAIN, Source, why_checked_whole
from fmpipe.events.stored_rows import StoredRows
from fmpipe.events.typed import content_sql
from fmpipe.job.values import fold
from fmpipe.storage import cache, files
from fmpipe.tables.parts import Header
from fmpipe.tables.table import Part
from fmpipe.tables.warehouse import Connection, Warehouse, offline_settings, remove_database, run


@dataclass(frozen=True)
class Notes:
    """One note per day. Each method takes, by day, a text for all that the note depends on besides the events."""

    file: Path
    segments: Mapping[str, date]
    """By a hash of each segment of the cache, the earliest day of its events."""
    rows_by_day: dict[date, int]
    ahead: timedelta
    """How far past its day the events reach that a note depends on."""

    def valid(self, days: Mapping[date, str]) -> dict[date, Any]:
        """Return the notes that still hold."""
        stored = self._stored()
        found = ((day, stored.get(str(day), (None, None))) for day in days)
        return {day: note for day, (stamp, note) in found if stamp == self._stamp(day, days[day])}

    def add(self, days: Mapping[date, str], notes: Mapping[date, Any] | None = None) -> None:
        """Store `notes`, or without them only that these days were dealt with."""
        new = {str(day): (self._stamp(day, days[day]), notes and notes[day]) for day in days}
        draft = self.file.with_suffix(".draft")
        draft.write_text(json.dumps(self._stored() | new), encoding="utf-8")
        files.put_in_place(draft, self.file)

    @cached_property
    def _log_days(self) -> tuple[list[date], date]:
        rows = self.rows_by_day
        early, late = stray_days(rows)
        return early + late, max(rows.keys() - set(late), default=date.min)

    def _stored(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError):
            return json.loads(self.file.read_bytes())
        return {}

    def _stamp(self, day: date, other: str) -> str:
        """The log's end counts too, since it decides whether a horizon is over."""
        last, (strays, end) = day + self.ahead, self._log_days
        segments = sorted(segment for segment, earliest in self.segments.items() if earliest <= last)
        return cache.key_of(other, segments, strays, min(last, end))


_SEGMENT_BYTES = 32 << 20
_ROWS = "SELECT * EXCLUDE (segment) FROM cache.checked"
_DAYS = TypeAdapter(dict[date, Day])


class Segment(BaseModel):
    layout: str
    """A hash of all else that its rows depend on: the columns of the whole source, and the side tables."""
    versions: dict[str, str]
    headers: dict[str, Header]
    findings: Findings


@dataclass(frozen=True)
class RowCache:
    file: Path
    checked: CheckedRows
    reach: dict[str, date]
    """By a hash of each segment, the earliest day of its events, in any of their revisions."""
    parts_read: int
    parts: int

    def notes(self, use: str, ahead: timedelta = timedelta(0)) -> Notes:
        return Notes(self.file.with_suffix(f".{use}.json"), self.reach, self.checked.findings.rows_by_day, ahead)


@dataclass(frozen=True)
class CachedRows(StoredRows):
    """Rows that lie in the cache, which the warehouse attaches. Views of them need no copy."""

    cache: RowCache

    _has_content = True

    @classmethod
    def open(cls, db: Connection, schema: Schema, cache: RowCache) -> Self:
        run(db, "macros")
        db.execute(f"CREATE TEMP VIEW possible_rows AS {_ROWS}")
        return cls(schema, cache.checked, cache)

    def _profile_days(self, db: Connection, profiler: Profiler, sizes: dict[date, int]) -> dict[date, Day]:
        """Measure only the days whose events have changed."""
        notes = self.cache.notes(f"profile-{profiler.view}")
        wanted = {day: f"{rows} {len(profiler.forgotten.hashes)}" for day, rows in sizes.items()}
        found = _DAYS.validate_python(notes.valid(wanted))
        if stale := {day: rows for day, rows in sizes.items() if day not in found}:
            found |= dict.fromkeys(stale, Day()) | profiler.measure(db, stale)
            notes.add({day: wanted[day] for day in stale}, found)
        return {day: found[day] for day in sizes if found[day].rows}

    def _create_repeated(self, db: Connection) -> None:
        db.execute("CREATE VIEW repeated_ids AS FROM cache.repeated")

    def _keep(self, db: Connection, name: str, condition: str, is_small: bool) -> None:
        db.execute(f"CREATE {'TABLE' if is_small else 'VIEW'} {name} AS {_ROWS} {condition}")


def update_cache(warehouse: Warehouse, source: Source, schema: Schema, file: Path) -> RowCache | None:
    """Bring `file` up to date with the source, or return None if its rows can only be checked together."""
    stored, writing = _stored_segments(file, warehouse), replace(warehouse, cache=file)
    with warehouse.connect() as db:
        tables = source.tables(db)
        if not (parts := (table := tables.pop(MAIN)).parts()):
            return None
        versions = {name: part.version for name, part in parts.items()}
        kept = {n: segment for n, segment in stored.items() if segment.versions.items() <= versions.items()}
        headers = {name: header for segment in kept.values() for name, header in segment.headers.items()}
        headers |= source.read_headers(db, table, [name for name in parts if name not in headers])
        source = replace(source, only=(), headers=[headers[name] for name in parts])
        layout = cache.key_of(_column_types(source), {name: side.parts() for name, side in tables.items()})
        with source.open(db) as raw:
            added = check_header(db, schema, raw)[2]
            if why_checked_whole(db, schema, raw):
                return None
    if not (kept := {n: segment for n, segment in kept.items() if segment.layout == layout}):
        remove_database(file)
    elif gone := sorted(stored.keys() - kept.keys()):
        with _transaction(writing) as db:
            db.execute("DELETE FROM cache.checked WHERE segment IN ?", [gone])
            db.execute("DELETE FROM cache.segments WHERE segment IN ?", [gone])
    done = {name for segment in kept.values() for name in segment.versions}
    groups = _groups({name: parts[name] for name in parts if name not in done})
    for n, names in enumerate(groups, max(stored, default=0) + 1):
        with writing.connect(writes_cache=True) as db:
            with replace(source, only=set(names)).open(db) as own:
                findings = check_source(db, schema, own, whole=False).findings
            kept[n] = Segment(
                layout=layout,
                versions={name: versions[name] for name in names},
                headers={name: headers[name] for name in names},
                findings=findings,
            )
            _store(db, schema, n, kept[n])
    checked = CheckedRows(schema, raw, added, Findings.total([segment.findings for segment in kept.values()]))
    if not checked.consistent:
        return None
    reach = {cache.key_of(file.name, layout, kept[n].versions): day for n, day in _link(writing, schema)}
    return RowCache(file, checked, reach, len(parts) - len(done), len(parts))


def _stored_segments(file: Path, warehouse: Warehouse) -> dict[int, Segment]:
    try:
        with duckdb.connect(file, config=offline_settings(warehouse.memory_limit, warehouse.folder / "spill")) as db:
            records = db.execute("SELECT segment, record FROM segments ORDER BY segment").fetchall()
    except duckdb.Error:  # it is new or damaged
        return {}
    return {n: Segment.model_validate_json(record) for n, record in records}


def _column_types(source: Source) -> list[tuple[str, str, list[str]]]:
    """Return each column's spelling and its types in all files, which decide how any one file is read."""
    found: dict[str, tuple[str, set[str]]] = {}
    for header in source.headers:
        for name, kind in header.columns.items():
            found.setdefault(fold(name), (name, set()))[1].add(kind)
    return [(key, name, sorted(kinds)) for key, (name, kinds) in found.items()]


def _groups(parts: dict[str, Part]) -> list[list[str]]:
    """Group the parts, in order. The last are the likeliest to be written again, so their groups are the smallest."""
    groups, size = list[list[str]](), 0
    for done, name in enumerate(reversed(parts)):
        if not groups or 2 * len(groups[0]) >= done or size + parts[name].size > _SEGMENT_BYTES:
            groups, size = [[], *groups], 0
        groups[0].insert(0, name)
        size += parts[name].size
    return groups


@contextmanager
def _transaction(warehouse: Warehouse) -> Iterator[Connection]:
    """Yield a connection whose writes to the cache are one transaction."""
    with warehouse.connect(writes_cache=True) as db:
        db.execute("BEGIN")
        yield db
        db.execute("COMMIT")


def _store(db: Connection, schema: Schema, n: int, segment: Segment) -> None:
    rows = f"SELECT {n} AS segment, *, {content_sql(schema)} FROM possible_rows"
    db.execute(f"BEGIN; CREATE TABLE IF NOT EXISTS cache.checked AS {rows} LIMIT 0")
    run(db, "store/tables")
    db.execute(f"INSERT INTO cache.checked {rows}")
    first_day = min(segment.findings.rows_by_day, default=None)
    db.execute("INSERT INTO cache.segments VALUES (?, ?, ?, false)", [n, segment.model_dump_json(), first_day])
    db.execute("COMMIT")


def _link(warehouse: Warehouse, schema: Schema) -> list[tuple[int, date]]:
    """Note the ids that the new segments share with any row. Return the earliest day that each segment reaches."""
    with _transaction(warehouse) as db:
        new = [n for (n,) in db.execute("SELECT segment FROM cache.segments WHERE NOT linked").fetchall()]
        if new and schema.events.id:
            run(db, "store/shared_ids", first_new=min(new))
            run(db, "store/link")
        return db.execute("SELECT segment, earliest FROM cache.segments WHERE earliest IS NOT NULL").fetchall()
