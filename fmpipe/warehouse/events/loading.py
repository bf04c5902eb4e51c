"""Loading events: from the rows of a source to the revisions of each event."""

from dataclasses import dataclass
from datetime import date, datetime

from fmpipe.job.data_spec import CellFormats
from fmpipe.job.values import fold
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, Warehouse, only_row, run
from fmpipe.warehouse.events.activity import Activity, measure_activity
from fmpipe.warehouse.events.casting import RawColumns
from fmpipe.warehouse.events.log_days import drop_stray_days
from fmpipe.warehouse.events.macros import create_macros
from fmpipe.warehouse.events.needed_rows import NeededRows, create_needed_rows
from fmpipe.warehouse.events.row_checks import check_rows, pending_warnings, refuse_conflicts
from fmpipe.warehouse.events.typed import cast_events, create_typed, event_casts
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.sources.bad_rows import BadRow
from fmpipe.warehouse.sources.file_source import FileSource
from fmpipe.warehouse.sources.missing_columns import check_missing_columns
from fmpipe.warehouse.sources.source import RawRows, Source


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


def check_columns(warehouse: Warehouse, kind: QueryKind) -> None:
    """Refuse missing files and columns of the events. This reads only headers."""
    spec = kind.spec
    with warehouse.connect() as db, FileSource(spec.events, spec.sql).open(db, warehouse.folder, rows=False) as raw:
        cells = RawColumns(db, spec, raw)
        event_casts(cells, kind)
        check_missing_columns(raw, cells.used, spec)


def load_events(
    warehouse: Warehouse,
    kind: QueryKind,
    as_of: date | None = None,
    needed: NeededRows | None = None,
    source: Source | None = None,
) -> EventLog:
    """Create the views `revisions` and `events` from `source`, by default the files that the job names."""
    spec = kind.spec
    if as_of and not kind.has_days:
        raise UserError("--as-of needs events.time, and this table has none.")
    with progress.stage("Reading events"), warehouse.connect() as db:
        with (source or FileSource(spec.events, spec.sql)).open(db, warehouse.folder) as raw:
            formats, warnings = _cast(db, kind, raw)
        warnings += raw.warnings + check_rows(db, spec.events, raw)
        rows_by_day, strays = drop_stray_days(db, kind, raw.place, as_of)
        create_needed_rows(db, kind, needed, as_of)
        create_typed(db, kind)
        run(db, "events/revisions", as_of=as_of, first_revision=spec.first_revision)
        run(db, "events/events")
        refuse_conflicts(db, spec.events, raw.place)
        warnings += strays + pending_warnings(db, spec.events, raw.place) + _bad_row_warnings(raw)
        first = (needed and needed.first) or max(rows_by_day, default=None)
        log = EventLog(  # type: ignore[misc]
            *only_row(run(db, "events/overview")),
            warnings=warnings + kind.input_warnings(db),
            cell_formats=formats,
            rows_by_day=rows_by_day,
            activity=measure_activity(db, kind, first, as_of) if spec.scoring and first else {},
            bad_rows=raw.bad_rows,
            side_features={
                each.name: raw.side_columns[fold(each.name)]
                for each in kind.features
                if fold(each.name) in raw.side_columns
            },
        )
    if not log.events:
        raise UserError(
            " ".join([f"There are no events in {raw.place}{f' as of {as_of}' if as_of else ''}.", *warnings])
        )
    return log


def _cast(db: Connection, kind: QueryKind, raw: RawRows) -> tuple[CellFormats, list[str]]:
    """Create `cast_events`. Return the formats that the cells showed, and warnings."""
    cells = RawColumns(db, kind.spec, raw)
    casts = event_casts(cells, kind)
    added = check_missing_columns(raw, cells.used, kind.spec)
    create_macros(db, kind.spec.events)
    formats = CellFormats(signs=cast_events(db, cells, casts), gained=[column.name for column in added])
    return formats, [column.warning for column in added]


def _bad_row_warnings(raw: RawRows) -> list[str]:
    return [
        f"Rows of {raw.place} that cannot be read are set aside under events.max_bad_rows: {len(raw.bad_rows):,}. "
        f"The first is in {first.place}: {first.cause}."
        for first in raw.bad_rows[:1]
    ]
