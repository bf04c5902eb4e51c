"""Checking rows: from the view `raw` to `possible_rows`, and what was found on the way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

from pydantic import BaseModel

from fmpipe.events.casting import Cast, RawColumns, create_macros
from fmpipe.events.cell_formats import cast_all, formats_agree, known_signs
from fmpipe.events.dates import create_cast_events
from fmpipe.events.labels import BINARY_ADVICE
from fmpipe.events.missing_columns import AddedColumn, check_missing_columns
from fmpipe.events.raw_rows import BadRow, RawRows
from fmpipe.events.schema import Schema
from fmpipe.events.typed import event_casts
from fmpipe.job import Events
from fmpipe.job.data_spec import CellFormats
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, only_row, run

FIRST_YEAR, LAST_YEAR = 1900, 2199

_NULL_WORDS = ("NULL", "null", "NA", "N/A", "NaN", "nan", "None", "<NA>")

Faults = dict[str, tuple[int, str | None]]
"""By the name of a fault: how many rows have it, and an example."""


def check_rows(db: Connection, events: Events, raw: RawRows) -> Faults:
    """Create `possible_rows` from `cast_events`, without the rows that cannot be used. Return their counts.

    Rows with impossible times are refused, unless `events.max_bad_rows` lets them be set aside.
    """
    db.execute("SET VARIABLE years = ?", [[FIRST_YEAR, LAST_YEAR]])
    run(db, "events/row_faults")
    entities = [f"{len(word)}:{word}" for word in _NULL_WORDS]
    found = {fault: (n, one) for fault, n, one in run(db, "events/faulty_rows", null_words=entities).fetchall()}
    years = f"is outside the years {FIRST_YEAR} to {LAST_YEAR}"
    no_time = f"Check {events.key('time_format')}, or if that stands for no time, make it null in {events.key('sql')}."
    impossible = {
        "far time": ("time", f"'{events.time}' {years}", no_time),
        "far known": ("known_at", f"'{events.known_at}' {years}", no_time),
        "early": (
            "known_at",
            f"'{events.known_at}' is before '{events.time}'",
            "An outcome known before its event would leak into its own score. Check that both columns use one time "
            f"zone, or take greatest() of the two in {events.key('sql')}.",
        ),
    }
    for fault, (key, cause, advice) in impossible.items():
        count, example = found.get(fault, (0, ""))
        if count and len(raw.bad_rows) + count > events.max_bad_rows:
            raise UserError(
                f"{events.key(key)}: {cause} in {count:,} of the rows of {raw.place}, such as {example}. {advice} "
                f"To set such rows aside, raise {events.key('max_bad_rows')} from {events.max_bad_rows}."
            )
        rows = db.execute("SELECT named FROM row_faults WHERE fault = ?", [fault]).fetchall() if count else []
        raw.bad_rows.extend(BadRow(f"{raw.place}, {named}", cause) for (named,) in rows)
    return found


def fault_warnings(found: Faults, schema: Schema, raw: RawRows) -> list[str]:
    events, effect = schema.events, ", and neither trained on nor scored" if schema.key_columns else ""
    missing = {"no entity": " or ".join(f"'{name}'" for name in events.entity), "no time": f"'{events.time}'"}
    warnings = [
        f"Rows of {raw.place} with no {names}{f', such as {found[fault][1]},' if found[fault][1] else ''} are set "
        f"aside{effect}: {found[fault][0]:,}."
        for fault, names in missing.items()
        if fault in found
    ]
    if "null word" in found:
        warnings.append(
            f"{found['null word'][0]:,} rows of {raw.place} have {missing['no entity']} written as "
            f"'{found['null word'][1]}', and count as one entity. If that means none, list it in {events.key('null')}."
        )
    return warnings


def refuse_conflicts(db: Connection, events: Events, place: str) -> None:
    count, example = only_row(run(db, "events/conflicts"))
    if count:
        raise UserError(
            f"{events.key('id')}: {count:,} of the values of '{events.id}', such as '{example}', have rows in {place} "
            "that differ but were known at the same time. Use a unique id, or give each revision its own "
            f"{events.key('known_at')}."
        )


def pending_warnings(db: Connection, events: Events, place: str) -> list[str]:
    """Warn about events that are still pending long after others of their time became known."""
    count, oldest = only_row(run(db, "events/long_pending")) if events.known_at else (0, None)
    if not count:
        return []
    return [
        f"{events.key('known_at')}: {count:,} old rows of {place}, from {oldest} on, still have no "
        f"'{events.known_at}'. They stay pending, so they are neither history nor labels. If they are complete, fill "
        f"it in, in the file or in {events.key('sql')}."
    ]


class Findings(BaseModel):
    """What checking some rows has shown. The findings of groups of rows add up to those of all."""

    signs: set[str]
    dates: set[tuple[str, ...]]
    """Where midnights were taken for dates. Groups of rows may disagree."""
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
            dates={dates for group in groups for dates in group.dates},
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
        dates = list(min(self.findings.dates, default=()))
        return CellFormats(signs=signs, gained=[column.name for column in self.added], dates=dates)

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
        return allowed and len(found.dates) < 2 and formats_agree(found.signs, self.schema, self.raw)


def check_header(db: Connection, schema: Schema, raw: RawRows) -> tuple[RawColumns, dict[str, Cast], list[AddedColumn]]:
    """Refuse missing columns, without reading a row."""
    cells = RawColumns(db, schema, raw)
    casts = event_casts(cells)
    return cells, casts, check_missing_columns(raw, cells.used, schema)


def check_source(db: Connection, schema: Schema, raw: RawRows, whole: bool = True) -> CheckedRows:
    """Create `possible_rows`. Unless `raw` has the `whole` source, the caller must see that the total is consistent."""
    cells, casts, added = check_header(db, schema, raw)
    create_macros(db, schema.events)
    signs = cast_all(db, cells, casts, "written_events", schema.events.max_bad_rows, whole)
    dates = {create_cast_events(db, cells)}
    flags = {flag for (flag,) in db.execute("SELECT DISTINCT flag FROM cast_events WHERE flag <= 0").fetchall()}
    if len(flags) > 1:  # 0 and -1 each mean false, so a column that has both has a third value
        advice = BINARY_ADVICE.format(schema.events.key("sql"))
        raise UserError(f"{schema.target.place} has both 0 and -1, or false and -1, in {raw.place}. {advice}")
    faults = check_rows(db, schema.events, raw)
    rows = dict(run(db, "events/rows_by_day").fetchall()) if schema.has_days else {}
    findings = Findings(
        signs=signs, dates=dates, false_flags=flags, faults=faults, bad_rows=raw.bad_rows, rows_by_day=rows
    )
    return CheckedRows(schema, raw, added, findings)
