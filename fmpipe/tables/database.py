"""A table or view of a database. All that a run needs of one database are fetched in one transaction."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa

from fmpipe.job import Events
from fmpipe.job.inputs import Input, name_parts
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.storage.locations import DataLocation
from fmpipe.tables.databases.connection import Column, Name, UserDatabase
from fmpipe.tables.databases.opening import connect_to_read
from fmpipe.tables.day_copies import DayCopies, Selection
from fmpipe.tables.table import ArrowTable, Part, write_batches


class DatabaseTable(ArrowTable):
    """Its rows are fetched with those of the database's other tables, so that the transaction is short."""

    def __init__(self, named: Input, database: UserDatabase, folder: Path, events: Events | None) -> None:
        self.name, self.database = name_parts(named.table or ""), database
        self._columns = database.columns(self.name)
        super().__init__(named.place, pa.schema(column.field for column in self._columns), folder)
        self._watermark = _watermark(self._columns, events) if events else None
        if not self._watermark:
            self.why_read_whole = (
                "no column of its table that has a type for times says when a row came. Name one in events.watermark."
            )
        elif not database.row_hash("1"):
            self.why_read_whole = "only PostgreSQL and DuckDB files can tell which of their days have changed."
        self._files: dict[str, tuple[Path, Part]] = {}

    @property
    def needed_columns(self) -> list[Column]:
        return [self._columns[n] for n in self.needed]

    def fetch(self, copies: DayCopies | None, owner: str) -> None:
        """Copy the needed columns. With `copies`, each day of the watermark is a part, and only some are fetched."""
        cells, table = ", ".join(column.sql for column in self.needed_columns), self.database.sql_name(self.name)
        try:
            if copies:
                selection = Selection(owner, table, cells, self.needed_schema, self._watermark)
                self._files = copies.update(self.database, selection, self.folder)
                return
            batches = self.database.batches(f"SELECT {cells} FROM {table}", self.needed_schema)
            file = write_batches(batches, self.needed_schema, self.folder)
        except UserError as error:
            raise UserError(f"Cannot read {'.'.join(self.name)} in {error}") from None
        self._files = {"": (file, Part(str(file), file.stat().st_size))}

    def _parts(self) -> dict[str, Part]:
        return {name: part for name, (_, part) in self._files.items()}

    def _copy(self, name: str) -> Path:
        return self._files[name][0]


def _watermark(columns: list[Column], events: Events) -> str | None:
    """Return the name of the column of times by which new rows are found, if there is one."""
    new_names = {fold(old): fold(new) for old, new in events.rename.items()}
    times = {
        new_names.get(fold(field.name), fold(field.name)): field.name
        for field, _ in columns
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)
    }
    if events.watermark and fold(events.watermark) not in times:
        advice = suggest(events.watermark, times) if times else "It has none, so remove the key."
        raise UserError(
            f"{events.key('watermark')}: {events.place} has no column of times '{events.watermark}'. {advice}"
        )
    named = (times.get(fold(name or "")) for name in (events.watermark, events.known_at, events.time))
    return None if events.incremental is False else next(filter(None, named), None)


@dataclass
class Transactions:
    memory_limit: str | None
    spill: Path
    copies: DayCopies | None
    waiting: dict[DatabaseTable, str] = field(default_factory=dict)
    """The tables to fetch, each with the name of its owner among the copies."""
    _databases: dict[DataLocation, UserDatabase] = field(default_factory=dict)

    def connect(self, path: DataLocation) -> UserDatabase:
        if path not in self._databases:
            self._databases[path] = connect_to_read(path, self.memory_limit, self.spill)
        return self._databases[path]

    def fetch(self) -> None:
        """Fetch the waiting tables. Each database is closed before the next may wait for a lock."""
        for path, database in list(self._databases.items()):
            tables, columns = [each for each in self.waiting if each.database is database], dict[Name, list[Column]]()
            for table in tables:
                columns.setdefault(table.name, []).extend(table.needed_columns)
            if tables:
                database.at_one_moment(columns, partial(self._read, tables))
            self._databases.pop(path).close()

    def close(self) -> None:
        for database in self._databases.values():
            database.close()

    def _read(self, tables: list[DatabaseTable]) -> None:
        for table in tables:
            table.fetch(self.copies, self.waiting[table])
