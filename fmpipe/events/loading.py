"""Loading all tables of a job: the main log, its related tables, and any table of labels."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, timedelta

from fmpipe.events.coverage import Coverage
from fmpipe.events.fetching import fetched_together
from fmpipe.events.log import EventLog, check_log_columns, load_log
from fmpipe.events.needed_rows import NeededRows
from fmpipe.events.raw_rows import Source
from fmpipe.events.related import ChangingAttributes, FixedAttributes, RelatedEvents, RelatedTable
from fmpipe.events.row_checks import refuse_repeated_keys
from fmpipe.queries.completeness import gap_warnings
from fmpipe.queries.task import QueryKind
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Warehouse, only_row, run

MAIN = "events"
"""The name of the main log among the sources."""


def check_columns(warehouse: Warehouse, kind: QueryKind) -> str | None:
    """Refuse missing files and columns, from headers alone. Return why `daily` would read all events, if it would."""
    read_whole = check_log_columns(warehouse, kind)
    for table in kind.other_tables:
        with table.rewording():
            check_log_columns(warehouse.for_table(table.database), table)
    return read_whole


def load_events(
    warehouse: Warehouse,
    kind: QueryKind,
    as_of: date | None = None,
    needed: NeededRows | None = None,
    sources: Mapping[str, Source] = {},
) -> EventLog:
    """Load every table that `kind` reads. `sources` stand in, by name, for those that the job names."""
    if as_of and not kind.has_days:
        raise UserError("--as-of needs events.time, and this table has none.")
    tables = list(filter(None, [kind.label_source])) if needed and needed.labels_only else kind.other_tables
    logs = [log for name, log in [(MAIN, kind), *((table.name, table) for table in tables)] if name not in sources]
    with progress.stage("Reading events"), fetched_together(warehouse, logs):
        log = load_log(warehouse, kind, as_of, needed, sources.get(MAIN))
        if not log.events:
            raise UserError(" ".join([f"There are no events in {log.place}{_until(as_of)}.", *log.warnings]))
        recent = _needed_of_related(warehouse, needed) if tables else None
        for table in tables:
            own_needed = recent if isinstance(table, RelatedEvents) else needed
            log = _with_table(log, table, _load_table(warehouse, table, as_of, own_needed, sources.get(table.name)))
    with warehouse.connect() as db:
        kind.completeness(log.coverage, _coverage_of_labels(kind, log)).create_macros(db, log.coverage)
    return log


def warnings_of_gaps(kind: QueryKind, log: EventLog) -> list[str]:
    """Name the gaps of the tables that labels depend on."""
    horizon, source = kind.aggregate_horizon, kind.label_source
    found = gap_warnings(log.coverage, horizon, "The log", "events")
    if horizon and source:
        found += gap_warnings(_coverage_of_labels(kind, log), horizon, f"The table '{source.name}'", source.section)
    return found


def _coverage_of_labels(kind: QueryKind, log: EventLog) -> Coverage:
    """Scoring does not always read the table that labels come from."""
    return log.related.get(kind.label_source.name, log).coverage if kind.label_source else log.coverage


def _needed_of_related(warehouse: Warehouse, needed: NeededRows | None) -> NeededRows | None:
    """Return `needed` with the time from which related events can be in a span or in a day's fingerprint."""
    if not (needed and needed.first) or needed.labels_only:
        return needed
    with warehouse.connect() as db:
        (cutoff,) = only_row(run(db, "events/earliest_cutoff", first=needed.earliest))
    return replace(needed, known_from=cutoff - timedelta(days=9, seconds=needed.related_seconds))


def _load_table(
    warehouse: Warehouse, table: RelatedTable, as_of: date | None, needed: NeededRows | None, source: Source | None
) -> EventLog:
    own, as_of = warehouse.for_table(table.database), as_of if table.has_days else None
    with table.rewording():
        log = load_log(own, table, as_of, needed, source)
        if isinstance(table, ChangingAttributes | FixedAttributes):
            with own.connect() as db:
                refuse_repeated_keys(db, table.spec.events, log.place)
    empty = [f"{table.section}: there are no rows in {log.place}{_until(as_of)}."] * (not log.events)
    return replace(log, warnings=[*map(table.reworded, log.warnings), *empty])


def _with_table(log: EventLog, table: RelatedTable, own: EventLog) -> EventLog:
    """Add what was found in another table to the main log's record."""
    formats = log.cell_formats.related | {table.name: own.cell_formats}
    return replace(
        log,
        fingerprint=hashlib.sha256(f"{log.fingerprint} {own.fingerprint}".encode()).hexdigest()[:32],
        warnings=log.warnings + own.warnings,
        cell_formats=log.cell_formats.model_copy(update={"related": formats}),
        bad_rows=log.bad_rows + own.bad_rows,
        side_features=log.side_features | {table.named(name): timed for name, timed in own.side_features.items()},
        versions=log.versions | {table.reworded(key): version for key, version in own.versions.items()},
        related=log.related | {table.name: own},
    )


def _until(as_of: date | None) -> str:
    return f" as of {as_of}" if as_of else ""
