"""One of the user's files, ready for DuckDB to read."""

import glob
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fmpipe.storage.locations import Location
from fmpipe.warehouse.database import literal


@dataclass(frozen=True)
class Reader:
    """How DuckDB reads a file. Files with equal readers are read in one call."""

    function: str
    options: str
    columns: tuple[tuple[str, str], ...]
    """Each column's name, and the SQL for its value."""
    where: str = "true"
    types: str = ""
    """The file's own types, if it has any. Only files with the same ones share a call."""


@dataclass(frozen=True)
class SourceFile:
    file: Location | str
    """The file, or how a message names a part of a table."""
    readable: Path
    """The file itself, or a copy in the form that DuckDB reads."""
    reader: Reader
    partitions: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that only the names of its folders give."""
    delimiter: str = ""
    """Empty unless it is a CSV file."""
    header_line: int = 0

    @property
    def names(self) -> list[str]:
        return [*(name for name, _ in self.reader.columns), *self.partitions]

    def call(self, *others: "SourceFile", options: str = "") -> str:
        """Return the SQL that calls the reader on this file and `others`."""
        paths = ", ".join(literal(glob.escape(str(each.readable))) for each in (self, *others))
        return f"{self.reader.function}([{paths}], hive_partitioning = false{self.reader.options}{options})"


class Header(NamedTuple):
    """What is remembered of a file that is not opened again."""

    file: str
    names: list[str]
    columns: dict[str, str]
    delimiter: str


def place_for_copy(scratch: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch), "rows")


def text_columns(names: Iterable[str]) -> str:
    """Return a reader's option that declares these columns as text."""
    return ", columns = {" + ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names) + "}"
