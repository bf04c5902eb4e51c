"""Writing through any ADBC driver that can ingest."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from fmpipe.runtime.errors import UserError
from fmpipe.tables.databases.adbc import AdbcDatabase
from fmpipe.tables.databases.connection import Name

_MISSING = re.compile(r"not (be )?found|(not|n't) exist|no such table|invalid object name", re.IGNORECASE)


class AdbcWriter(AdbcDatabase):
    """Each statement commits by itself: in a transaction, BigQuery refuses to make a table, and Snowflake commits."""

    _autocommit = True

    def find(self, table: Name) -> pa.Schema | None:
        """Return the columns of a table or view, or None if there is none."""
        try:
            return self.schema(f"SELECT * FROM {self.sql_name(table)}")
        except UserError as error:
            if not _MISSING.search(str(error)):
                raise
            return None

    def ingest(self, table: Name, rows: pa.Table) -> None:
        """Create or replace a table."""
        *_, catalog, schema, name = None, None, *table
        with self.explaining_errors(), self._connection.cursor() as cursor:
            cursor.adbc_ingest(name, rows, "replace", catalog_name=catalog, db_schema_name=schema)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's statements together, or one by one if the driver has no transactions."""
        connection, began = self._connection.adbc_connection, False
        with self.explaining_errors(), suppress(self._api.NotSupportedError):
            connection.set_autocommit(False)
            began = True
        yield  # after an error, closing rolls back
        if began:
            with self.explaining_errors():
                connection.commit()
                connection.set_autocommit(True)
