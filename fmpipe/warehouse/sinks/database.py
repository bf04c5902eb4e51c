"""Scores in a table of DuckDB or PostgreSQL, with the view `<table>_latest`."""

from datetime import date

import pyarrow as pa

from fmpipe.warehouse.connections.user_database import Name, WritableDatabase
from fmpipe.warehouse.database import identifier
from fmpipe.warehouse.sinks.sink import DAY_COLUMN, Sink, on_day, with_day


class DatabaseSink(Sink):
    def __init__(self, database: WritableDatabase, table: Name, place: str) -> None:
        self._database, self._table, self.place = database, table, place
        self._view = (*table[:-1], f"{table[-1]}_latest")
        self._sql_table, self._sql_view = database.sql_name(table), database.sql_name(self._view)

    def days(self) -> set[date | None]:
        if not self._database.has_table(self._table):
            return set()
        self._refuse_without_days(self._database.schema(f"SELECT * FROM {self._sql_table}"))
        return {day for (day,) in self._database.rows(f"SELECT DISTINCT {DAY_COLUMN} FROM {self._sql_table}")}

    def replace_day(self, day: date | None, rows: pa.Table) -> None:
        database, table, rows = self._database, self._sql_table, with_day(rows, day)
        staged, columns = database.stage(rows, self._table), ", ".join(map(identifier, rows.column_names))
        if not database.has_table(self._table):
            database.create_table(self._table, like=staged)
        self._refuse_other_shape(*(database.schema(f"SELECT * FROM {each}") for each in (table, staged)))
        if not database.has_table(self._view):
            own = database.name_in_view(self._table)
            newest = f"{DAY_COLUMN} = (SELECT max({DAY_COLUMN}) FROM {own}) OR {on_day(None)}"
            database.execute(f"CREATE VIEW {self._sql_view} AS SELECT * FROM {own} WHERE {newest}")
        database.execute(f"DELETE FROM {table} WHERE {on_day(day)}")
        database.execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {staged}")
        database.commit()

    def remove_day(self, day: date) -> None:
        self._database.execute(f"DELETE FROM {self._sql_table} WHERE {on_day(day)}")
        self._database.commit()
