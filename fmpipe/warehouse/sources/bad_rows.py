"""Finding where in the user's files the rows are that cannot be read."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.storage.locations import locate
from fmpipe.warehouse.database import Connection, identifier
from fmpipe.warehouse.sources.source_file import SourceFile
from fmpipe.warehouse.sources.text import TextFile
from fmpipe.warehouse.sources.union import select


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
        line
        for block in TextFile(locate(part.file), events.encoding).blocks()
        for line in block.removesuffix("\n").split("\n")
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
