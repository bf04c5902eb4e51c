"""A user's DuckDB file."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from fmpipe.runtime.errors import Denied, Fault, UserError
from fmpipe.storage import files
from fmpipe.tables.databases.connection import Column, Name, WritableDatabase
from fmpipe.tables.warehouse import ROWS_AT_ONCE, error_text, identifier, literal, offline_settings

_READ_AS_TEXT = re.compile(r"\b(ENUM|INTERVAL|UNION|VARIANT|BIT|BIGNUM|UHUGEINT|GEOMETRY|TIME WITH TIME ZONE)\b")
"""Types that Parquet lacks."""
_STORAGE = "v1.0.0"
"""The format of a new file. The drivers of BI tools are older than fmpipe's DuckDB, and cannot open its own."""
_PASSING_ERRORS = ("IO", "HTTP", "Out of Memory", "Connection", "TransactionContext", "INTERRUPT", "FATAL")


def row_hash(row: str) -> str:
    """Return DuckDB's SQL for the hash of a struct. It is of its text: as values, [] and null have one hash."""
    return f"hash({row}::VARCHAR)"


class DuckDBFile(WritableDatabase):
    def __init__(self, file: Path, writable: bool, memory_limit: str | None, spill: Path) -> None:
        self._file, self._writable, self._settings = file, writable, offline_settings(memory_limit, spill)
        if writable and not file.exists():  # a file that a kill left without its header would never open
            with self.explaining_errors(), files.replacing(file, file.parent) as draft:
                duckdb.connect(draft, config=self._settings | {"storage_compatibility_version": _STORAGE}).close()
        self._open()

    def _open(self) -> None:
        with self.explaining_errors():
            self._db = duckdb.connect(self._file, read_only=not self._writable, config=self._settings)
            self._db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'; BEGIN")
        ((self._catalog,),) = self.rows("SELECT current_database()")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            text = error_text(error)
            if "Could not set lock" in text or isinstance(error, duckdb.ConnectionException):
                raise Fault(
                    f"{self._file} is locked, since another program has it open. A DuckDB file has one writer or "
                    "several readers. Close it there, and run the command again."
                ) from None
            if "Permission denied" in text:
                raise Denied(f"{self._file} may not be opened. Check the rights to it and its folder.") from None
            if isinstance(error, duckdb.OperationalError) and "not a valid DuckDB" not in text:
                raise Fault(f"{self._file}: {text}") from None
            raise UserError(f"{self._file}: {text}") from None
        except OSError as error:  # an error while rows stream comes through Arrow, which keeps only its text
            if isinstance(error, Fault) or not (kind := re.match(r"([\w ]+) Error: ", str(error))):
                raise
            text = error_text(duckdb.Error(str(error)))
            raise (Fault if kind[1] in _PASSING_ERRORS else UserError)(f"{self._file}: {text}") from None

    def row_hash(self, cells: str) -> str:
        return row_hash(f"row({cells})")

    def _reader(self, sql: str) -> pa.RecordBatchReader:
        return self._db.sql(sql).to_arrow_reader(ROWS_AT_ONCE)

    def columns(self, table: Name) -> list[Column]:
        cells = {
            name: identifier(name) + ("::VARCHAR" + "[]" * kind.endswith("]")) * bool(_READ_AS_TEXT.match(kind))
            for name, kind, *_ in self.rows(f"DESCRIBE FROM {self.sql_name(table)}")
        }
        schema = self.schema(f"SELECT {', '.join(cells.values())} FROM {self.sql_name(table)}")
        return [Column(pa.field(name, kind), cells[name]) for name, kind in zip(cells, schema.types, strict=True)]

    def sql_name(self, table: Name) -> str:
        """Name the catalog too, since a schema may be named as the file is."""
        return super().sql_name((self._catalog, "main")[: max(3 - len(table), 0)] + table)

    def name_in_view(self, table: Name) -> str:
        return identifier(table[-1])  # with the catalog's name, the view would break when the file is renamed

    def execute(self, sql: str) -> None:
        with self.explaining_errors():
            self._db.execute(sql).fetchall()

    def commit(self) -> None:
        self.execute("COMMIT; BEGIN")

    def has_table(self, table: Name) -> bool:
        return bool(self._described(table))

    def comment(self, table: Name) -> str:
        return self._described(table)[0][0] or ""

    def _described(self, table: Name) -> list[tuple[Any, ...]]:
        schema, name = map(literal, ("main", *table)[-2:])
        same = f"lower(table_schema) = lower({schema}) AND lower(table_name) = lower({name})"
        own = f"table_catalog = current_database() AND {same}"
        return self.rows(f"SELECT table_comment FROM information_schema.tables WHERE {own}")

    @contextmanager
    def staged(self, rows: pa.Table) -> Iterator[str]:
        self._db.register("fmpipe_day", rows)
        yield "fmpipe_day"

    def type_of(self, column: str, relation: str) -> str:
        return self.rows(f"DESCRIBE SELECT {column} FROM {relation}")[0][1]

    def erase_removed(self) -> None:
        """Write the file anew, since deleted rows stay in its blocks. It is locked until the new one is in place."""
        ((version,),) = self.rows(
            "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = current_database()"
        )
        self.execute("COMMIT; CHECKPOINT")
        with files.replacing(file := self._file.resolve(), file.parent) as draft:
            self.execute(
                f"ATTACH {literal(str(draft))} AS fmpipe_copy (STORAGE_VERSION {literal(version.rstrip('+'))})"
            )
            self.execute(f"COPY FROM DATABASE {identifier(self._catalog)} TO fmpipe_copy; DETACH fmpipe_copy")
            shutil.copymode(file, draft)
            with suppress(PermissionError):
                os.chown(draft, file.stat().st_uid, file.stat().st_gid)
        self.close()
        self._open()

    def create_table(self, table: Name, like: str) -> None:
        if table[1:]:
            self.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(self._catalog)}.{identifier(table[-2])}")
        self.execute(f"CREATE TABLE {self.sql_name(table)} AS FROM {like} LIMIT 0")
