"""The interface of a user's database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import pyarrow as pa

from fmpipe.tables.databases.dialects import STANDARD
from fmpipe.tables.warehouse import literal

Name = tuple[str, ...]
"""The parts of a table's name, such as ('raw', 'orders')."""


class Column(NamedTuple):
    field: pa.Field
    sql: str
    """How it is selected, so that the driver's result can be cast to the field's type."""


class UserDatabase(ABC):
    """One connection with one transaction, which closing rolls back. Every error is one message without secrets."""

    dialect = STANDARD

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def explaining_errors(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def batches(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Yield a query's rows as they arrive, with the names and types of `schema`."""

    @abstractmethod
    def rows(self, sql: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def columns(self, table: Name) -> list[Column]: ...

    def sql_name(self, table: Name) -> str:
        return ".".join(map(self.dialect.identifier, table))

    def row_hash(self, cells: str) -> str | None:
        """Return the SQL of a 64-bit hash of these cells, or None if none is known for this database."""
        return None

    def at_one_moment(self, tables: Mapping[Name, list[Column]], read: Callable[[], None]) -> None:
        """Call `read`, which selects these columns, so that it sees one state of all tables. It may be called again."""
        read()


class ArrowDatabase(UserDatabase):
    """A database whose driver returns Arrow batches."""

    @abstractmethod
    def _reader(self, sql: str) -> pa.RecordBatchReader:
        """Start a query."""

    def batches(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self.explaining_errors():
            for batch in self._reader(sql):
                yield batch.rename_columns(schema.names).cast(schema)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.explaining_errors():
            return list(zip(*(column.to_pylist() for column in self._reader(sql).read_all().columns), strict=True))

    def schema(self, sql: str) -> pa.Schema:
        with self.explaining_errors():
            return self._reader(f"{sql} WHERE 1 = 0").read_all().schema


class WritableDatabase(ArrowDatabase):
    """A database to which scores can be published."""

    @abstractmethod
    def execute(self, sql: str) -> None: ...

    @abstractmethod
    def commit(self) -> None:
        """Commit, and begin the next transaction."""

    @abstractmethod
    def has_table(self, table: Name) -> bool: ...

    @abstractmethod
    def row_hash(self, cells: str) -> str: ...

    def lock(self, table: Name) -> None:
        """Make other writers of the table wait until the commit, if there can be any."""
        return

    @abstractmethod
    def staged(self, rows: pa.Table) -> AbstractContextManager[str]:
        """Make `rows` readable within the block, and provide their SQL name."""

    @abstractmethod
    def create_table(self, table: Name, like: str) -> None:
        """Create an empty table of scores, and its schema if that is missing."""

    @abstractmethod
    def type_of(self, column: str, relation: str) -> str:
        """Return the SQL type of a column. Both arguments are SQL."""

    @abstractmethod
    def comment(self, table: Name) -> str: ...

    def set_comment(self, table: Name, text: str) -> None:
        self.execute(f"COMMENT ON TABLE {self.sql_name(table)} IS {literal(text)}")

    def may_alter(self, table: Name) -> bool:
        return True

    def view_reads(self, view: Name, table: Name) -> bool:
        """Whether a view that was made for the table of this name still reads it."""
        return True

    def make_replicable(self, table: Name) -> None:
        """Let the table's days be replaced while the database is replicated."""
        return

    def erase_removed(self) -> None:
        """Overwrite what deleted rows have left in storage, unless the server sees to that."""
        return

    def name_in_view(self, table: Name) -> str:
        """Return how a view in the table's schema names it."""
        return self.sql_name(table)
