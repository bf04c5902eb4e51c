"""One table as a log: the revisions of its events, and what was found while they were loaded."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import partial
from typing import NamedTuple

from fmpipe.events.checking import pending_warnings, refuse_conflicts
from fmpipe.events.coverage import Coverage
from fmpipe.events.log_days import ahead_warnings, drop_stray_days, measure_coverage
from fmpipe.events.profile import Profile
from fmpipe.events.raw_rows import BadRow
from fmpipe.events.related import RelatedTable
from fmpipe.events.stored_rows import Reach, StoredRows
from fmpipe.job.data_spec import CellFormats
from fmpipe.job.related import LABELS
from fmpipe.job.values import fold
from fmpipe.tables.warehouse import Connection, only_row, run


class Respelled(NamedTuple):
    """The keys of a column that are also written in another way."""

    table: str
    column: str
    keys: int
    message: str
    may_be_chance: bool


@dataclass(frozen=True)
class EventLog:
    """The size and span of the loaded events. With a `Reach`, the counts and the fingerprint cover only those."""

    events: int
    pending: int
    entities: int
    first_day: date
    last_day: date
    newest: datetime
    fingerprint: str
    place: str
    """How a message names its source."""
    warnings: list[str]
    cell_formats: CellFormats
    """A model that is trained on this log stores them, and later data may not contradict them."""
    coverage: Coverage
    bad_rows: list[BadRow]
    side_columns: dict[str, bool]
    """The features and links that come from `events.tables`, each with whether it is joined by ASOF JOIN."""
    versions: dict[str, str]
    """The Delta version or Iceberg snapshot that was read, by the job key that names the table."""
    records_changes: bool = True
    """False for attributes with one row per key, which show today's values whatever they were before."""
    respelled: list[Respelled] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    """Of this table and those that were loaded with it, if they were asked for."""
    related: dict[str, "EventLog"] = field(default_factory=dict)
    """The other tables that were loaded with this one. One without rows has no days."""

    @property
    def rows_by_day(self) -> Mapping[date, int]:
        return self.coverage.rows

    @property
    def listed_days(self) -> list[date]:
        """The days on which the table of labels has rows."""
        return list(self.related[LABELS].rows_by_day) if LABELS in self.related else []

    def with_table(self, table: RelatedTable, own: "EventLog") -> "EventLog":
        """Add what was found in another table."""
        formats = self.cell_formats.related | {table.name: own.cell_formats}
        return replace(
            self,
            fingerprint=hashlib.sha256(f"{self.fingerprint} {own.fingerprint}".encode()).hexdigest()[:32],
            warnings=self.warnings + own.warnings,
            cell_formats=self.cell_formats.model_copy(update={"related": formats}),
            bad_rows=self.bad_rows + own.bad_rows,
            versions=self.versions | own.versions,
            respelled=self.respelled + own.respelled,
            profiles=self.profiles + own.profiles,
            related=self.related | {table.name: own},
        )


def create_log(db: Connection, rows: StoredRows, as_of: date | None, reach: Reach | None) -> EventLog:
    """Create the views `revisions`, `events` and `query_events` from the rows within `reach`, or else from all."""
    schema, checked, raw = rows.schema, rows.checked, rows.checked.raw
    visible = {day: count for day, count in checked.findings.rows_by_day.items() if not as_of or day <= as_of}
    without_strays = partial(drop_stray_days, rows=visible, place=raw.place, schema=schema)
    rows_by_day, warnings = without_strays(db)
    coverage = measure_coverage(db, schema.events, rows_by_day, as_of)
    if schema.is_log:
        warnings += ahead_warnings(coverage, raw.place)
    if reach and not reach.first and (newest := coverage.last_known_day):  # any of these days may be chosen
        reach = replace(reach, first=min(newest, date.today()) - timedelta(2))
    rows.create_revisions(db, reach if reach and reach.first else None, as_of, without_strays)
    run(db, "events/events")
    refuse_conflicts(db, schema.events, raw.place)
    return EventLog(  # type: ignore[misc]
        *only_row(run(db, "events/overview", last_day=coverage.last_day if schema.is_log else None)),
        place=raw.place,
        warnings=checked.warnings + warnings + pending_warnings(db, schema.events, raw.place),
        cell_formats=checked.cell_formats,
        coverage=coverage,
        bad_rows=checked.findings.bad_rows,
        side_columns={
            each.name: raw.side_columns[fold(each.name)]
            for each in schema.columns
            if fold(each.name) in raw.side_columns
        },
        versions=raw.versions,
    )
