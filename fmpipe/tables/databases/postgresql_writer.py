"""Publishing to PostgreSQL."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.tables.databases.connection import Name, WritableDatabase
from fmpipe.tables.databases.postgresql import PostgreSQL
from fmpipe.tables.warehouse import identifier, literal

_FOR_NUL = "\N{REPLACEMENT CHARACTER}"
"""Neither text nor jsonb can hold the character NUL."""
_ESCAPED_NUL = re.compile(r"(\\\\)|\\u0000")
"""An escaped backslash is matched too, so that it begins no escape."""


class PostgreSQLWriter(PostgreSQL, WritableDatabase):
    _access = "READ WRITE"

    def commit(self) -> None:
        with self.explaining_errors():
            self._connection.commit()
        self._begin()

    def has_table(self, table: Name) -> bool:
        return self._holds(f"{self._oid(table)} IS NOT NULL")

    def lock(self, table: Name) -> None:
        self.rows(f"SELECT pg_advisory_xact_lock(hashtext({literal(self.sql_name(table))}))::text")

    @contextmanager
    def staged(self, rows: pa.Table) -> Iterator[str]:
        """Copy the rows into a temporary table, which goes before the commit. Lists and maps become jsonb."""
        self.execute("DROP TABLE IF EXISTS pg_temp.fmpipe_day")
        columns = pa.table(list(map(storable, rows.columns)), [f"c{n}" for n in range(rows.num_columns)])
        with self.explaining_errors():
            self._cursor.adbc_ingest("fmpipe_day", columns, temporary=True)
        cells = (f"c{n}{_cast(field.type)} AS {self.sql_name((field.name,))}" for n, field in enumerate(rows.schema))
        yield f"(SELECT {', '.join(cells)} FROM pg_temp.fmpipe_day) AS staged"
        self.execute("DROP TABLE pg_temp.fmpipe_day")

    def create_table(self, table: Name, like: str) -> None:
        schema = identifier(table[-2]) if table[1:] else ""
        if schema and self._holds(f"to_regnamespace({literal(schema)}) IS NULL"):
            self.execute(f"CREATE SCHEMA {schema}")
        self.execute(f"CREATE TABLE {self.sql_name(table)} AS SELECT * FROM {like} WITH NO DATA")
        self.execute(f"CREATE INDEX ON {self.sql_name(table)} (score_date)")

    def type_of(self, column: str, relation: str) -> str:
        # Unlike pg_typeof, the catalog keeps a numeric's scale.
        self.execute(f"CREATE TEMP TABLE fmpipe_type AS SELECT {column} FROM {relation} WITH NO DATA")
        own = "attrelid = 'pg_temp.fmpipe_type'::regclass AND attnum = 1"
        ((name,),) = self.rows(f"SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE {own}")
        self.execute("DROP TABLE pg_temp.fmpipe_type")
        return name

    def comment(self, table: Name) -> str:
        return self.rows(f"SELECT obj_description({self._oid(table)}, 'pg_class')")[0][0] or ""

    def may_alter(self, table: Name) -> bool:
        return self._holds(f"pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = {self._oid(table)}")

    def view_reads(self, view: Name, table: Name) -> bool:
        """A view follows a table that is renamed. A table that has the view's name is the user's, and left alone."""
        rules = f"SELECT oid FROM pg_rewrite WHERE ev_class = {self._oid(view)}"
        uses = f"SELECT FROM pg_depend WHERE objid IN ({rules}) AND refobjid = {self._oid(table)}"
        return self._holds(f"EXISTS ({uses}) OR NOT EXISTS ({rules})")

    def make_replicable(self, table: Name) -> None:
        """Under a publication, rows can be deleted only from a table that has a primary key or a replica identity."""
        keyless = "NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)"
        lacks = self._holds(f"relreplident = 'd' AND {keyless} FROM pg_class WHERE oid = {self._oid(table)}")
        if lacks and self.may_alter(table):
            self.execute(f"ALTER TABLE {self.sql_name(table)} REPLICA IDENTITY FULL")

    def _oid(self, table: Name) -> str:
        return f"to_regclass({literal(self.sql_name(table))})"

    def _holds(self, condition: str) -> bool:
        return bool(self.rows(f"SELECT {condition}")[0][0])


def storable(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Return lists and maps as JSON, and texts without NUL."""
    if pa.types.is_nested(column.type):
        cells = column.to_pylist(maps_as_pydicts="strict")
        return pa.array([None if cell is None else _as_json(cell) for cell in cells], pa.string())
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return pc.replace_substring(column, "\0", _FOR_NUL) if is_text else column


def _as_json(cell: object) -> str:
    text = json.dumps(cell, ensure_ascii=False)
    return _ESCAPED_NUL.sub(lambda found: found[1] or _FOR_NUL, text) if "\\u0000" in text else text


def _cast(kind: pa.DataType) -> str:
    """Return the cast of a staged column. The driver drops a decimal's scale."""
    if pa.types.is_decimal(kind):
        return f"::numeric({kind.precision}, {kind.scale})"
    return "::jsonb" if pa.types.is_nested(kind) else ""
