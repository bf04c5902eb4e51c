"""Checking rows: from the view `raw` to `possible_rows`, and what was found on the way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

from pydantic import BaseModel

from fmpipe.events.casting import Cast, RawColumns, create_macros
from fmpipe.events.cell_formats import cast_all, formats_agree, known_signs
from fmpipe.events.labels import BINARY_ADVICE
from fmpipe.events.missing_columns import AddedColumn, check_missing_columns
from fmpipe.events.raw_rows import BadRow, RawRows
from fmpipe.events.row_checks import Faults, check_rows, fault_warnings
from fmpipe.events.schema import Schema
from fmpipe.events.typed import event_casts
from fmpipe.job.data_spec import CellFormats
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, run


class Findings(BaseModel):
    """What checking some rows has shown. The findings of groups of rows add up to those of all."""

    signs: set[str]
    false_flags: set[float]
    """How a binary label writes false: 0 or -1."""
    faults: Faults
    bad_rows: list[BadRow]
    rows_by_day: dict[date, int]

    @classmethod
    def total(cls, groups: Sequence[Self]) -> Self:
        faults, rows = Faults(), Counter[date]()
        for group in groups:
            rows.update(group.rows_by_day)
            for fault, (count, example) in group.faults.items():
                before, other = faults.get(fault, (0, None))
                faults[fault] = before + count, min(filter(None, (example, other)), default=None)
        return cls(
            signs={sign for group in groups for sign in group.signs},
            false_flags={flag for group in groups for flag in group.false_flags},
            faults=faults,
            bad_rows=[row for group in groups for row in group.bad_rows],
            rows_by_day=dict(sorted(rows.items())),
        )


@dataclass(frozen=True)
class CheckedRows:
    """The outcome of checking all rows of a source."""

    schema: Schema
    raw: RawRows
    added: list[AddedColumn]
    findings: Findings

    @property
    def cell_formats(self) -> CellFormats:
        signs = sorted(known_signs(self.findings.signs, self.schema))
        return CellFormats(signs=signs, gained=[column.name for column in self.added])

    @property
    def warnings(self) -> list[str]:
        bad_rows, added = self.findings.bad_rows, [column.warning for column in self.added]
        set_aside = [
            f"Rows of {self.raw.place} that cannot be read are set aside under "
            f"{self.schema.events.key('max_bad_rows')}: {len(bad_rows):,}. The first is in {first.place}: "
            f"{first.cause}."
            for first in bad_rows[:1]
        ]
        return added + self.raw.warnings + fault_warnings(self.findings.faults, self.schema, self.raw) + set_aside

    @property
    def consistent(self) -> bool:
        """Whether checking the parts separately, as was done, equals checking them together."""
        found = self.findings
        allowed = len(found.bad_rows) <= self.schema.events.max_bad_rows and len(found.false_flags) < 2
        return allowed and formats_agree(found.signs, self.schema, self.raw)


def check_header(db: Connection, schema: Schema, raw: RawRows) -> tuple[RawColumns, dict[str, Cast], list[AddedColumn]]:
    """Refuse missing columns, without reading a row."""
    cells = RawColumns(db, schema, raw)
    casts = event_casts(cells)
    return cells, casts, check_missing_columns(raw, cells.used, schema)


def check_source(db: Connection, schema: Schema, raw: RawRows, whole: bool = True) -> CheckedRows:
    """Create `possible_rows`. Unless `raw` has the `whole` source, the caller must see that the total is consistent."""
    cells, casts, added = check_header(db, schema, raw)
    create_macros(db, schema.events)
    signs = cast_all(db, cells, casts, "cast_events", schema.events.max_bad_rows, whole)
    flags = {flag for (flag,) in db.execute("SELECT DISTINCT flag FROM cast_events WHERE flag <= 0").fetchall()}
    if len(flags) > 1:  # 0 and -1 each mean false, so a column that has both has a third value
        advice = BINARY_ADVICE.format(schema.events.key("sql"))
        raise UserError(f"{schema.target.place} has both 0 and -1, or false and -1, in {raw.place}. {advice}")
    faults = check_rows(db, schema.events, raw)
    rows = dict(run(db, "events/rows_by_day").fetchall()) if schema.has_days else {}
    findings = Findings(signs=signs, false_flags=flags, faults=faults, bad_rows=raw.bad_rows, rows_by_day=rows)
    return CheckedRows(schema, raw, added, findings)
