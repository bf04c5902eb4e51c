"""Frames of pandas, Polars and Arrow as Arrow tables, and back. Neither library is imported for the other's sake."""

import sys
from typing import Any

import pyarrow as pa

from fmpipe.runtime.errors import UserError

Frame = Any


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
