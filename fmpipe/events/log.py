"""Loading one table as a log: from the rows of a source to the revisions of each event."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import partial

from fmpipe.events import cached_rows
from fmpipe.events.activity import DAYS_COMPARED, Activity, measure_activity
from fmpipe.events.checking import CheckedRows, check_header, check_source
from fmpipe.events.coverage import Coverage
from fmpipe.events.eligibility import why_checked_whole
from fmpipe.events.log_days import ahead_warnings, drop_stray_days, measure_coverage
from fmpipe.events.needed_rows import NeededRows, create_needed_rows
from fmpipe.events.on_workers import check_on_workers, order_on_workers
from fmpipe.events.raw_rows import BadRow, Source
from fmpipe.events.related import RelatedTable
from fmpipe.events.row_cache import RowCache, updated_cache
from fmpipe.events.row_checks import pending_warnings, refuse_conflicts
from fmpipe.events.schema import LogKind
from fmpipe.events.source import JobSource
from fmpipe.events.typed import create_revisions
from fmpipe.job.data_spec import CellFormats
from fmpipe.job.related import LABELS
from fmpipe.job.values import fold
from fmpipe.tables import shards
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, run


@dataclass(frozen=True)
class EventLog:
    """The size and span of the loaded events. With `NeededRows`, the counts and the fingerprint cover only those."""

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
    activity: dict[date, Activity]
    """Of the recent days, when scoring."""
    bad_rows: list[BadRow]
    side_features: dict[str, bool]
    """The features that come from `events.tables`, each with whether it is joined by ASOF JOIN."""
    versions: dict[str, str]
    """The Delta version or Iceberg snapshot that was read, by the job key that names the table."""
    rows_known_by_day: dict[date, int] = field(default_factory=dict)
    """Of a related table with times, when scoring."""
    related: dict[str, "EventLog"] = field(default_factory=dict)
    """The other tables that were loaded with this one. One without rows has no days."""

    @property
    def rows_by_day(self) -> Mapping[date, int]:
        return self.coverage.rows

    @property
    def listed_days(self) -> list[date]:
        """The days on which the table of labels has rows."""
        return list(self.related[LABELS].rows_by_day) if LABELS in self.related else []


def check_log_columns(warehouse: Warehouse, kind: LogKind) -> str | None:
    """Refuse missing files and columns, from headers alone. Return why `daily` would read all events, if it would."""
    with warehouse.connect() as db, JobSource.of(kind.spec).open(db, warehouse, rows=False) as raw:
        check_header(db, kind, raw)
        return why_checked_whole(db, kind, raw) or raw.why_read_whole


def load_log(
    warehouse: Warehouse, kind: LogKind, as_of: date | None, needed: NeededRows | None, source: Source | None
) -> EventLog:
    """Create the views `revisions` and `events` from `source`, by default the table that the spec names."""
    spec = kind.spec
    if cached := updated_cache(warehouse, kind) if needed and needed.first and not source else None:
        warehouse.cache_link.symlink_to(cached.file)
    with warehouse.connect() as db:
        in_shards = check_on_workers(db, warehouse, kind) if warehouse.workers and not (cached or source) else None
        checked = in_shards or _possible_rows(db, warehouse, kind, cached, source)
        raw, counted = checked.raw, checked.findings.rows_by_day
        visible = {day: rows for day, rows in counted.items() if not as_of or day <= as_of}
        without_strays = partial(
            drop_stray_days, rows=visible, place=raw.place, events=spec.events, drop=kind.drops_stray_days
        )
        rows_by_day, strays = without_strays(db)
        coverage = measure_coverage(db, spec.events, rows_by_day, as_of)
        if kind.drops_stray_days:
            strays += ahead_warnings(coverage, raw.place)
        needed = needed and needed.reaching(coverage.last_known_day)
        if in_shards and not needed:
            order_on_workers(db, warehouse, kind, as_of, without_strays)
        else:
            _create_revisions(db, kind, cached, needed, as_of, sum(rows_by_day.values()))
        run(db, "events/events")
        refuse_conflicts(db, spec.events, raw.place)
        counts_known = spec.scoring and kind.has_days and isinstance(kind, RelatedTable)
        return EventLog(  # type: ignore[misc]
            *only_row(run(db, "events/overview", last_day=coverage.last_day if kind.drops_stray_days else None)),
            place=raw.place,
            warnings=checked.warnings + strays + pending_warnings(db, spec.events, raw.place),
            cell_formats=checked.cell_formats,
            coverage=coverage,
            activity=_recent_activity(db, kind, cached, needed, rows_by_day),
            bad_rows=checked.findings.bad_rows,
            side_features={
                each.name: raw.side_columns[fold(each.name)]
                for each in kind.features
                if fold(each.name) in raw.side_columns
            },
            versions=raw.versions,
            rows_known_by_day=dict(run(db, "events/rows_known_by_day", as_of=as_of).fetchall()) if counts_known else {},
        )


def _possible_rows(
    db: Connection, warehouse: Warehouse, kind: LogKind, cached: RowCache | None, source: Source | None
) -> CheckedRows:
    if cached:
        cached_rows.create_possible_rows(db, kind)
        return cached.checked
    with (source or JobSource.of(kind.spec)).open(db, warehouse) as raw:
        return check_source(db, kind, raw)


def _create_revisions(
    db: Connection, kind: LogKind, cached: RowCache | None, needed: NeededRows | None, as_of: date | None, rows: int
) -> None:
    if needed and needed.known_from:
        run(db, "events/recent_and_latest_rows", known_from=needed.known_from)
    elif cached and needed:
        cached_rows.create_needed_rows(db, kind, needed, as_of)
    else:
        create_needed_rows(db, kind, needed, as_of)
    by_entity = bool(kind.spec.events.entity) and not needed and rows > shards.SORTED_ROWS
    create_revisions(db, kind, as_of, has_content=bool(cached), by_entity=by_entity)


def _recent_activity(
    db: Connection, kind: LogKind, cached: RowCache | None, needed: NeededRows | None, rows: dict[date, int]
) -> dict[date, Activity]:
    """Measure the days that the guards compare the scored ones with."""
    if not (kind.spec.scoring and kind.is_guarded and rows) or (needed and needed.labels_only):
        return {}
    since = ((needed and needed.earliest) or max(rows)) - timedelta(DAYS_COMPARED)
    if not (recent := {day: count for day, count in rows.items() if day >= since}):
        return {}
    return cached_rows.cached_activity(db, kind, cached, recent) if cached else measure_activity(db, kind, recent)
