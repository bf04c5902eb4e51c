"""Scores in a table of DuckDB or PostgreSQL, with the view `<table>_latest`."""

from collections.abc import Mapping, Sequence
from datetime import date

import pyarrow as pa

from fmpipe.tables.databases.connection import Name, WritableDatabase
from fmpipe.tables.sinks.sink import DAY_COLUMN, Sink, with_day
from fmpipe.tables.warehouse import identifier

_OWNER_LINE = "Written by fmpipe for "
"""The start of the line in the table's comment that records its writer. Other lines are the user's."""


class DatabaseSink(Sink):
    def __init__(self, database: WritableDatabase, table: Name, place: str) -> None:
        self._database, self._table, self.place = database, table, place
        self._view = (*table[:-1], f"{table[-1]}_latest")
        self._sql_table, self._sql_view = database.sql_name(table), database.sql_name(self._view)

    def schema(self) -> pa.Schema | None:
        return self._columns(self._sql_table) if self._database.has_table(self._table) else None

    def owner(self) -> str | None:
        lines = self._database.comment(self._table).splitlines()
        return next((line.removeprefix(_OWNER_LINE) for line in lines if line.startswith(_OWNER_LINE)), None)

    def adopt(self, owner: str) -> None:
        self._database.lock(self._table)
        self._record(owner)
        self._database.make_replicable(self._table)
        self._update_view()
        self._database.commit()

    def replace_day(self, day: date | None, rows: pa.Table, owner: str) -> None:
        database, table, rows = self._database, self._sql_table, with_day(rows, day)
        database.lock(self._table)
        with database.staged(rows) as staged:
            if not database.has_table(self._table):
                database.create_table(self._table, like=staged)
                database.make_replicable(self._table)
                self._record(owner)
            for name in map(identifier, self._new_columns(self._columns(table), self._columns(staged))):
                database.execute(f"ALTER TABLE {table} ADD COLUMN {name} {database.type_of(name, staged)}")
            self._update_view()
            columns = ", ".join(map(identifier, rows.column_names))
            database.execute(f"DELETE FROM {table} WHERE {self._on_day(day)}")
            database.execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {staged}")
        database.commit()

    def remove(self, day: date | None, cells: Mapping[str, str] = {}) -> None:
        self._database.execute(f"DELETE FROM {self._sql_table} WHERE {self._on_day(day, cells)}")
        self._database.commit()

    def erase_removed(self) -> None:
        self._database.erase_removed()

    def _select(
        self, day_condition: str, columns: Sequence[str], cells: str, rest: str = ""
    ) -> list[tuple[object, ...]]:
        return self._database.rows(f"SELECT {cells} FROM {self._sql_table} WHERE {day_condition} {rest}")

    def _row_hash(self, cells: str) -> str:
        return self._database.row_hash(cells)

    def _columns(self, relation: str) -> pa.Schema:
        return self._database.schema(f"SELECT * FROM {relation}")

    def _record(self, owner: str) -> None:
        """A user who may write rows and not alter the table records nothing. The ledger then shows the writer."""
        if (recorded := self.owner()) != owner and (recorded or self._database.may_alter(self._table)):
            kept = [
                line for line in self._database.comment(self._table).splitlines() if not line.startswith(_OWNER_LINE)
            ]
            self._database.set_comment(self._table, "\n".join([*kept, _OWNER_LINE + owner]))

    def _update_view(self) -> None:
        """Make the view show all columns of this table. Those that it has keep their places, as views on it need."""
        database, names = self._database, self._columns(self._sql_table).names
        shown = self._columns(self._sql_view).names if database.has_table(self._view) else []
        if set(names) <= set(shown) and database.view_reads(self._view, self._table):
            return
        cells = [
            quoted if name in names else f"CAST(NULL AS {database.type_of(quoted, self._sql_view)}) AS {quoted}"
            for name, quoted in ((name, identifier(name)) for name in dict.fromkeys([*shown, *names]))
        ]
        own = database.name_in_view(self._table)
        newest = f"{DAY_COLUMN} = (SELECT max({DAY_COLUMN}) FROM {own}) OR {self._on_day(None)}"
        database.execute(
            f"CREATE OR REPLACE VIEW {self._sql_view} AS SELECT {', '.join(cells)} FROM {own} WHERE {newest}"
        )
