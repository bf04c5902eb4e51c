"""Scores in a Delta table, partitioned by day."""

from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.runtime.errors import UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location
from fmpipe.warehouse.connections import delta
from fmpipe.warehouse.sinks.sink import DAY_COLUMN, Sink, on_day, with_day, with_their_reasons


class DeltaSink(Sink):
    keeps_old_rows = "The published Delta table keeps its replaced rows in older versions, until you run VACUUM on it."

    def __init__(self, path: Location) -> None:
        self._path, self._library, self.place = path, delta.library(path), str(path)

    def days(self) -> set[date | None]:
        with delta.explaining_errors(self._path):
            if not (table := self._existing()):
                return set()
            self._refuse_without_days(pa.schema(table.schema().to_arrow()))
            batches = pa.RecordBatchReader.from_stream(table.scan(columns=[DAY_COLUMN]))
            return {day for batch in batches for day in pc.unique(batch[DAY_COLUMN]).to_pylist()}

    def replace_day(self, day: date | None, rows: pa.Table) -> None:
        rows = with_day(rows, day)
        with delta.explaining_errors(self._path):
            if not (table := self._existing()):
                address = delta.address(self._path)
                self._library.DeltaTable.create(schema=rows.schema, partition_by=[DAY_COLUMN], **address)
                table = delta.open_table(self._path)
            self._refuse_other_shape(theirs := pa.schema(table.schema().to_arrow()), rows.schema)
            rows = with_their_reasons(rows, theirs)
            self._library.write_deltalake(table, rows.select(theirs.names), mode="overwrite", predicate=on_day(day))

    def remove_day(self, day: date) -> None:
        with delta.explaining_errors(self._path):
            self._existing().delete(on_day(day))

    def _existing(self) -> Any:
        if files.matching(self._path, "_delta_log/*.json"):
            return delta.open_table(self._path)
        if files.is_file(self._path) or any("_delta_log" not in file.parts for file in files.matching(self._path)):
            raise UserError(f"output.publish: {self._path} holds files, and is no Delta table. Name a new folder.")
        return None
