"""Reading a CSV or TSV file: in place if it is strict CSV, and otherwise from a strict copy.

Only DuckDB's strict reader notices a file that is cut off, but it refuses mixed line ends and lines of spaces.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import duckdb

from fmpipe.job import Events
from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import Location
from fmpipe.tables.parts import Reader, SourceFile, place_for_copy, text_columns
from fmpipe.tables.text import TextFile
from fmpipe.tables.warehouse import Connection, literal

_DELIMITERS = ",;\t|"
_LINES_LOOKED_AT = 100
_ONE_CHARACTER = "\x1f"
"""Stands in for a longer delimiter, which the csv module does not take."""
_NUMBER_OR_TIME = re.compile(r"[-+]?\d[-+\d.,:/ TZ]*")


@dataclass(frozen=True)
class Row:
    cells: list[str]
    last_line: int
    delimiter: str

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_header(top: str, events: Events) -> Row | None:
    """Return the first row that is mostly filled, under the delimiter that gives the most rows of one width."""
    skipped = events.skip_rows or 0
    lines = top.split("\n", skipped + _LINES_LOOKED_AT)[skipped : skipped + _LINES_LOOKED_AT]
    delimiters = [events.delimiter] if events.delimiter else _DELIMITERS
    rows = max((_split(lines, delimiter, skipped) for delimiter in delimiters), key=_usual_width)
    if events.skip_rows is not None or not rows:
        return next(iter(rows), None)
    most, width = max(row.filled for row in rows), _usual_width(rows)[1]
    full = [row for row in rows if 2 * row.filled > most]
    # Above a narrow table, a title with a comma in it is mostly filled too.
    names = (row for row in full[:3] if len(row.cells) == width and not any(map(_NUMBER_OR_TIME.fullmatch, row.cells)))
    return full[0] if len(full[0].cells) >= width else next(names, full[0])


def _split(lines: list[str], delimiter: str, skipped: int) -> list[Row]:
    mark = delimiter if len(delimiter) == 1 else _ONE_CHARACTER
    reader = csv.reader((line.replace(delimiter, mark) + "\n" for line in lines), delimiter=mark, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # a cell too long for it, which is no header
        for cells in reader:
            rows.append(
                Row([cell.replace(mark, delimiter).strip() for cell in cells], skipped + reader.line_num, delimiter)
            )
    return [row for row in rows if row.filled]


def _usual_width(rows: list[Row]) -> tuple[float, int]:
    """Return the share of rows that have the most common width, and that width.

    Rows of one cell do not count: a title has one, and so has every row under a wrong delimiter.
    """
    widths = Counter(len(row.cells) for row in rows if row.cells[1:])
    return max(((count / len(rows), width) for width, count in widths.items()), default=(0, 1))


NULL_MARKS = ("", "\\N", "\\\\N")
"""How pandas and Spark, PostgreSQL and MySQL, and Snowflake write a null."""

_BLANK_LINE = re.compile(r'\n(?:[ \t,;|]|"")++(?=\n|\Z)')
_STAND_INS = ("\ue000", "\ue001")
"""In a copy, these take the place of a delimiter and a line end that were escaped by a backslash."""


class Quoting(NamedTuple):
    quote: str
    escape: str


_STANDARD, _BACKSLASHES, _UNQUOTED, _UNQUOTED_WITH_BACKSLASHES = (
    Quoting('"', '"'),
    Quoting('"', "\\"),
    Quoting("", ""),
    Quoting("", "\\"),
)


@dataclass
class _Scan:
    """What one pass over a file has shown."""

    untidy: bool = False
    quoted: bool = False
    quotings: list[Quoting] = field(default_factory=lambda: [_STANDARD])
    """The ways of quoting that are worth a try, in order."""


def open_csv(db: Connection, file: Location, events: Events, scratch: Path, rows: bool) -> SourceFile:
    """Find the file's dialect. Without `rows`, only its header is read, and it seems to end there."""
    text = TextFile(file, events)
    if not (header := find_header(next(text.blocks()), events)):
        raise UserError(f"{file} has no header line. Give it one, or check {events.key('skip_rows')}.")
    if not rows:
        (empty := place_for_copy(scratch)).touch()
        return _source_file(file, empty, header, events, _STANDARD, "header = false")
    scan = _scan(text, header)
    if events.quote is not None or events.escape is not None:
        quote = '"' if events.quote is None else events.quote
        scan.quotings = [Quoting(quote, quote if events.escape is None else events.escape)]
    opened = (_open(text, header, events, scan, quoting, scratch) for quoting in scan.quotings)
    first = next(opened)
    return next((each for each in chain([first], opened) if _parses(db, each)), first) if scan.quotings[1:] else first


