"""The rows of a source before they are checked: where they come from, and where a bad one lies in the user's files."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import duckdb

from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.runtime.errors import IncompleteFile
from fmpipe.storage.locations import locate
from fmpipe.tables.parts import Columns, Header, SourceFile, select
from fmpipe.tables.text import TextFile
from fmpipe.tables.warehouse import Connection, as_user_error, error_text, identifier


class BadRow(NamedTuple):
    place: str
    cause: str


def places_of(
    db: Connection, parts: list[SourceFile], events: Events, column: str, cells: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield each of `cells` wherever a file has it in `column`, with that file and its line or row."""
    for part in parts:
        if not (name := next((name for name in part.names if fold(name) == fold(column)), None)):
            continue
        numbered = (
            f"SELECT {identifier(name)}::VARCHAR AS cell, row_number() OVER () AS row FROM ({select(db, [part])})"
        )
        found = db.execute(f"FROM ({numbered}) WHERE list_contains(?, cell) ORDER BY row", [cells]).fetchall()
        lines = _lines(part, events, {row for _, row in found}) if found and part.delimiter else {}
        for cell, row in found:
            yield cell, f"{part.file}, line {lines[row]:,}" if row in lines else f"{part.file}, row {row:,}"


def without_ragged_lines(db: Connection, part: SourceFile, most: int) -> tuple[SourceFile, list[BadRow]]:
    """Make a CSV file skip its lines with a wrong number of cells, if they are at most `most` and its only damage."""
    with db.cursor() as own:
        own.execute(f"SELECT count(COLUMNS(*)) FROM {part.call(options=', store_rejects = true')}").fetchall()
        errors = own.execute(
            "SELECT DISTINCT line, error_type::VARCHAR, csv_line FROM reject_errors ORDER BY 1"
        ).fetchall()
    if not 0 < len(errors) <= most or not all(kind.endswith(" COLUMNS") for _, kind, _ in errors):
        return part, []
    cause = f"the line does not have {len(part.reader.columns)} cells"
    skipping = replace(part, reader=replace(part.reader, options=f"{part.reader.options}, ignore_errors = true"))
    return skipping, [
        BadRow(f"{part.file}, line {line:,}", f"{cause}: {text.strip()[:80]!r}") for line, _, text in errors
    ]


def _lines(part: SourceFile, events: Events, rows: set[int]) -> dict[int, int]:
    """Return the line on which each of these rows of a CSV file ends. DuckDB counts only rows."""
    text = (
        line for block in TextFile(locate(part.file), events).blocks() for line in block.removesuffix("\n").split("\n")
    )
    reader = csv.reader(
        (line.replace(part.delimiter, "\x1f") for line in text), delimiter="\x1f", skipinitialspace=True
    )
    width = len(part.reader.columns)
    ends = (
        reader.line_num for cells in reader if reader.line_num > part.header_line and len(cells) == width and any(cells)
    )
    with suppress(csv.Error):
        return {row: line for row, line in zip(range(1, max(rows) + 1), ends, strict=False) if row in rows}
    return {}


@dataclass(frozen=True)
class RawRows:
    """Where the rows of `raw` come from."""

    place: str
    """How a message names them all."""
    parts: list[SourceFile] = field(default_factory=list)
    side_tables: dict[str, list[SourceFile]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    side_columns: dict[str, bool] = field(default_factory=dict)
    """The folded names of the columns that come from side tables, each with whether it is joined as of a time."""
    bad_rows: list[BadRow] = field(default_factory=list)
    """The rows that have been set aside so far, under `events.max_bad_rows`."""
    headers: Sequence[SourceFile | Header] = ()
    """Of all the table's files, also if `parts` has only some."""
    inputs: dict[str, Columns] = field(default_factory=dict)
    """The columns of each table that the user's SQL can read."""
    why_read_whole: str | None = None
    """Why the table's new rows cannot be read without the others."""
    versions: dict[str, str] = field(default_factory=dict)
    """The Delta version or Iceberg snapshot that was read, by the job key that names the table."""


def mentions(sql: str, name: str) -> bool:
    """Whether the name of a column stands in this SQL as a whole word."""
    return bool(fold(name) and re.search(rf"(?<!\w){re.escape(fold(name))}(?!\w)", fold(sql.replace('""', '"'))))


@contextmanager
def naming_files(raw: RawRows, events: Events) -> Iterator[None]:
    """Turn DuckDB's read errors into messages that name the user's file, and not its copy."""
    with as_user_error(f"Cannot read {raw.place}"):
        try:
            yield
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            named = (part for part in chain(raw.parts, *raw.side_tables.values()) if str(part.readable) in str(error))
            if not (part := next(named, None)):
                raise
            raise IncompleteFile(_explain_damage(part, error, events), part.file) from None


@contextmanager
def unchanged(parts: list[SourceFile]) -> Iterator[None]:
    """Refuse a file that grows while it is read in place."""
    sizes = [part.readable.stat().st_size for part in parts]
    yield
    for part, size in zip(parts, sizes, strict=True):
        if part.readable.stat().st_size != size:
            raise IncompleteFile(f"{part.file} changed while it was read. Wait until it is complete.", part.file)


def _explain_damage(part: SourceFile, error: duckdb.Error, events: Events) -> str:
    if not (line := re.search(r"CSV Error on Line: (\d+)\s+Original Line: (.*)", str(error))):
        return f"{part.file} cannot be read: {error_text(error).replace(str(part.readable), str(part.file))}"
    cause = (
        "has a quote that is not closed"
        if "unterminated quote" in str(error)
        else f"does not have {len(part.reader.columns)} cells"
    )
    return (
        f"{part.file} cannot be split into columns: line {int(line[1]):,} ({line[2][:80]!r}) {cause}, as when a file "
        f"is cut off or has a footer. Mend it, state its dialect in {events.key('delimiter')}, skip_rows, quote or "
        f"escape, or allow a few ragged lines with {events.key('max_bad_rows')}."
    )
