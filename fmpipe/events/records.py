"""The record of a table that has only today's values: one Parquet file per recording, with the rows that changed.

A record is a table of changing attributes like any other. It cannot be made again, so it lies where the job says.
"""

import glob
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq

from fmpipe.events.casting import RawColumns, create_macros
from fmpipe.events.entities import is_forgotten, readable_key
from fmpipe.events.related import RelatedTable
from fmpipe.events.source import Source
from fmpipe.job.related import RECORDED_AT, RECORDED_DELETION
from fmpipe.runtime.errors import UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location
from fmpipe.tables.parts import describe
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Connection, Warehouse, identifier, literal, only_row, script

_FORMAT_KEY, _FORMAT_VERSION = "fmpipe_record_format", 1
_KEY, _DIGEST = "fmpipe_key", "fmpipe_digest"
_PATTERN = "recorded-*.parquet"


def record_table(
    warehouse: Warehouse, snapshot: Snapshot, table: RelatedTable, folder: Location, now: datetime | None
) -> int:
    """Add the rows that are new, changed or gone since the last recording. Return how many."""
    earlier = _local_files(folder, warehouse.folder)
    source = replace(Source.of(snapshot, table), wanted=bool)
    with warehouse.connect() as db:
        db.execute(f"CREATE TEMP TABLE recorded AS {_last_rows(earlier)}")
        with source.open(db) as raw:
            create_macros(db, table.events)
            key = RawColumns(db, table, raw).joined(table.events.entity, table.events.key("entity")).sql
            names = sorted(describe(db, "FROM raw"))
            digest = ", ".join(f"{literal(name)} || ' ' || md5({identifier(name)}::VARCHAR)" for name in names)
            rows = f"SELECT *, {key} AS {_KEY}, md5(concat_ws(' ', {digest})) AS {_DIGEST} FROM raw"
            forgotten = is_forgotten(warehouse.forgotten, _KEY) if table.by_entity else "false"
            kept = f"{_KEY} IS NOT NULL AND NOT {forgotten}"
            db.execute(f"CREATE TEMP TABLE today AS FROM ({rows}) WHERE {kept}")
        _refuse_unclear(db, table, raw.place)
        key_columns = ", ".join(map(identifier, table.events.entity))
        db.execute(
            f"CREATE TEMP VIEW recorded_keys AS SELECT {key_columns}, {_KEY} FROM {'recorded' if earlier else 'today'}"
        )
        now = now or datetime.now(UTC)
        changes = db.sql(script("events/record_changes"), params={"now": now.isoformat()}).to_arrow_table()
    if len(changes):
        file = folder / _PATTERN.replace("*", f"{now.astimezone(UTC):%Y%m%dT%H%M%S%f}")
        with files.replacing(file, folder / "_temporary") as draft:
            pq.write_table(changes.replace_schema_metadata({_FORMAT_KEY: str(_FORMAT_VERSION)}), draft)
    return len(changes)


def remove_key(folder: Location, key: str, scratch: Path) -> None:
    """Remove all rows of one key from a record."""
    for file, local in zip(_files(folder), _local_files(folder, scratch), strict=True):
        rows = pq.read_table(local)
        if len(others := rows.filter([own != key for own in rows[_KEY].to_pylist()])) < len(rows):
            with files.replacing(file, folder / "_temporary") as draft:
                pq.write_table(others, draft)


def _files(folder: Location) -> list[Location]:
    return sorted(files.matching(folder, _PATTERN), key=str) if files.exists(folder) else []


def _local_files(folder: Location, scratch: Path) -> list[Path]:
    scratch.mkdir(parents=True, exist_ok=True)
    found = [files.local_file(file, scratch / file.name) for file in _files(folder)]
    for file in found[-1:]:
        if int((pq.read_schema(file).metadata or {}).get(_FORMAT_KEY.encode(), 0)) > _FORMAT_VERSION:
            raise UserError(f"The record in {folder} was written by a newer fmpipe. Upgrade fmpipe.")
    return found


def _last_rows(earlier: list[Path]) -> str:
    """Return a SELECT of each key's last recorded row, unless that is a deletion."""
    if not earlier:
        return f"SELECT '' AS {_KEY}, '' AS {_DIGEST} WHERE false"
    paths = ", ".join(literal(glob.escape(str(file))) for file in earlier)
    rows = f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"
    return (
        f"FROM {rows} QUALIFY {RECORDED_AT} = max({RECORDED_AT}) OVER (PARTITION BY {_KEY}) AND NOT {RECORDED_DELETION}"
    )


def _refuse_unclear(db: Connection, table: RelatedTable, place: str) -> None:
    """A mistake would stay in the record for good."""
    if not only_row(db.execute("SELECT count(*) FROM today"))[0]:
        raise UserError(f"{table.section}: {place} has no rows with a key, so nothing was recorded.")
    for (key,) in db.execute(
        f"SELECT {_KEY} FROM today GROUP BY ALL HAVING count(*) > 1 ORDER BY ALL LIMIT 1"
    ).fetchall():
        raise UserError(
            f"{table.events.key('entity')}: {place} has several rows for {readable_key(key)}, so nothing was recorded. "
            "Keep one row per key."
        )
