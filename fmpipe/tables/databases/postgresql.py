"""PostgreSQL, through its ADBC driver."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from fmpipe.runtime.errors import Denied, Fault, UserError, import_extra
from fmpipe.storage.locations import DatabaseUrl
from fmpipe.tables.databases.adbc import AdbcDatabase
from fmpipe.tables.databases.connection import Column, Name
from fmpipe.tables.warehouse import identifier, literal, script

_DEFAULTS = {"connect_timeout": "30", "keepalives_idle": "60", "client_encoding": "UTF8", "application_name": "fmpipe"}
"""libpq would wait for a silent server for good."""
_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "bytea": pa.binary(),
}
_MOST_NAME_BYTES = 63
_WRONG_LOGIN = re.compile(r'password|authentication|pg_hba|role ".*" (does not exist|is not permitted)')
_PASSING_STATES = ("08", "40", "53", "55P03", "57", "58")
"""The classes of SQLSTATE that a later try may not meet: connections, deadlocks, resources, locks and shutdowns."""
_SETTINGS = ("TimeZone = 'UTC'", "DateStyle = ISO", "extra_float_digits = 3", "standard_conforming_strings = on")
_BUSY = "55P03"
_TRIES, _PROBED_ROWS = 20, 10_000


class PostgreSQL(AdbcDatabase):
    _access = "ISOLATION LEVEL REPEATABLE READ, READ ONLY"

    def __init__(self, url: DatabaseUrl) -> None:
        self._driver = import_extra("adbc_driver_postgresql.dbapi", "postgres", url)
        self._exact: dict[Name, set[str]] = {}
        super().__init__(url)
        self._begin()

    def _begin(self) -> None:
        """Set up a new transaction. Nothing outlasts it, since a pooler gives the session to other clients."""
        self.execute(f"SET TRANSACTION {self._access}")
        for setting in _SETTINGS:
            self.execute(f"SET LOCAL {setting}")

    def _connect(self) -> Any:
        url = self._url.with_secrets()
        added = "&".join(f"{key}={value}" for key, value in _DEFAULTS.items() if f"{key}=" not in url)
        return self._driver.connect(url + ("&" if "?" in url else "?") * bool(added) + added)

    def _explain(self, error: Exception, text: str) -> Exception:
        state = getattr(error, "sqlstate", None) or ""
        cause = re.split(r" (?:LINE \d+:|Query was:|SQLSTATE:)", re.split(r"(?:ERROR|FATAL): |\[libpq\] ", text)[-1])[0]
        start = f"{self._url}: {cause.rstrip('. ')}."
        if "Failed to connect" in text and _WRONG_LOGIN.search(cause):
            return Denied(f"{start} Check the user, and the password in PGPASSWORD or the URL's variable.")
        if state == "42501" or "permission denied" in cause:
            return Denied(f"{start} Grant that right to the user.")
        if state in ("42P01", "3F000"):
            return UserError(f"{start} Check the key table: names are taken as written, with their case.")
        mistake = re.search(r'database ".*" does not exist|invalid (URI|connection option|integer value)', cause)
        if mistake or (state and not state.startswith(_PASSING_STATES)) or isinstance(error, pa.ArrowInvalid):
            return UserError(start)
        return Fault(f"{start} The server cannot be reached, or the connection dropped. Run the command again.")

    def columns(self, table: Name) -> list[Column]:
        described = self.rows(script("connections/postgresql_columns").format(table=literal(self.sql_name(table))))
        if table not in self._exact:
            unsized = [
                name
                for name, kind, is_array, precision, _ in described
                if kind == "numeric" and not is_array and not 0 < (precision or 0) <= 38
            ]
            self._exact[table] = {name for name in unsized if self._has_long_numbers(table, name)}
        return [_column(name, "text" if name in self._exact[table] else kind, *rest) for name, kind, *rest in described]

    def _has_long_numbers(self, table: Name, column: str) -> bool:
        """Whether the first rows have a number that a float would round, such as an id. No lock is kept."""
        source, cell = self.sql_name(table), identifier(column)
        if not self.rows(f"SELECT has_column_privilege({literal(source)}, {literal(column)}, 'SELECT')")[0][0]:
            return False
        self.execute("SAVEPOINT probe")
        first_rows = f"(SELECT nullif({cell}, 'NaN') AS cell FROM {source} LIMIT {_PROBED_ROWS}) AS first_rows"
        ((found,),) = self.rows(f"SELECT bool_or(abs(cell) >= 2 ^ 53) FROM {first_rows}")
        self.execute("ROLLBACK TO SAVEPOINT probe")
        return bool(found)

    def sql_name(self, table: Name) -> str:
        if long := next((part for part in table if len(part.encode()) > _MOST_NAME_BYTES), None):
            raise UserError(f"PostgreSQL would cut '{long}' to {_MOST_NAME_BYTES} bytes. Choose a shorter table name.")
        return super().sql_name(table)

    def row_hash(self, cells: str) -> str:
        return f"hashtextextended(ROW({cells})::text, 0)"

    def at_one_moment(self, tables: Mapping[Name, list[Column]], read: Callable[[], None]) -> None:
        """Lock the tables before the snapshot is taken, since to an older snapshot a reloaded table is empty.

        Some cannot be locked that early: materialized views, foreign tables, those with rights to single columns, and
        those that a view's function reads. If one of them was replaced meanwhile, the transaction begins again.
        """
        names = list(map(self.sql_name, tables))
        lockable, replaced = list(names), script("connections/postgresql_replaced")
        for _ in range(_TRIES):
            if not self._begin_with_locks(lockable):
                continue
            for name in names:  # this locks the others, and shows a reload before any row is fetched
                self.execute(f"SELECT FROM {name} LIMIT 0")
            if self.rows(replaced):
                continue
            if changed := next((name for name in tables if not {*tables[name]} <= {*self.columns(name)}), None):
                raise Fault(f"{self._url}: the columns of {'.'.join(changed)} just changed. Run the command again.")
            read()
            if not self.rows(replaced):
                return
        raise Fault(f"{self._url}: its tables were reloaded again and again. Run the command once they are at rest.")

    def _begin_with_locks(self, names: list[str]) -> bool:
        """Begin anew, and return whether all tables are locked. Drop from `names` those that LOCK TABLE refuses.

        Only the first is waited for, so a busy one moves to the front. To wait while holding another could deadlock
        with the reload, and PostgreSQL might then cancel that.
        """
        with self.explaining_errors():
            self._connection.rollback()
        self._begin()
        for n, name in enumerate(names):
            try:
                self._cursor.execute(f"LOCK TABLE {name} IN ACCESS SHARE MODE {'NOWAIT' if n else ''}")
            except self._api.Error as error:
                names.remove(name)
                if error.sqlstate != _BUSY:
                    return self._begin_with_locks(names)  # a lost connection is reported there
                names.insert(0, name)
                return False
        return True


def _column(name: str, kind: str, is_array: bool, precision: int | None, scale: int | None) -> Column:
    """Read a column as its own type, a numeric as a decimal where its size allows, and all else as text."""
    cell = identifier(name)
    if kind == "numeric" and not is_array and precision and scale is not None and scale <= precision <= 38:
        return Column(pa.field(name, pa.decimal128(precision, scale)), f"nullif({cell}, 'NaN')::text")
    if kind in ("numeric", "money"):
        cell, kind = f"{cell}::numeric{'[]' * is_array}", "float8"
    if kind.startswith(("date", "timestamp")) and kind in _TYPES and not is_array:  # Arrow has no infinity
        cell = f"CASE {cell} WHEN 'infinity' THEN '9999-12-31' WHEN '-infinity' THEN '0001-01-01' ELSE {cell} END"
    kind, arrow = (kind, _TYPES[kind]) if kind in _TYPES else ("text", pa.string())
    return Column(pa.field(name, pa.list_(arrow) if is_array else arrow), f"({cell})::{kind}{'[]' * is_array}")
