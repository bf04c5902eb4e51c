"""The first stage: from the user's rows to the versions of each event."""

from dataclasses import dataclass
from datetime import date, datetime

import pyarrow as pa

from fmpipe.job import Events
from fmpipe.job.data_spec import CellFormats, DataSpec
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, Warehouse, only_row, run
from fmpipe.warehouse.events.casting import RawColumns
from fmpipe.warehouse.events.needed_rows import NeededRows, create_needed_rows
from fmpipe.warehouse.events.typed import cast_events, create_typed, event_casts
from fmpipe.warehouse.queries.candidates import check_candidates
from fmpipe.warehouse.queries.forecasts import parsed_aggregate
from fmpipe.warehouse.sources.missing_columns import check_missing_columns
from fmpipe.warehouse.sources.source import RawRows, as_user_error, open_raw

FIRST_YEAR, LAST_YEAR = 1900, 2199


@dataclass(frozen=True)
class EventLog:
    """What the event log holds. Under a `NeededRows`, the counts and the fingerprint are those of the rows kept."""

    events: int
    pending: int
    entities: int
    first_day: date
    last_day: date
    last_known_day: date | None
    newest: datetime
    fingerprint: str
    warnings: list[str]
    spec: DataSpec
    """The one that it was read by, with the habits that it showed. A model is trained with this one."""


def check_columns(warehouse: Warehouse, spec: DataSpec) -> None:
    """Refuse missing files and columns, from the headers alone."""
    with (
        warehouse.connect() as db,
        open_raw(db, spec.events, spec.sql, warehouse.folder, rows=False) as raw,
    ):
        cells = RawColumns(db, spec, raw)
        event_casts(cells)
        check_missing_columns(raw, cells.used, spec)
        if spec.target.aggregate:
            parsed_aggregate(db, spec.target)
    if spec.candidates:
        with warehouse.connect() as db:
            check_candidates(db, spec, warehouse.folder)


def load_events(
    warehouse: Warehouse, spec: DataSpec, as_of: date | None = None, needed: NeededRows | None = None
) -> EventLog:
    if as_of and not spec.events.time:
        raise UserError("--as-of needs events.time, and this table has none.")
    with warehouse.connect() as db:
        with open_raw(db, spec.events, spec.sql, warehouse.folder) as raw:
            spec, warnings = _cast(db, spec, raw)
        return _load(db, spec, as_of, needed, raw.place, warnings)


def load_frame(warehouse: Warehouse, spec: DataSpec, frame: pa.Table) -> EventLog:
    """Load events that are already as the user's SQL would leave them."""
    raw = RawRows("the events given")
    with warehouse.connect() as db:
        db.register("raw", frame)
        with as_user_error(f"Cannot read {raw.place}"):
            spec, warnings = _cast(db, spec, raw)
        return _load(db, spec, None, None, raw.place, warnings)


def create_macros(db: Connection) -> None:
    run(db, "macros")
    run(db, "events/cell_formats")


def _cast(db: Connection, spec: DataSpec, raw: RawRows) -> tuple[DataSpec, list[str]]:
    """Create `cast_events`. Returns the definition with the data's habits, and warnings."""
    cells = RawColumns(db, spec, raw)
    casts = event_casts(cells)
    added = check_missing_columns(raw, cells.used, spec)
    create_macros(db)
    cell_formats = CellFormats(signs=cast_events(db, cells, casts), gained=[column.name for column in added])
    return spec.model_copy(update={"cell_formats": cell_formats}), [column.warning for column in added]


def _load(
    db: Connection, spec: DataSpec, as_of: date | None, needed: NeededRows | None, place: str, warnings: list[str]
) -> EventLog:
    warnings = warnings + _inspect_rows(db, spec.events, place)
    create_needed_rows(db, spec, needed, as_of)
    create_typed(db, spec)
    run(db, "events/revisions", as_of=as_of)
    run(db, "events/events")
    _refuse_conflicts(db, spec.events, place)
    log = EventLog(*only_row(run(db, "events/overview")), warnings=warnings, spec=spec)  # type: ignore[misc]
    if not log.events:
        raise UserError(" ".join([f"There are no events in {place}{f' as of {as_of}' if as_of else ''}.", *warnings]))
    return log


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
