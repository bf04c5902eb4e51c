"""Loading events: from the rows of a source to the revisions of each event."""

from dataclasses import dataclass
from datetime import date, datetime

from fmpipe.job import Events
from fmpipe.job.data_spec import CellFormats
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, Warehouse, only_row, run
from fmpipe.warehouse.events.casting import RawColumns
from fmpipe.warehouse.events.needed_rows import NeededRows, create_needed_rows
from fmpipe.warehouse.events.typed import cast_events, create_typed, event_casts
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.sources.file_source import FileSource
from fmpipe.warehouse.sources.missing_columns import check_missing_columns
from fmpipe.warehouse.sources.source import RawRows, Source

FIRST_YEAR, LAST_YEAR = 1900, 2199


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
        warnings += _inspect_rows(db, spec.events, raw.place)
        create_needed_rows(db, kind, needed, as_of)
        create_typed(db, kind)
        run(db, "events/revisions", as_of=as_of)
        run(db, "events/events")
        _refuse_conflicts(db, spec.events, raw.place)
        log = EventLog(*only_row(run(db, "events/overview")), warnings=warnings, cell_formats=formats)  # type: ignore[misc]
    if not log.events:
        raise UserError(
            " ".join([f"There are no events in {raw.place}{f' as of {as_of}' if as_of else ''}.", *warnings])
        )
    return log


def create_macros(db: Connection) -> None:
    run(db, "macros")
    run(db, "events/cell_formats")


def _cast(db: Connection, kind: QueryKind, raw: RawRows) -> tuple[CellFormats, list[str]]:
    """Create `cast_events`. Return the formats that the cells showed, and warnings."""
    cells = RawColumns(db, kind.spec, raw)
    casts = event_casts(cells, kind)
    added = check_missing_columns(raw, cells.used, kind.spec)
    create_macros(db)
    formats = CellFormats(signs=cast_events(db, cells, casts), gained=[column.name for column in added])
    return formats, [column.warning for column in added]


def _inspect_rows(db: Connection, events: Events, place: str) -> list[str]:
    """Refuse rows with impossible times, and count those that `revisions` will set aside."""
    no_entity, no_time, early, *far = only_row(
        run(db, "events/faulty_rows", first_year=FIRST_YEAR, last_year=LAST_YEAR)
    )
    for key, (count, example) in zip(("time", "known_at"), far, strict=True):
        if count:
            raise UserError(
                f"events.{key}: '{getattr(events, key)}' is outside the years {FIRST_YEAR} to {LAST_YEAR} in {count:,} "
                f"of the rows of {place}, such as {example}. Check events.time_format, or if that stands for no time, "
                "make it null in events.sql."
            )
    if early[0]:
        raise UserError(
            f"events.known_at: '{events.known_at}' is before '{events.time}' in {early[0]:,} of the rows of {place}, "
            f"such as {early[1]}. An outcome known before its event would leak into its own score. Check that both "
            "columns use one time zone, or take greatest() of the two in events.sql."
        )
    missing = {" or ".join(f"'{name}'" for name in events.entity): no_entity, f"'{events.time}'": no_time}
    return [
        f"Rows of {place} with no {names}{f', such as {example},' if example else ''} are set aside, and neither "
        f"trained on nor scored: {count:,}."
        for names, (count, example) in missing.items()
        if count
    ]


def _refuse_conflicts(db: Connection, events: Events, place: str) -> None:
    count, example = only_row(run(db, "events/conflicts"))
    if count:
        raise UserError(
            f"events.id: {count:,} of the values of '{events.id}', such as '{example}', have rows in {place} that "
            "differ but were known at the same time. Use a unique id, or give each revision its own events.known_at."
        )
