"""Choosing the connection for a path in the job."""

from pathlib import Path

from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import DatabaseUrl, DataLocation
from fmpipe.tables.databases.adbc import AdbcDatabase
from fmpipe.tables.databases.adbc_writer import AdbcWriter
from fmpipe.tables.databases.connection import UserDatabase, WritableDatabase
from fmpipe.tables.databases.duckdb_file import DuckDBFile
from fmpipe.tables.databases.postgresql import PostgreSQL
from fmpipe.tables.databases.postgresql_writer import PostgreSQLWriter
from fmpipe.tables.databases.sqlite_file import SQLiteFile

_POSTGRESQL = ("postgresql", "postgres")


def connect_to_read(path: DataLocation, memory_limit: str | None, spill: Path) -> UserDatabase:
    if isinstance(path, DatabaseUrl):
        return PostgreSQL(path) if path.scheme in _POSTGRESQL else AdbcDatabase(path)
    if not (isinstance(path, Path) and path.is_file()):
        raise UserError(f"There is no database file {path}. It must be a local file, named relative to the job file.")
    with path.open("rb") as content:
        is_sqlite = content.read(16) == b"SQLite format 3\0"
    return SQLiteFile(path) if is_sqlite else DuckDBFile(path, False, memory_limit, spill)


def connect_to_write(path: Path | DatabaseUrl, memory_limit: str | None, spill: Path) -> WritableDatabase | AdbcWriter:
    if isinstance(path, Path):
        return DuckDBFile(path, True, memory_limit, spill)
    return PostgreSQLWriter(path) if path.scheme in _POSTGRESQL else AdbcWriter(path)
