"""Casting `raw` in one pass, and refusing the cells that cannot be read or could be read in two ways.

A cell's sign is the format that it proves, such as 'comma' for 12,5. `sql/events/cell_formats.sql` defines the signs.
"""

from dataclasses import dataclass

from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, identifier
from fmpipe.warehouse.events.casting import Cast, RawColumns

_MARKS, _ORDERS = {"point", "comma"}, {"day", "month"}
_NUMBER_DOUBT = "may hold a decimal mark or a thousands mark", "Set events.decimal to '.' or ','."
_DOUBTS = {
    "?point": _NUMBER_DOUBT,
    "?comma": _NUMBER_DOUBT,
    "?order": (
        "may have the day or the month first",
        "Say which in events.time_format, such as '%d/%m/%Y %H:%M' or '%m/%d/%Y'.",
    ),
    "?epoch": ("may hold epoch seconds or dates", "Say which in events.time_format: 'epoch_s', or such as '%Y%m%d%H'."),
}


@dataclass(frozen=True)
class _Finding:
    """The cells of one cast that have one sign."""

    cast: Cast
    sign: str
    count: int
    example: str


def cast_all(db: Connection, cells: RawColumns, casts: dict[str, Cast], view: str) -> list[str]:
    """Create the temporary `view` with the casts as columns. Return the signs that the cells showed."""
    learned = set(cells.spec.cell_formats.signs if cells.spec.cell_formats else [])
    findings = _cast(db, casts, day_first="day" in learned)
    found = {finding.sign for finding in findings}
    # A number's value never depends on its neighbours, so today's files may use another mark than training's did.
    signs = (found | learned) - _MARKS - _DOUBTS.keys() | (found & _MARKS or learned & _MARKS)
    doubts = _doubts(signs, semicolons=any(part.delimiter == ";" for part in cells.raw.parts))
    faults = [finding for finding in findings if finding.sign == "unread"]
    for finding in faults or [finding for finding in findings if finding.sign in doubts]:
        raise UserError(_explain(db, cells, finding))
    if "?order" in found and "day" in signs - learned:
        _cast(db, casts, day_first=True)
    db.execute(f"CREATE TEMP VIEW {view} AS SELECT COLUMNS('^typed_(.*)') AS '\\1' FROM cast_cells")
    return sorted(signs)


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
    return [_Finding(cast, sign, count, note.partition(":")[2]) for sign, count, note in db.execute(signs).fetchall()]


def _doubts(signs: set[str], semicolons: bool) -> set[str]:
    """Return the ambiguities that the signs do not settle.

    With no sign, 1.234 has a decimal point, unless semicolons suggest decimal commas.
    """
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
    fault, advice = _DOUBTS.get(finding.sign, (cast.fault, cast.advice))
    return (
        f"{cast.key}: the column '{cast.column}' {fault} in {finding.count:,} of its rows, such as "
        f"{finding.example[:80]!r} in {cells.raw.place_of(db, cast.column, finding.example)}. {advice}"
    )
