"""The cached copy of a database's table: one Parquet file per day of its watermark, in UTC.

A day is fetched again if it is recent, or if the database counts another number of rows for it. A change that keeps an
old day's count is seen only by a full read.
"""

import glob
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from fmpipe.storage import cache, durable
from fmpipe.warehouse.connections.user_database import UserDatabase
from fmpipe.warehouse.database import Warehouse, identifier, literal
from fmpipe.warehouse.sources.tables.table import Part, write_batches

_NO_DAY = ""
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


class Selection(NamedTuple):
    place: str
    table: str
    cells: str
    """The SQL for the columns of `schema`."""
    schema: pa.Schema
    watermark: str | None


class _Day(NamedTuple):
    rows: int
    digest: str
    size: int


class _Index(BaseModel):
    key: str
    read: date
    read_whole: date
    days: dict[str, _Day]


@dataclass(frozen=True)
class DayCopies:
    folder: Path
    late_days: int
    full_read_days: int
    memory_limit: str | None
    used: set[str] = field(default_factory=set)
    """The names of the folders that were updated."""

    def update(self, database: UserDatabase, selection: Selection, scratch: Path) -> dict[str, tuple[Path, Part]]:
        """Bring the copy up to date, and return each day's file. The index is replaced last, in case of a kill."""
        folder, key, today = self.folder / cache.key_of(selection.place), cache.key_of(selection), _today()
        self.used.add(folder.name)
        index, kept, where = _read_index(folder, key), dict[str, _Day](), ""
        if selection.watermark and index and today < index.read_whole + timedelta(self.full_read_days):
            counts = _counts(database, selection)
            kept = self._unchanged(folder, index, counts)
            where = _other_days(identifier(selection.watermark), counts, max(kept), kept) if kept else ""
        days = kept | self._fetch(database, selection, where, folder, scratch)
        index = _Index(key=key, read=today, read_whole=index.read_whole if index and kept else today, days=days)
        (folder / "draft").write_text(index.model_dump_json(), encoding="utf-8")
        durable.put_in_place(folder / "draft", folder / "index.json")
        for file in {*folder.glob("*.parquet")} - {_file(folder, day) for day in days.values()}:
            file.unlink()
        return {name: (_file(folder, day), Part(day.digest, day.size)) for name, day in sorted(days.items())}

    def _unchanged(self, folder: Path, index: _Index, counts: dict[str, int]) -> dict[str, _Day]:
        past = sorted(name for name in index.days if _ISO_DAY.fullmatch(name) and name <= str(index.read))
        days = {name: index.days[name] for name in past[: -self.late_days - 1]}
        sizes = {file: file.stat().st_size for file in folder.iterdir()}
        return {
            name: day
            for name, day in days.items()
            if (counts.get(name), sizes.get(_file(folder, day))) == (day.rows, day.size)
        }

    def _fetch(
        self, database: UserDatabase, selection: Selection, where: str, folder: Path, scratch: Path
    ) -> dict[str, _Day]:
        day = f"CAST({identifier(selection.watermark)} AS DATE)" if selection.watermark else "NULL"
        schema = selection.schema.append(pa.field("day", pa.string()))
        query = f"SELECT {selection.cells}, CAST({day} AS VARCHAR(40)) FROM {selection.table} {where}"
        fetched, days = write_batches(database.batches(query, schema), schema, scratch), {}
        folder.mkdir(parents=True, exist_ok=True)
        with Warehouse(fetched.parent / "split", "UTC", self.memory_limit).connect() as db:
            last, order = f"c{len(selection.schema)}", "ORDER BY day" if selection.watermark else ""
            cells = f"* EXCLUDE ({last}), coalesce({last}, {literal(_NO_DAY)}) AS day"
            rows = f"SELECT {cells} FROM read_parquet(?, hive_partitioning = false)"
            db.execute(f"CREATE TABLE fetched AS {rows} {order}", [glob.escape(str(fetched))])
            digests = (
                "SELECT day, count(*), md5(concat_ws(' ', day, count(*), sum(hash(fetched)))) FROM fetched GROUP BY 1"
            )
            for name, count, digest in db.execute(digests).fetchall():
                own = f"SELECT * EXCLUDE (day) FROM fetched WHERE day = {literal(name)}"
                db.execute(f"COPY ({own}) TO {literal(str(folder / 'draft'))} (FORMAT parquet)")
                days[name] = _Day(count, digest, (folder / "draft").stat().st_size)
                durable.put_in_place(folder / "draft", _file(folder, days[name]))
        cache.discard(fetched.parent)
        return days


def _today() -> date:
    return datetime.now(UTC).date()


def _file(folder: Path, day: _Day) -> Path:
    return folder / f"{day.digest}.parquet"


def _read_index(folder: Path, key: str) -> _Index | None:
    with suppress(FileNotFoundError, ValidationError):
        index = _Index.model_validate_json((folder / "index.json").read_bytes())
        return index if index.key == key else None
    return None


def _counts(database: UserDatabase, selection: Selection) -> dict[str, int]:
    day = f"CAST({identifier(selection.watermark or '')} AS DATE)"
    counted = f"SELECT CAST({day} AS VARCHAR(40)), count(*) FROM {selection.table} GROUP BY {day}"
    return {name or _NO_DAY: count for name, count in database.rows(counted)}


def _other_days(column: str, counts: dict[str, int], newest_kept: str, kept: dict[str, _Day]) -> str:
    """Return a WHERE clause for the days that are not kept. An index on the column serves the usual one."""
    older = [name for name in counts.keys() - {*kept, _NO_DAY} if name < newest_kept or not _ISO_DAY.fullmatch(name)]
    listed = f" OR CAST({column} AS DATE) IN ({', '.join(f'DATE {literal(name)}' for name in older)})" * bool(older)
    return f"WHERE {column} IS NULL OR {column} >= DATE '{date.fromisoformat(newest_kept) + timedelta(1)}'{listed}"
