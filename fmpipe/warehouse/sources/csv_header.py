"""Finding the header and the delimiter of a CSV file as people save it.

DuckDB's own sniffer takes a padded title for the header, and a ragged file for one column.
"""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from fmpipe.job import Events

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
