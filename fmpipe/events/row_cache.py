"""Keeping the checked rows of a source in a DuckDB file, and bringing them up to date.

Parts that are read together form a segment, which is stored in one transaction, and read again if any of its parts
changes or goes. Whatever cannot be decided segment by segment is left to a read of the whole source.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import duckdb
from pydantic import BaseModel

from fmpipe.events.checking import CheckedRows, Findings, check_header, check_source
from fmpipe.events.eligibility import why_checked_whole
from fmpipe.events.schema import LogKind
from fmpipe.events.source import JobSource
from fmpipe.events.typed import content_sql
from fmpipe.job.values import fold
from fmpipe.storage import cache
from fmpipe.tables.parts import Header
from fmpipe.tables.snapshot import EVENTS_KEY, Snapshot, Tables, pinned_snapshot
from fmpipe.tables.table import Part
from fmpipe.tables.warehouse import Connection, Warehouse, offline_settings, remove_database, run

_SEGMENT_BYTES = 32 << 20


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


def updated_cache(warehouse: Warehouse, kind: LogKind) -> RowCache | None:
    """Return the checked rows of the run's snapshot, or None if the run or the job is not incremental."""
    if not ((snapshot := pinned_snapshot()) and snapshot.cache):
        return None
    spec = kind.spec
    definition = spec.model_dump_json(
        include={"events", "sql", "features", "target", "rules", "cell_formats", "scoring"}
    )
    if (key := cache.key_of(definition, kind.own_keys, kind.columns)) not in snapshot.checked:
        snapshot.checked[key] = _update(warehouse, kind, snapshot, snapshot.cache / f"{key}.duckdb")
    return snapshot.checked[key]


def _update(warehouse: Warehouse, kind: LogKind, snapshot: Snapshot, file: Path) -> RowCache | None:
    source, stored = JobSource.of(kind.spec), _stored_segments(file, warehouse)
    with warehouse.connect() as db:
        tables = source.tables(db, snapshot)
        if not (parts := tables[EVENTS_KEY].parts()):
            return None
        versions = {name: part.version for name, part in parts.items()}
        kept = {n: segment for n, segment in stored.items() if segment.versions.items() <= versions.items()}
        headers = {name: header for segment in kept.values() for name, header in segment.headers.items()}
        headers |= source.read_headers(db, tables, [name for name in parts if name not in headers])
        source, sides = replace(source, only=(), headers=[headers[name] for name in parts]), _side_versions(tables)
        with source.open(db, warehouse) as raw:
            added = check_header(db, kind, raw)[2]
            if why_checked_whole(db, kind, raw):
                return None
    layout = cache.key_of(_column_types(source), sides)
    if not (kept := {n: segment for n, segment in kept.items() if segment.layout == layout}):
        remove_database(file)
    elif gone := sorted(stored.keys() - kept.keys()):
        with _writing(warehouse, file) as db:
            db.execute("DELETE FROM cache.checked WHERE segment IN ?", [gone])
            db.execute("DELETE FROM cache.segments WHERE segment IN ?", [gone])
    done = {name for segment in kept.values() for name in segment.versions}
    for n, names in enumerate(
        _groups({name: parts[name] for name in parts if name not in done}), max(stored, default=0) + 1
    ):
        with warehouse.connect(cache=file) as db:
            with replace(source, only=set(names)).open(db, warehouse) as own:
                findings = check_source(db, kind, own, whole=False).findings
            own_versions, own_headers = (
                {name: versions[name] for name in names},
                {name: headers[name] for name in names},
            )
            kept[n] = Segment(layout=layout, versions=own_versions, headers=own_headers, findings=findings)
            _store(db, kind, n, kept[n])
    checked = CheckedRows(kind.spec, raw, added, Findings.total([segment.findings for segment in kept.values()]))
    if not checked.consistent:
        return None
    reach = {cache.key_of(file.name, layout, kept[n].versions): day for n, day in _link(warehouse, kind, file)}
    return RowCache(file, checked, reach, len(parts) - len(done), len(parts))


def _stored_segments(file: Path, warehouse: Warehouse) -> dict[int, Segment]:
    try:
        with duckdb.connect(file, config=offline_settings(warehouse.memory_limit, warehouse.folder / "spill")) as db:
            records = db.execute("SELECT segment, record FROM segments ORDER BY segment").fetchall()
    except duckdb.Error:  # it is new or damaged
        return {}
    return {n: Segment.model_validate_json(record) for n, record in records}


def _column_types(source: JobSource) -> list[tuple[str, str, list[str]]]:
    """Return each column's spelling and its types in all files, which decide how any one file is read."""
    found: dict[str, tuple[str, set[str]]] = {}
    for header in source.headers:
        for name, kind in header.columns.items():
            found.setdefault(fold(name), (name, set()))[1].add(kind)
    return [(key, name, sorted(kinds)) for key, (name, kinds) in found.items()]


def _side_versions(tables: Tables) -> dict[str, dict[str, Part]]:
    return {key: table.parts() for key, table in tables.items() if key != EVENTS_KEY}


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
def _writing(warehouse: Warehouse, file: Path) -> Iterator[Connection]:
    """Yield a connection with the file attached as `cache`. The block's writes to it are one transaction."""
    with warehouse.connect(cache=file) as db:
        db.execute("BEGIN")
        yield db
        db.execute("COMMIT")


def _store(db: Connection, kind: LogKind, n: int, segment: Segment) -> None:
    rows = f"SELECT {n} AS segment, *, {content_sql(kind)} FROM possible_rows"
    db.execute(f"BEGIN; CREATE TABLE IF NOT EXISTS cache.checked AS {rows} LIMIT 0")
    run(db, "incremental/tables")
    db.execute(f"INSERT INTO cache.checked {rows}")
    first_day = min(segment.findings.rows_by_day, default=None)
    db.execute("INSERT INTO cache.segments VALUES (?, ?, ?, false)", [n, segment.model_dump_json(), first_day])
    db.execute("COMMIT")


def _link(warehouse: Warehouse, kind: LogKind, file: Path) -> list[tuple[int, date]]:
    """Note the ids that the new segments share with any row. Return the earliest day that each segment reaches."""
    with _writing(warehouse, file) as db:
        new = [n for (n,) in db.execute("SELECT segment FROM cache.segments WHERE NOT linked").fetchall()]
        if new and kind.spec.events.id:
            run(db, "incremental/shared_ids", first_new=min(new))
            run(db, "incremental/link")
        return db.execute("SELECT segment, earliest FROM cache.segments WHERE earliest IS NOT NULL").fetchall()