def _scan(text: TextFile, header: Row) -> _Scan:
    scan, padding = _Scan(), _padding(header)
    escaped_quotes = escaped_delimiters = False
    for block in text.blocks():
        scan.quoted = scan.quoted or '"' in block
        scan.untidy = scan.untidy or bool(_BLANK_LINE.search("\n" + block) or (scan.quoted and padding.search(block)))
        if "\\" in block:
            escaped_quotes = escaped_quotes or '\\"' in block
            escaped_delimiters = escaped_delimiters or f"\\{header.delimiter}" in block or "\\\n" in block
    scan.quotings += ([_BACKSLASHES] if escaped_quotes else []) + (
        [_UNQUOTED_WITH_BACKSLASHES] if escaped_delimiters else []
    )
    # Databases dump tabs and pipes without quoting. Between commas, a quote that is not closed is damage.
    scan.quotings += [_UNQUOTED] if scan.quoted and header.delimiter not in ",;" else []
    return scan


def _open(text: TextFile, header: Row, events: Events, scan: _Scan, quoting: Quoting, scratch: Path) -> SourceFile:
    file, escaped = text.file, quoting == _UNQUOTED_WITH_BACKSLASHES
    # A quoted cell may span lines, and would keep its CRs.
    one_line_end = text.line_ends == {"\n"} or (text.line_ends == {"\r\n"} and not scan.quoted)
    strict = one_line_end and header.last_line == 1 and not (scan.untidy or escaped)
    if strict and isinstance(file, Path) and events.encoding in (None, "utf-8", "utf-8-sig"):
        layout = (
            f"header = true, new_line = {min(text.line_ends)!r}, compression = '{'gzip' if text.zipped else 'none'}'"
        )
        return _source_file(file, file, header, events, quoting, layout)
    copy = place_for_copy(scratch)
    with copy.open("w", encoding="utf-8", newline="") as out:
        out.writelines(_strict_blocks(text, header, escaped))
    return _source_file(file, copy, header, events, quoting, "header = false, new_line = '\\n'")


def _strict_blocks(text: TextFile, header: Row, escaped: bool) -> Iterator[str]:
    """Yield a strict copy. The header, the lines above it and blank rows become empty lines, so line numbers stay."""
    padding = _padding(header)
    unescaped = dict(zip((header.delimiter, "\n"), _STAND_INS, strict=True)) | {"\\": "\\", '"': '"'}
    for n, block in enumerate(text.blocks()):
        if not n:
            block = "\n" * header.last_line + "".join(block.split("\n", header.last_line)[header.last_line :])
        if escaped:  # DuckDB's strict reader takes escapes only inside quotes
            block = re.sub(r"(?s)\\(.)", lambda found: unescaped.get(found[1], found[0]), block)
        yield padding.sub(lambda _: header.delimiter + ' "', _BLANK_LINE.sub("\n", "\n" + block)[1:])


def _source_file(
    file: Location, readable: Path, header: Row, events: Events, quoting: Quoting, layout: str
) -> SourceFile:
    def value(cell: str) -> str:
        if quoting == _UNQUOTED_WITH_BACKSLASHES:
            cell = f"translate({cell}, {literal(''.join(_STAND_INS))}, {literal(header.delimiter + chr(10))})"
        trimmed = f"CASE WHEN trim({cell}) NOT IN ({nulls}) THEN trim({cell}) END"
        plain = f"{cell} > '!' AND NOT suffix({cell}, ' ') AND {cell} NOT IN ({nulls})"
        return f"CASE WHEN {plain} THEN {cell} ELSE {trimmed} END"

    # Not the reader's nullstr, which may not hold the escape character.
    cells, nulls = [f"cell_{n}" for n in range(len(header.cells))], ", ".join(map(literal, [*NULL_MARKS, *events.null]))
    options = (
        f", auto_detect = false, {layout}, delim = {literal(header.delimiter)}, quote = {literal(quoting.quote)}, "
        f"escape = {literal(quoting.escape * bool(quoting.quote))}{text_columns(cells)}"
    )
    where = "true" if cells[1:] else "cell_0 IS NOT NULL"  # with one column, DuckDB takes an empty line for a row
    reader = Reader("read_csv", options, tuple(zip(header.cells, map(value, cells), strict=True)), where)
    return SourceFile(file, readable, reader, delimiter=header.delimiter, header_line=header.last_line)


def _parses(db: Connection, file: SourceFile) -> bool:
    try:
        with db.cursor() as own:
            own.execute(f"SELECT count(COLUMNS(*)) FROM {file.call()}")
    except duckdb.InvalidInputException:
        return False
    return True


def _padding(header: Row) -> re.Pattern[str]:
    """Match several spaces before a quote, where DuckDB allows only one."""
    return re.compile(re.escape(header.delimiter) + '  +"')
