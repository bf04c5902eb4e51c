"""Fetching all tables that a run needs of one database in one transaction."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fmpipe.storage.database_urls import DataLocation
from fmpipe.warehouse.connections.opening import connect_to_read
from fmpipe.warehouse.connections.user_database import Column, Name, UserDatabase
from fmpipe.warehouse.sources.tables.database import DatabaseTable
from fmpipe.warehouse.sources.tables.day_copies import DayCopies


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
