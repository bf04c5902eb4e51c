"""CSV and TSV as people save them: finding the header, and making a strict copy of a file that DuckDB would misread.

DuckDB's own sniffer takes a padded title for the header, and a ragged file for one column. Only its strict reader
notices a file that is cut off, but that refuses mixed line ends and lines of spaces.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fmpipe.job import Events
from fmpipe.warehouse.sources.text import TextFile

_DELIMITERS = ",;\t|"
_LINES_LOOKED_AT = 100
_ONE_CHARACTER = "\x1f"
"""Stands in for a longer delimiter, which the csv module does not take."""
_BLANK_LINE = re.compile(r'\n(?:[ \t,;|]|"")++(?=\n|\Z)')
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


def strict_line_end(text: TextFile, header: Row) -> str | None:
    """Return the line end of a file that DuckDB can read as it is, or None if it needs `copy_rows`."""
    if header.last_line > 1 or text.encoding not in (None, "utf-8", "utf-8-sig"):
        return None
    padding, quoted = _padding(header), False
    for block in text.blocks():
        quoted = quoted or '"' in block
        # A quoted cell may span lines, and would keep its CRs.
        allowed = [{"\n"}] if quoted else [{"\n"}, {"\r\n"}]
        if text.line_ends not in allowed or _BLANK_LINE.search("\n" + block) or (quoted and padding.search(block)):
            return None
    return min(text.line_ends)


def copy_rows(blocks: Iterable[str], header: Row, copy: Path) -> None:
    """Write a strict copy. The header, the lines above it and blank rows become empty lines, so line numbers stay."""
    padding = _padding(header)
    with copy.open("w", encoding="utf-8", newline="") as out:
        for n, block in enumerate(blocks):
            if not n:
                block = "\n" * header.last_line + "".join(block.split("\n", header.last_line)[header.last_line :])
            out.write(padding.sub(lambda _: header.delimiter + ' "', _BLANK_LINE.sub("\n", "\n" + block)[1:]))


def _padding(header: Row) -> re.Pattern[str]:
    """Match several spaces before a quote, where DuckDB allows only one."""
    return re.compile(re.escape(header.delimiter) + '  +"')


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
