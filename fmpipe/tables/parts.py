"""The parts of a table as files that DuckDB can read, and one SELECT over many of them.

Each file is read by its own types, and its columns are then matched by name.
"""

import glob
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fmpipe.job.inputs import Dialect
from fmpipe.job.values import fold
from fmpipe.storage.locations import Location
from fmpipe.tables.warehouse import Connection, identifier, is_number, literal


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


_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_PERIODS = {"D": "days", "M": "months", "Y-DEC": "years", "h": "hours", "min": "minutes", "s": "seconds"}


def cell_of(column: pa.Field, cell: str, dialect: Dialect) -> str:
    """Return the SQL of a Parquet cell's value. Durations and periods are stored as counts, whose unit Arrow knows."""
    if pa.types.is_duration(column.type) and dialect.durations == "seconds":
        return f"{cell} / {_PER_SECOND[column.type.unit]}"
    # The type is an extension once pandas has registered it, and metadata until then.
    described = (column.metadata or {}).get(b"ARROW:extension:metadata", b"{}")
    if (column.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(described)["freq"]
    else:
        frequency = getattr(column.type, "freq", None)
    if frequency in _PERIODS and dialect.durations == "seconds":
        return f"TIMESTAMP '1970-01-01' + to_{_PERIODS[frequency]}({cell}::INTEGER)"
    return cell


def place_for_copy(scratch: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch), "rows")


def text_columns(names: Iterable[str]) -> str:
    """Return a reader's option that declares these columns as text."""
    return ", columns = {" + ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names) + "}"


_FLOATS = {"FLOAT", "DOUBLE"}
_DECIMAL = re.compile(r"DECIMAL\(\d+,(\d+)\)")


Columns = dict[str, str]
"""Each column's DuckDB type by its name, in order."""


def select(db: Connection, parts: list[SourceFile], others: Sequence[Columns] = ()) -> str:
    """Return a SELECT over all files, in their order. A column is spelled as in the first file that has it.

    With `others`, the result has the columns and types that it would have beside such files.
    """
    names = [name for columns in (*others, *(part.names for part in parts)) for name in columns]
    spelled = {fold(name): name for name in reversed(names)}
    selects = [no_rows({spelled[fold(name)]: kind for name, kind in columns.items()}) for columns in others]
    selects += [_select_alike(list(run), spelled) for _, run in groupby(parts, key=_alike)]
    if selects[1:] and (others or parts[0].reader.types):
        selects = _with_common_types(db, selects)
    return " UNION ALL BY NAME ".join(f"({each})" for each in selects)


def describe(db: Connection, query: str) -> Columns:
    return {row[0]: row[1] for row in db.execute(f"DESCRIBE FROM (\n{query}\n)").fetchall()}


def describe_each(db: Connection, parts: list[SourceFile]) -> list[Columns]:
    """Return the columns of each file. Of files that are alike, only one is asked."""
    runs = (list(run) for _, run in groupby(parts, key=_alike))
    return [columns for run in runs for columns in [describe(db, select(db, run[:1]))] * len(run)]


def no_rows(columns: Columns) -> str:
    cells = (f"NULL::{kind} AS {identifier(name)}" for name, kind in columns.items())
    return f"SELECT {', '.join(cells)} WHERE false"


def renamed(part: SourceFile, new_names: Mapping[str, str]) -> SourceFile:
    """Return the file with its columns renamed, by `events.rename`."""
    folded = {fold(old): new for old, new in new_names.items()}
    columns = tuple((folded.get(fold(name), name), value) for name, value in part.reader.columns)
    partitions = {folded.get(fold(name), name): value for name, value in part.partitions.items()}
    return replace(part, reader=replace(part.reader, columns=columns), partitions=partitions)


def _alike(part: SourceFile) -> object:
    """Return what the files of one call share. A user's file_index hides DuckDB's, which tells them apart."""
    hidden = "file_index" in map(fold, part.names)
    return part.reader, part.partitions if hidden else list(part.partitions)


def _select_alike(parts: list[SourceFile], spelled: dict[str, str]) -> str:
    def partition(name: str) -> str:
        cells = ["NULL" if (value := part.partitions[name]) is None else literal(value) for part in parts]
        return f"[{', '.join(cells)}][file_index::BIGINT + 1]" if len(set(cells)) > 1 else f"{cells[0]}::VARCHAR"

    first, taken, columns = parts[0], {""}, []
    for n, (name, value) in enumerate(
        [*first.reader.columns, *((name, partition(name)) for name in first.partitions)], 1
    ):
        columns.append(f"{value} AS {identifier(f'(column {n})' if fold(name) in taken else spelled[fold(name)])}")
        taken.add(fold(name))
    return f"SELECT {', '.join(columns)} FROM {first.call(*parts[1:])} WHERE {first.reader.where}"


def _with_common_types(db: Connection, selects: list[str]) -> list[str]:
    """Cast each column whose type differs between files, wherever DuckDB's own choice would lose or refuse values."""
    described = [describe(db, each) for each in selects]
    types = defaultdict[str, set[str]](set)
    for name, own in chain.from_iterable(each.items() for each in described):
        types[name] |= {own} - {'"NULL"'}

    def cast(columns: dict[str, str]) -> str:
        return ", ".join(
            f"{_common(identifier(name), own, types[name])} AS {identifier(name)}" for name, own in columns.items()
        )

    return [f"SELECT {cast(columns)} FROM ({each})" for each, columns in zip(selects, described, strict=True)]


def _common(cell: str, own: str, types: set[str]) -> str:
    """Return the SQL that brings a cell of the type `own` to one that holds the values of all `types`."""
    if len(types) < 2 or own not in types:
        return cell
    if all(each.startswith(("TIMESTAMP", "DATE")) for each in types):
        zone = "::TIMESTAMPTZ" * any("ZONE" in each for each in types)
        return cell if "ZONE" in own else f"{cell}::TIMESTAMP{zone}"
    if all(is_number(each) or each == "BOOLEAN" for each in types):
        if types & _FLOATS:
            return f"{cell}::VARCHAR::DOUBLE" if own == "FLOAT" else f"{cell}::DOUBLE"  # so that 2.1 stays 2.1
        scales = [int(found[1]) for each in types if (found := _DECIMAL.fullmatch(each))]
        return f"{cell}::DECIMAL(38, {max(scales)})" if scales else cell
    if all(each.endswith("]") for each in types):
        return f"{cell}::VARCHAR[]"
    if all(each.startswith(("STRUCT", "MAP")) for each in types):
        return cell
    if own.startswith("DECIMAL") and is_number(own):
        return rf"regexp_replace({cell}::VARCHAR, '(\.\d*[1-9])0+$|\.0+$', '\1')"
    return f"to_json({cell})::VARCHAR" if own.endswith("]") else f"{cell}::VARCHAR"
