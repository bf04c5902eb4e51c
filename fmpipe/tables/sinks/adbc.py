"""Scores in a table of any ADBC driver, with the view `<table>_latest`. It needs only SQL that most databases have."""

from collections.abc import Mapping, Sequence
from datetime import date

import pyarrow as pa

from fmpipe.tables.databases.adbc_writer import AdbcWriter
from fmpipe.tables.databases.connection import Name
from fmpipe.tables.databases.postgresql_writer import storable
from fmpipe.tables.sinks.sink import DAY_COLUMN, OtherShape, Sink, family, with_day


class AdbcSink(Sink):
    """Not every database has comments and temporary tables. So the owner and a staged day get tables beside it."""

    def __init__(self, database: AdbcWriter, table: Name, place: str) -> None:
        self._database, self._table, self.place, self._dialect = database, table, place, database.dialect
        self._sql_table = database.sql_name(table)
        self._view, self._owners, self._staged = (
            (*table[:-1], f"{table[-1]}_{end}") for end in ("latest", "fmpipe_owner", "fmpipe_day")
        )

    def schema(self) -> pa.Schema | None:
        return self._database.find(self._table)

    def owner(self) -> str | None:
        if self._database.find(self._owners) is None:
            return None
        return next(
            (row[0] for row in self._database.rows(f"SELECT * FROM {self._database.sql_name(self._owners)}")), None
        )

    def adopt(self, owner: str) -> None:
        if self.owner() != owner:
            self._database.ingest(self._owners, pa.table({"owner": [owner]}))
        self._update_view()

    def replace_day(self, day: date | None, rows: pa.Table, owner: str) -> None:
        database, table, staged, rows = (
            self._database,
            self._sql_table,
            self._database.sql_name(self._staged),
            with_day(rows, day),
        )
        rows = pa.table(list(map(storable, rows.columns)), rows.column_names)
        database.ingest(self._staged, rows)
        if (theirs := self.schema()) is None:
            database.execute(f"CREATE TABLE {table} AS SELECT * FROM {staged} WHERE 1 = 0")
            self.adopt(owner)
        elif new := self._new_columns(theirs, database.schema(f"SELECT * FROM {staged}")):
            for name in new:
                database.execute(f"ALTER TABLE {table} ADD COLUMN {self._definition(rows.field(name))}")
            self._update_view()
        columns = ", ".join(map(self._dialect.identifier, rows.column_names))
        with database.transaction():
            self.remove(day)
            database.execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {staged}")
        self.erase_removed()

    def remove(self, day: date | None, cells: Mapping[str, str] = {}) -> None:
        self._database.execute(f"DELETE FROM {self._sql_table} WHERE {self._on_day(day, cells)}")

    def erase_removed(self) -> None:
        """Drop the staged day, which a kill may also have left."""
        self._database.execute(f"DROP TABLE IF EXISTS {self._database.sql_name(self._staged)}")

    def _has_days(self, schema: pa.Schema) -> bool:
        return DAY_COLUMN in schema.names  # SQLite has no type for dates

    def _select(
        self, day_condition: str, columns: Sequence[str], cells: str, rest: str = ""
    ) -> list[tuple[object, ...]]:
        return self._database.rows(f"SELECT {cells} FROM {self._sql_table} WHERE {day_condition} {rest}")

    def _row_hash(self, cells: str) -> None:
        return None

    def _definition(self, field: pa.Field) -> str:
        dialect = self._dialect
        types = {"integer": "BIGINT", "float": dialect.double, "text": dialect.text, "bool": "BOOLEAN"}
        if (kind := family(field.type)) not in types:
            raise OtherShape(f"output.publish: {self.place} lacks '{field.name}', of {kind} values. Add it there.")
        return f"{dialect.identifier(field.name)} {types[kind]}"

    def _update_view(self) -> None:
        database, table, view = self._database, self._sql_table, self._database.sql_name(self._view)
        names, shown = database.schema(f"SELECT * FROM {table}").names, database.find(self._view)
        if shown is None or not set(names) <= set(shown.names):
            day, columns = self._dialect.identifier(DAY_COLUMN), ", ".join(map(self._dialect.identifier, names))
            newest = f"{day} = (SELECT max({day}) FROM {table}) OR {self._on_day(None)}"
            database.execute(f"DROP VIEW IF EXISTS {view}")
            database.execute(f"CREATE VIEW {view} AS SELECT {columns} FROM {table} WHERE {newest}")
