"""Casting `raw` in one pass, and refusing the cells that cannot be read or could be read in two ways.

A cell's sign is the format that it proves, such as 'comma' for 12,5. `sql/events/cell_formats.sql` defines the signs.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fmpipe.events.casting import Cast, RawColumns
from fmpipe.events.raw_rows import BadRow, RawRows, places_of
from fmpipe.events.schema import Schema
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, identifier, only_row

_MARKS, _ORDERS = {"point", "comma"}, {"day", "month"}
_NUMBER_DOUBT = "may hold a decimal mark or a thousands mark", "decimal", "Set {} to '.' or ','."
_DOUBTS = {
    "?point": _NUMBER_DOUBT,
    "?comma": _NUMBER_DOUBT,
    "?order": (
        "may have the day or the month first",
        "time_format",
        "Say which in {}, such as '%d/%m/%Y %H:%M' or '%m/%d/%Y'.",
    ),
    "?epoch": ("may hold epoch seconds or dates", "time_format", "Say which in {}: 'epoch_s', or such as '%Y%m%d%H'."),
}
"""By sign: what is unclear, the key that settles it, and the advice that names that key."""


@dataclass(frozen=True)
class _Finding:
    """The cells of one cast that have one sign."""

    cast: Cast
    notes: str
    """The column of `cast_cells` that holds each cell's sign."""
    sign: str
    count: int
    example: str


def cast_all(
    db: Connection,
    cells: RawColumns,
    casts: dict[str, Cast],
    view: str,
    most_bad_rows: int | None = None,
    whole: bool = True,
) -> set[str]:
    """Create the temporary `view` with the casts as columns. Return the signs that the cells showed.

    Rows with a cell that cannot be read are set aside into `cells.raw.bad_rows`, until that has `most_bad_rows`.
    Unless the rows are the `whole` table, others may settle ambiguous cells: ask `formats_agree` once all are cast.
    """
    findings = _cast(db, casts, day_first="day" in _learned(cells.schema))
    found = {finding.sign for finding in findings}
    faults = [finding for finding in findings if finding.sign == "unread"]
    unread = " OR ".join(f"coalesce(prefix({finding.notes}, 'unread:'), false)" for finding in faults) or "false"
    (count,) = only_row(db.execute(f"SELECT count(*) FROM cast_cells WHERE {unread}"))
    if count and len(cells.raw.bad_rows) + count > (most_bad_rows or 0):
        message = _explain(db, cells, faults[0])
        if most_bad_rows is not None:
            message += f" To set such rows aside, raise {cells.events.key('max_bad_rows')} from {most_bad_rows}."
        raise UserError(message)
    for finding in (
        finding for finding in findings if whole and finding.sign in _doubts(found, cells.schema, cells.raw)
    ):
        raise UserError(_explain(db, cells, finding))
    if count:
        cells.raw.bad_rows.extend(_bad_rows(db, cells, faults, unread))
    if whole and _day_first_is_new(found, cells.schema):
        _cast(db, casts, day_first=True)
    db.execute(
        f"CREATE TEMP VIEW {view} AS SELECT COLUMNS('^typed_(.*)') AS '\\1' FROM cast_cells WHERE NOT ({unread})"
    )
    return found


def known_signs(found: set[str], schema: Schema) -> set[str]:
    """Return what these cells and the model's training data prove about the formats."""
    learned = _learned(schema)
    # A number's value never depends on its neighbours, so today's files may use another mark than training's did.
    return (found | learned) - _MARKS - _DOUBTS.keys() | (found & _MARKS or learned & _MARKS)


def formats_agree(found: set[str], schema: Schema, raw: RawRows) -> bool:
    """Whether parsing the parts separately, which showed these signs, equals parsing them together."""
    return not (found & _doubts(found, schema, raw) or _day_first_is_new(found, schema))


def _learned(schema: Schema) -> set[str]:
    return set(schema.cell_formats.signs if schema.cell_formats else [])


