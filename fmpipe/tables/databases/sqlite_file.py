"""A user's SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from fmpipe.runtime.errors import Fault, UserError
from fmpipe.tables.databases.connection import Column, Name, UserDatabase
from fmpipe.tables.warehouse import identifier

_ROWS_AT_ONCE = 50_000


class SQLiteFile(UserDatabase):
    def __init__(self, file: Path) -> None:
        self._file = file
        with self.explaining_errors():
            self._db = sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)
            self._db.execute("BEGIN")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if "locked" in str(error):
                raise Fault(f"{self._file} is locked by another program. Run the command again.") from None
            raise UserError(f"{self._file}: {error}.") from None

    def batches(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self.explaining_errors():
            cursor = self._db.execute(sql)
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield pa.record_batch(list(zip(*rows, strict=True)), schema=schema)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.explaining_errors():
            return self._db.execute(sql).fetchall()

    def columns(self, table: Name) -> list[Column]:
        """Type each column by all of its cells, since SQLite lets any cell have any type."""
        with self.explaining_errors():
            names = [name for name, *_ in self._db.execute(f"SELECT * FROM {self.sql_name(table)} LIMIT 0").description]
        asked = ", ".join(f"group_concat(DISTINCT nullif(typeof({identifier(name)}), 'null'))" for name in names)
        (stored,) = self.rows(f"SELECT {asked} FROM {self.sql_name(table)}")
        return [_column(name, set((kinds or "text").split(","))) for name, kinds in zip(names, stored, strict=True)]


def _column(name: str, stored: set[str]) -> Column:
    types = {"INTEGER": pa.int64(), "REAL": pa.float64(), "BLOB": pa.binary(), "TEXT": pa.string()}
    kind = "REAL" if stored == {"integer", "real"} else min(stored).upper() if len(stored) == 1 else "TEXT"
    return Column(pa.field(name, types[kind]), f"CAST({identifier(name)} AS {kind})")
