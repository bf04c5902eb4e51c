"""Frames of pandas, Polars and Arrow as tables, and back. Neither library is imported for the other's sake."""

import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import date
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
        pq.write_table(as_table(frame, name), file := place_for_copy(folder))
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
    """Return a frame's columns, with the levels of a pandas index that have names of their own.

    A column that Parquet cannot hold becomes text, which is then read by its role as a CSV file's is.
    """
    library = library_of(frame)
    if library == "pandas" and hasattr(frame, "columns"):
        named = [level for level in frame.index.names if level is not None and level not in frame.columns]
        columns = [
            (str(own), _from_pandas(cells)) for own, cells in (frame.reset_index(named) if named else frame).items()
        ]
    elif library == "polars" and hasattr(frame, "lazy"):
        columns = [
            (cells.name, _from_objects(cells.to_list()) if cells.dtype.is_object() else cells.to_arrow())
            for cells in frame.lazy().collect()
        ]
    elif isinstance(frame, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        table = pa.table(frame)
        columns = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise UserError(f"{name} must be a pandas, Polars or Arrow frame, and not a {type(frame).__name__}.")
    return pa.table([_storable(cells) for _, cells in columns], names=[own for own, _ in columns])


def _from_pandas(cells: Any) -> pa.Array:
    if hasattr(cells, "sparse"):
        cells = cells.sparse.to_dense()
    if cells.dtype != object:
        with suppress(pa.ArrowException):
            return pa.array(cells, from_pandas=True)
    return _from_objects(cells.astype(object).where(cells.notna(), None).tolist())


def _from_objects(cells: list[Any]) -> pa.Array:
    """Arrow would give times with and without a zone, or dates and times, the type of the first one."""
    kinds = {(type(cell), getattr(cell, "tzinfo", None) is None) for cell in cells if cell is not None}
    if len(kinds) < 2 or not any(issubclass(kind, date) for kind, _ in kinds):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(cells, from_pandas=True)
    return _as_text(cells)


def _storable(cells: pa.Array) -> pa.Array:
    try:
        pq.write_table(pa.table([cells[:1]], ["cells"]), pa.MockOutputStream())
    except pa.ArrowException:
        return _as_text(cells.to_pylist())
    return cells


def _as_text(cells: list[Any]) -> pa.Array:
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def as_frame(table: pa.Table, library: str) -> Frame:
    if library == "pyarrow":
        return table
    return sys.modules["polars"].from_arrow(table) if library == "polars" else table.to_pandas(maps_as_pydicts="strict")
