"""Frames of pandas, Polars and Arrow as tables, and back. Neither library is imported for the other's sake."""

import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.job import Events
from fmpipe.runtime.errors import UserError
from fmpipe.tables.files import FileTable
from fmpipe.tables.finding import FoundFiles
from fmpipe.tables.parts import SourceFile, place_for_copy
from fmpipe.tables.warehouse import Connection

Frame = Any


class FrameTable(FileTable):
    """A frame that stands in for a table of the job. It is written to Parquet, and then read as any file is."""

    def __init__(self, frame: Frame, name: str, folder: Path) -> None:
        try:
            pq.write_table(as_table(frame, name), file := place_for_copy(folder))
        except pa.ArrowException as error:
            raise UserError(f"{name}: the frame has a column that cannot be stored ({error}). Drop it.") from None
        super().__init__(f"the frame '{name}'", FoundFiles(file, "parquet", [file], []), folder)

    def headers(self, db: Connection, events: Events) -> list[SourceFile]:
        return self.open(db, events)

    def open(self, db: Connection, events: Events, names: Collection[str] | None = None) -> list[SourceFile]:
        return [replace(part, file=self.place) for part in super().open(db, events, names)]


def library_of(frame: Frame) -> str:
    """Return the library that a frame's class, or one that it extends, comes from."""
    homes = (each.__module__.partition(".")[0] for each in type(frame).__mro__)
    return next((home for home in homes if home in ("pandas", "polars", "pyarrow")), "")


def as_table(frame: Frame, name: str) -> pa.Table:
    """Return a frame's columns, with the levels of a pandas index that have names of their own."""
    library = library_of(frame)
    try:
        if library == "pandas" and hasattr(frame, "columns"):
            named = [level for level in frame.index.names if level is not None and level not in frame.columns]
            return pa.Table.from_pandas(frame.reset_index(named) if named else frame, preserve_index=False)
        if library == "polars" and hasattr(frame, "lazy"):
            return frame.lazy().collect().to_arrow()
        if isinstance(frame, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
            return pa.table(frame)
    except (pa.ArrowException, ValueError) as error:
        causes = "; ".join(map(str, error.args)).rstrip(".")
        raise UserError(
            f"{name}: the frame cannot be read ({causes}). Give each column one name and one type."
        ) from None
    raise UserError(f"{name} must be a pandas, Polars or Arrow frame, and not a {type(frame).__name__}.")


def as_frame(table: pa.Table, library: str) -> Frame:
    if library == "pyarrow":
        return table
    return sys.modules["polars"].from_arrow(table) if library == "polars" else table.to_pandas(maps_as_pydicts="strict")
