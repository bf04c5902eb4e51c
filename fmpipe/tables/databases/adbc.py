"""A database behind any ADBC driver."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from fmpipe.runtime.errors import Denied, Fault, UserError, import_extra
from fmpipe.storage.locations import DatabaseUrl
from fmpipe.tables.databases.connection import ArrowDatabase, Column, Name
from fmpipe.tables.databases.dialects import STANDARD, WAREHOUSES


class AdbcDatabase(ArrowDatabase):
    """The URL's scheme names the driver: the package adbc_driver_<scheme>, or else an installed driver manifest."""

    _autocommit = False

    def __init__(self, url: DatabaseUrl) -> None:
        self._url, self._api = url, import_extra("adbc_driver_manager.dbapi", "postgres", url)
        self._connection: Any = None
        self.dialect = WAREHOUSES.get(url.scheme, STANDARD)
        with self.explaining_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Cannot disable autocommit")
            self._connection = self._connect()
            self._cursor = self._connection.cursor()

    def _connect(self) -> Any:
        scheme, url = self._url.scheme, self._url.with_secrets()
        if scheme not in WAREHOUSES and find_spec(f"adbc_driver_{scheme}"):  # their packages take no such URL
            return import_module(f"adbc_driver_{scheme}.dbapi").connect(url, autocommit=self._autocommit)
        try:
            return self._api.connect(driver=scheme, db_kwargs={"uri": url}, autocommit=self._autocommit)
        except self._api.Error as error:
            if "[Driver Manager]" not in str(error):
                raise
            install = f"dbc install {scheme}" if scheme in WAREHOUSES else f"pip install adbc-driver-{scheme}"
            raise UserError(
                f"{self._url}: there is no ADBC driver '{scheme}'. Install it, as with `{install}` if its makers "
                "publish one, or check the URL's scheme."
            ) from None

    def close(self) -> None:
        """Roll back first, since a pooler must discard a session that its client leaves inside a transaction."""
        for step in (self._cursor.close, self._connection.rollback, self._connection.close):
            with suppress(self._api.Error):  # the connection may have dropped
                step()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (Fault, UserError):
            raise
        except (self._api.Error, OSError, pa.ArrowException) as error:
            text = " ".join(self._url.without_secrets(str(error)).split())
            raise self._explain(error, text) from None

    def _explain(self, error: Exception, text: str) -> Exception:
        if text.startswith(("UNAUTHENTICATED", "UNAUTHORIZED")):
            return Denied(f"{self._url} refused the credentials: {text}")
        lasting = self._api.ProgrammingError | self._api.DataError | self._api.NotSupportedError | pa.ArrowInvalid
        # Drivers file many errors under no useful kind. If the server still answers, such a one was the query's.
        unclear = not text.startswith(("IO:", "TIMEOUT:", "CANCELLED:")) and self._connection
        of_query = isinstance(error, lasting) or (unclear and self._answers())
        return (UserError if of_query else Fault)(f"{self._url}: {text}")

    def _answers(self) -> bool:
        with suppress(self._api.Error, OSError):
            self._connection.rollback()
            return bool(self._reader("SELECT 1").read_all())
        return False

    def columns(self, table: Name) -> list[Column]:
        *_, catalog, schema, name = None, None, *table
        with self.explaining_errors():
            try:
                fields = self._connection.adbc_get_table_schema(name, catalog_filter=catalog, db_schema_filter=schema)
            except self._api.NotSupportedError:
                fields = self.schema(f"SELECT * FROM {self.sql_name(table)}")
        return [Column(pa.field(field.name, field.type), self.dialect.identifier(field.name)) for field in fields]

    def execute(self, sql: str) -> None:
        with self.explaining_errors():
            self._cursor.execute(sql)

    def _reader(self, sql: str) -> pa.RecordBatchReader:
        """`fetch_record_batch` unwraps this reader, and so turns every error into an `OSError` without its SQLSTATE."""
        self._cursor.execute(sql)
        return self._cursor._results.reader
