"""Loading events: from the rows of a source to the revisions of each event."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from fmpipe.job.data_spec import CellFormats
from fmpipe.job.values import fold
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, Warehouse, only_row, run
from fmpipe.warehouse.events.activity import DAYS_COMPARED, Activity, measure_activity
from fmpipe.warehouse.events.checking import CheckedRows, check_header, check_source
from fmpipe.warehouse.events.incremental import cached_rows
from fmpipe.warehouse.events.incremental.eligibility import why_checked_whole
from fmpipe.warehouse.events.incremental.row_cache import RowCache, updated_cache
from fmpipe.warehouse.events.log_days import drop_stray_days
from fmpipe.warehouse.events.needed_rows import NeededRows, create_needed_rows
from fmpipe.warehouse.events.row_checks import pending_warnings, refuse_conflicts
from fmpipe.warehouse.events.typed import create_typed
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.sources.bad_rows import BadRow
from fmpipe.warehouse.sources.job_source import JobSource
from fmpipe.warehouse.sources.source import Source


@dataclass(frozen=True)
class EventLog:
    """The size and span of the loaded events. With `NeededRows`, the counts and the fingerprint cover only those."""

    events: int
    pending: int
    entities: int
    first_day: date
    last_day: date
    last_known_day: date | None
    newest: datetime
    fingerprint: str
    warnings: list[str]
    cell_formats: CellFormats
    """A model that is trained on this log stores them, and later data may not contradict them."""
    rows_by_day: dict[date, int]
    activity: dict[date, Activity]
    """Of the recent days, when scoring."""
    bad_rows: list[BadRow]
    side_features: dict[str, bool]
    """The features that come from `events.tables`, each with whether it is joined by ASOF JOIN."""
    versions: dict[str, str]
    """The Delta version or Iceberg snapshot that was read, by the job key that names the table."""


def check_columns(warehouse: Warehouse, kind: QueryKind) -> str | None:
    """Refuse missing files and columns, from headers alone. Return why `daily` would read all events, if it would."""
    with warehouse.connect() as db, JobSource.of(kind.spec).open(db, warehouse, rows=False) as raw:
        check_header(db, kind, raw)
        return why_checked_whole(db, kind, raw) or raw.why_read_whole


def load_events(
    warehouse: Warehouse,
    kind: QueryKind,
    as_of: date | None = None,
    needed: NeededRows | None = None,
    source: Source | None = None,
) -> EventLog:
    """Create the views `revisions` and `events` from `source`, by default the tables that the job names."""
    spec = kind.spec
    if as_of and not kind.has_days:
        raise UserError("--as-of needs events.time, and this table has none.")
    with progress.stage("Reading events"):
        if cached := updated_cache(warehouse, kind) if needed and needed.first and not source else None:
            warehouse.cache_link.symlink_to(cached.file)
        with warehouse.connect() as db:
            checked = _possible_rows(db, warehouse, kind, cached, source)
            raw, counted = checked.raw, checked.findings.rows_by_day
            visible = {day: rows for day, rows in counted.items() if not as_of or day <= as_of}
            rows_by_day, strays = drop_stray_days(db, visible, raw.place)
            _create_revisions(db, kind, cached, needed, as_of)
            refuse_conflicts(db, spec.events, raw.place)
            warnings = checked.warnings + strays + pending_warnings(db, spec.events, raw.place)
            log = EventLog(  # type: ignore[misc]
                *only_row(run(db, "events/overview")),
                warnings=warnings + kind.input_warnings(db),
                cell_formats=checked.cell_formats,
                rows_by_day=rows_by_day,
                activity=_recent_activity(db, kind, cached, needed, rows_by_day),
                bad_rows=checked.findings.bad_rows,
                side_features={
                    each.name: raw.side_columns[fold(each.name)]
                    for each in kind.features
                    if fold(each.name) in raw.side_columns
                },
                versions=raw.versions,
            )
    if not log.events:
        raise UserError(
            " ".join([f"There are no events in {raw.place}{f' as of {as_of}' if as_of else ''}.", *warnings])
        )
    return log


def _possible_rows(
    db: Connection, warehouse: Warehouse, kind: QueryKind, cached: RowCache | None, source: Source | None
) -> CheckedRows:
    if cached:
        cached_rows.create_possible_rows(db, kind)
        return cached.checked
    with (source or JobSource.of(kind.spec)).open(db, warehouse) as raw:
        return check_source(db, kind, raw)


def _create_revisions(
    db: Connection, kind: QueryKind, cached: RowCache | None, needed: NeededRows | None, as_of: date | None
) -> None:
    if cached and needed:
        cached_rows.create_needed_rows(db, kind, needed, as_of)
    else:
        create_needed_rows(db, kind, needed, as_of)
    create_typed(db, kind, has_content=bool(cached))
    run(db, "events/revisions", as_of=as_of, first_revision=kind.spec.first_revision)
    run(db, "events/events")


def _recent_activity(
    db: Connection, kind: QueryKind, cached: RowCache | None, needed: NeededRows | None, rows: dict[date, int]
) -> dict[date, Activity]:
    """Measure the days that the guards compare the scored ones with."""
    if not (kind.spec.scoring and rows) or (needed and needed.labels_only):
        return {}
    since = ((needed and needed.earliest) or max(rows)) - timedelta(DAYS_COMPARED)
    if not (recent := {day: count for day, count in rows.items() if day >= since}):
        return {}
    return cached_rows.cached_activity(db, kind, cached, recent) if cached else measure_activity(db, kind, recent)
