"""Scores in a Delta table, partitioned by day."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from fmpipe.runtime.errors import UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location
from fmpipe.tables import delta
from fmpipe.tables.databases.duckdb_file import row_hash
from fmpipe.tables.sinks.sink import DAY_COLUMN, Sink, with_day, with_their_reasons

_OWNER_PROPERTY = "fmpipe.owner"


class DeltaSink(Sink):
    keeps_old_rows = "The published Delta table keeps its replaced rows in older versions, until you run VACUUM on it."

    def __init__(self, path: Location, settings: dict[str, Any]) -> None:
        """`settings` are those of the DuckDB in which the table's rows are counted and hashed."""
        self._path, self._settings, self._library, self.place = path, settings, delta.library(path), str(path)

    def schema(self) -> pa.Schema | None:
        return None if self._table is None else pa.schema(self._table.schema().to_arrow())

    def owner(self) -> str | None:
        return self._table.metadata().configuration.get(_OWNER_PROPERTY)

    def adopt(self, owner: str) -> None:
        if self.owner() != owner:
            with delta.explaining_errors(self._path):
                self._table.alter.set_table_properties({_OWNER_PROPERTY: owner}, raise_if_not_exists=False)

    def replace_day(self, day: date | None, rows: pa.Table, owner: str) -> None:
        rows = with_day(rows, day)
        with delta.explaining_errors(self._path):
            if self._table is None:
                self._library.DeltaTable.create(
                    schema=rows.schema,
                    partition_by=[DAY_COLUMN],
                    configuration={_OWNER_PROPERTY: owner},
                    raise_if_key_not_exists=False,
                    **delta.address(self._path),
                )
                self._table = delta.open_table(self._path)
            theirs = pa.schema(self._table.schema().to_arrow())
            new, rows = self._new_columns(theirs, rows.schema), with_their_reasons(rows, theirs)
            for field in (field for field in theirs if field.name not in rows.column_names):
                rows = rows.append_column(field.name, pa.nulls(len(rows), field.type))
            self._library.write_deltalake(
                self._table,
                rows.select([*theirs.names, *new]),
                mode="overwrite",
                predicate=self._on_day(day),
                schema_mode="merge" if new else None,
            )

    def remove(self, day: date | None, cells: Mapping[str, str] = {}) -> None:
        with delta.explaining_errors(self._path):
            self._table.delete(self._on_day(day, cells))

    def _select(
        self, day_condition: str, columns: Sequence[str], cells: str, rest: str = ""
    ) -> list[tuple[object, ...]]:
        with delta.explaining_errors(self._path), duckdb.connect(config=self._settings) as db:
            db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            scanned = self._table.scan(columns=list(columns), predicate=day_condition)
            db.register("scanned", pa.RecordBatchReader.from_stream(scanned))
            return db.execute(f"SELECT {cells} FROM scanned {rest}").fetchall()

    def _row_hash(self, cells: str) -> str:
        return row_hash(f"row({cells})")

    @cached_property
    def _table(self) -> Any:
        with delta.explaining_errors(self._path):
            if files.matching(self._path, "_delta_log/*.json"):
                return delta.open_table(self._path)
        if files.is_file(self._path) or any("_delta_log" not in file.parts for file in files.matching(self._path)):
            raise UserError(f"output.publish: {self._path} holds files, and is no Delta table. Name a new folder.")
        return None
