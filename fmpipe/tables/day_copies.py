"""The cached copy of a database's table: one Parquet file per day of its watermark, in UTC.

The database counts each day's rows and sums their hashes, and a day is fetched again if either has changed. A database
for which no hash is known sends all rows.
"""

import glob
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from fmpipe.storage import cache, files
from fmpipe.tables.databases.connection import UserDatabase
from fmpipe.tables.databases.duckdb_file import row_hash
from fmpipe.tables.table import Part, write_batches
from fmpipe.tables.warehouse import Warehouse, identifier, literal

_NO_DAY = ""
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


class Selection(NamedTuple):
    owner: str
    """It tells apart the copies of a table that a run reads in several ways."""
    table: str
    cells: str
    """The SQL for the columns of `schema`."""
    schema: pa.Schema
    watermark: str | None


class _Day(NamedTuple):
    checksum: str
    """As the database computed it."""
    digest: str
    size: int


class _Index(BaseModel):
    read_whole: date
    days: dict[str, _Day]


@dataclass(frozen=True)
class DayCopies:
    folder: Path
    full_read_days: int
    memory_limit: str | None
    used: set[str] = field(default_factory=set)
    """The names of the folders that were updated."""

    def update(self, database: UserDatabase, selection: Selection, scratch: Path) -> dict[str, tuple[Path, Part]]:
        """Bring the copy up to date, and return each day's file. The index is replaced last, in case of a kill."""
        folder, today = self.folder / cache.key_of(selection), _today()
        self.used.add(folder.name)
        index, checksums, kept = _read_index(folder), _checksums(database, selection), dict[str, _Day]()
        if index and today < index.read_whole + timedelta(self.full_read_days):
            kept = _unchanged(folder, index, checksums)
        where = _other_days(identifier(selection.watermark or ""), checksums, kept) if kept else ""
        fetched = self._fetch(database, selection, where, folder, scratch)
        days = kept | {name: day._replace(checksum=checksums.get(name, "")) for name, day in fetched.items()}
        index = _Index(read_whole=index.read_whole if index and kept else today, days=days)
        (folder / "draft").write_text(index.model_dump_json(), encoding="utf-8")
        files.put_in_place(folder / "draft", folder / "index.json")
        for file in {*folder.glob("*.parquet")} - {_file(folder, day) for day in days.values()}:
            file.unlink()
        return {name: (_file(folder, day), Part(day.digest, day.size)) for name, day in sorted(days.items())}

    def _fetch(
        self, database: UserDatabase, selection: Selection, where: str, folder: Path, scratch: Path
    ) -> dict[str, _Day]:
        day = f"CAST({database.dialect.identifier(selection.watermark)} AS DATE)" if selection.watermark else "NULL"
        schema = selection.schema.append(pa.field("day", pa.string()))
        text = database.dialect.text.replace("VARCHAR", "VARCHAR(40)")  # some databases need a length
        query = f"SELECT {selection.cells}, CAST({day} AS {text}) FROM {selection.table} {where}"
        fetched, days = write_batches(database.batches(query, schema), schema, scratch), {}
        folder.mkdir(parents=True, exist_ok=True)
        with Warehouse(fetched.parent / "split", "UTC", self.memory_limit).connect() as db:
            last, order = f"c{len(selection.schema)}", "ORDER BY day" if selection.watermark else ""
            cells = f"* EXCLUDE ({last}), coalesce({last}, {literal(_NO_DAY)}) AS day"
            rows = f"SELECT {cells} FROM read_parquet(?, hive_partitioning = false)"
            db.execute(f"CREATE TABLE fetched AS {rows} {order}", [glob.escape(str(fetched))])
            digest = f"md5(concat_ws(' ', day, count(*), sum({row_hash('fetched')})))"
            for name, own_digest in db.execute(f"SELECT day, {digest} FROM fetched GROUP BY 1").fetchall():
                own = f"SELECT * EXCLUDE (day) FROM fetched WHERE day = {literal(name)}"
                db.execute(f"COPY ({own}) TO {literal(str(folder / 'draft'))} (FORMAT parquet)")
                days[name] = _Day("", own_digest, (folder / "draft").stat().st_size)
                files.put_in_place(folder / "draft", _file(folder, days[name]))
        cache.discard(fetched.parent)
        return days


def _today() -> date:
    return datetime.now(UTC).date()


def _file(folder: Path, day: _Day) -> Path:
    return folder / f"{day.digest}.parquet"


def _read_index(folder: Path) -> _Index | None:
    with suppress(FileNotFoundError, ValidationError):
        return _Index.model_validate_json((folder / "index.json").read_bytes())
    return None


def _checksums(database: UserDatabase, selection: Selection) -> dict[str, str]:
    """Return each day's count of rows with the sum of their hashes, or nothing if the database cannot tell."""
    if not (selection.watermark and (hashed := database.row_hash(selection.cells))):
        return {}
    day = f"CAST({identifier(selection.watermark)} AS DATE)"
    sums = f"SELECT CAST({day} AS VARCHAR), count(*) || ' ' || sum({hashed}) FROM {selection.table} GROUP BY {day}"
    return {name or _NO_DAY: checksum for name, checksum in database.rows(sums)}


def _unchanged(folder: Path, index: _Index, checksums: dict[str, str]) -> dict[str, _Day]:
    """Return the days up to today whose copies still hold. A stray later one would keep an index from serving."""
    sizes, today = {file: file.stat().st_size for file in folder.iterdir()}, str(_today())
    return {
        name: day
        for name, day in index.days.items()
        if _ISO_DAY.fullmatch(name)
        and name <= today
        and (checksums.get(name), sizes.get(_file(folder, day))) == (day.checksum, day.size)
    }


def _other_days(column: str, days: Iterable[str], kept: dict[str, _Day]) -> str:
    """Return a WHERE clause for the days that are not kept. An index on the column serves the usual one."""
    newest = max(kept)
    where = f"WHERE {column} IS NULL OR {column} >= DATE '{date.fromisoformat(newest) + timedelta(1)}'"
    if older := sorted(name for name in {*days} - {*kept, _NO_DAY} if name < newest or not _ISO_DAY.fullmatch(name)):
        where += f" OR CAST({column} AS DATE) IN ({', '.join(f'DATE {literal(name)}' for name in older)})"
    return where