def _day_first_is_new(found: set[str], schema: Schema) -> bool:
    return "?order" in found and "day" in found - _learned(schema)


def _cast(db: Connection, casts: dict[str, Cast], day_first: bool) -> list[_Finding]:
    values = {f"typed_{name}": cast for name, cast in casts.items()}
    values |= {f"{name}_{n}": part for name, cast in casts.items() for n, part in enumerate(cast.parts) if part.fault}
    checked = {name: cast for name, cast in values.items() if cast.fault}
    inner = [f"{cast.sql} AS {name}" for name, cast in values.items()]
    outer = [f"typed_{name}" for name in casts]
    for name, cast in checked.items():
        cell = identifier(cast.column)
        inner += [f"{cell} AS cell_{name}", f"{f'{cast.sign}({cell})' if cast.sign else 'NULL'} AS sign_{name}"]
        outer.append(f"note(cell_{name}, {name}, sign_{name}::VARCHAR) AS note_{name}")
    db.execute("SET VARIABLE day_first = ?", [day_first])
    rows = f"SELECT {', '.join(outer)} FROM (SELECT {', '.join(inner)} FROM raw)"
    db.execute(f"CREATE OR REPLACE TEMP TABLE cast_cells AS {rows}")
    return [finding for name, cast in checked.items() for finding in _findings(db, f"note_{name}", cast)]


def _findings(db: Connection, notes: str, cast: Cast) -> list[_Finding]:
    signs = f"""SELECT split_part({notes}, ':', 1), count(*), min({notes}) FROM cast_cells
                WHERE {notes} IS NOT NULL GROUP BY 1 ORDER BY 1"""
    return [
        _Finding(cast, notes, sign, count, note.partition(":")[2]) for sign, count, note in db.execute(signs).fetchall()
    ]


def _doubts(found: set[str], schema: Schema, raw: RawRows) -> set[str]:
    """Return the ambiguities that the signs do not settle.

    With no sign, 1.234 has a decimal point, unless semicolons suggest decimal commas.
    """
    signs, semicolons = known_signs(found, schema), any(header.delimiter == ";" for header in raw.headers)
    marks = signs & _MARKS or (set() if semicolons else {"point"})
    settled = {
        "?point": marks == {"point"},
        "?comma": marks == {"comma"},
        "?order": len(signs & _ORDERS) == 1,
        "?epoch": "epoch" in signs,
    }
    return {doubt for doubt in settled if not settled[doubt]}


def _explain(db: Connection, cells: RawColumns, finding: _Finding) -> str:
    cast = finding.cast
    fault, advice = cast.fault, cast.advice
    if finding.sign in _DOUBTS:
        fault, key, advice = _DOUBTS[finding.sign]
        advice = advice.format(cells.events.key(key))
    places = places_of(db, cells.raw.parts, cells.events, cast.column, [finding.example])
    return (
        f"{cast.key}: the column '{cast.column}' {fault} in {finding.count:,} of its rows, such as "
        f"{finding.example[:80]!r} in {next((place for _, place in places), cells.raw.place)}. {advice}"
    )


def _bad_rows(db: Connection, cells: RawColumns, faults: list[_Finding], unread: str) -> Iterator[BadRow]:
    """Yield each row that has an unreadable cell, with the first such cell as its cause."""
    notes = db.execute(f"SELECT {', '.join(each.notes for each in faults)} FROM cast_cells WHERE {unread}").fetchall()
    firsts = [next((n, note[7:]) for n, note in enumerate(row) if (note or "").startswith("unread:")) for row in notes]
    for n, finding in enumerate(faults):
        cast, bad, places = finding.cast, [cell for first, cell in firsts if first == n], defaultdict(list)
        for cell, place in places_of(db, cells.raw.parts, cells.events, cast.column, bad) if bad else ():
            places[cell].append(place)
        for cell in bad:
            yield BadRow(
                places[cell].pop(0) if places[cell] else cells.raw.place, f"'{cast.column}' {cast.fault}: {cell[:80]!r}"
            )
