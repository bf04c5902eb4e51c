"""The event store, through which every command reads every table.

A table's rows are checked in one of three ways: together, in shards on workers, or part by part into a morning's
cache. Each gives `StoredRows`, so no later step knows which it was.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Self

from fmpipe.events.checking import check_header, check_source
from fmpipe.events.keys import check_joined_keys, check_own_keys
from fmpipe.events.log import EventLog, create_log
from fmpipe.events.on_workers import ShardedRows
from fmpipe.events.profile import Profile, View
from fmpipe.events.profiling import Profiler
from fmpipe.events.related import RelatedTable
from fmpipe.events.row_cache import CachedRows, RowCache, update_cache
from fmpipe.events.schema import Schema
from fmpipe.events.source import Lookup, Source, why_checked_whole
from fmpipe.events.stored_rows import Reach, StoredRows
from fmpipe.events.table_rules import apply_rules
from fmpipe.job import Job
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.terms import option
from fmpipe.storage import cache
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.day_copies import DayCopies
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, run

_BYTES_PER_THREAD, _BYTES_PER_FEATURE = 400_000_000, 30_000_000


@dataclass(frozen=True)
class Logs:
    """A job's tables in a warehouse. It has the main log's views, and attaches each other table's."""

    warehouse: Warehouse
    schema: Schema
    log: EventLog
    snapshot: Snapshot
    """From which tables that are no logs are read."""


@dataclass
class EventStore:
    snapshot: Snapshot
    cache: Path | None = None
    """Where a morning keeps checked rows for the next."""
    expected: Sequence[Schema] = ()
    """The schemas that the run will read, so that one fetch has the columns of them all."""
    caches: dict[str, RowCache | None] = field(default_factory=dict)
    """Those that this run has brought up to date, by key."""
    _with_checked_keys: list[Schema] = field(default_factory=list)
    _has_begun: bool = False

    @classmethod
    @contextmanager
    def of_morning(
        cls, job: Job, workspace: Workspace, full_read: bool = False, folder: Path | None = None
    ) -> Iterator[Self]:
        """Yield a store that uses the job's cache, which `full_read` empties first. A second run does without it."""
        folder, limit = folder or workspace.cache(job.name) / "daily", job.resources.memory_limit
        with workspace.scratch() as scratch, cache.held(folder) as held:
            if held and full_read:
                cache.empty(folder)
            copies = DayCopies(folder, job.schedule.full_read_days, limit) if held else None
            yield cls(Snapshot(scratch, limit, copies=copies), folder if held else None)

    def reading_with(self, shared: "EventStore") -> Self:
        """Return it with the tables that another store has read. It still checks their rows into its own cache."""
        return replace(self, snapshot=shared.snapshot, expected=shared.expected)

    def begin_attempt(self, expected: Sequence[Schema]) -> None:
        """Expect these schemas too. A retry forgets what was read."""
        if self._has_begun:
            old = self.snapshot
            self.snapshot = Snapshot(old.folder, old.memory_limit, old.given, old.copies)
        self.expected = [*self.expected, *(schema for schema in expected if schema not in self.expected)]
        self.caches, self._with_checked_keys, self._has_begun = {}, [], True

    def check_columns(self, warehouse: Warehouse, schema: Schema) -> str | None:
        """Refuse missing files and columns, from headers alone. Return why `daily` would read all rows, if it would."""
        with warehouse.connect() as db, self._source(schema).open(db, rows=False) as raw:
            check_header(db, schema, raw)
            return why_checked_whole(db, schema, raw) or raw.why_read_whole

    def fetch(self, warehouse: Warehouse, schemas: Sequence[Schema], lookups: Sequence[Lookup] = ()) -> None:
        """Fetch those of the tables that lie in databases, so that those of one database are of one moment."""
        sources = [source for source in map(self._source, schemas) if source.is_fetched]
        lookups = [lookup for lookup in lookups if self.snapshot.is_fetched(lookup.key, lookup.named)]
        if sources or lookups:
            with warehouse.connect() as db, self.snapshot.together():
                for source in sources:
                    source.tables(db)
                for lookup in lookups:
                    lookup.take(db, self.snapshot)

    def cached(self, warehouse: Warehouse, schema: Schema) -> RowCache | None:
        """Return the table's cache, brought up to date, or None if the run or the table has none."""
        if not self.cache:
            return None
        if (key := cache.key_of(type(schema).__name__, asdict(schema))) not in self.caches:
            self.caches[key] = update_cache(warehouse, self._source(schema), schema, self.cache / f"{key}.duckdb")
        return self.caches[key]

    def discard_unused(self) -> None:
        """Remove what was kept for other models, jobs or code. Call this once a run has read all that it needs."""
        if self.cache and self.snapshot.copies:
            cache.empty(self.cache, but={key for key, rows in self.caches.items() if rows} | self.snapshot.copies.used)

    def load(
        self,
        warehouse: Warehouse,
        schema: Schema,
        tables: Sequence[RelatedTable] = (),
        as_of: date | None = None,
        reach: Reach | None = None,
        views: Sequence[View] = (),
    ) -> Logs:
        """Load the main log and the other `tables` as they were known before `as_of`.

        With `views` it takes those profiles of the main log, and each other table's own.
        """
        if as_of and not schema.has_days:
            raise UserError(f"{option('as_of')} needs events.time, and this table has none.")
        # Checking the keys scans the whole log. Labels that are measured after scoring need that only for a join.
        is_checked = any((own.events, own.sql) == (schema.events, schema.sql) for own in self._with_checked_keys)
        skips_keys = bool(is_checked and reach and reach.labels_only and not tables)
        warehouse, log = self._load(warehouse, schema, as_of, reach, views, skips_keys)
        self._with_checked_keys.append(schema)
        if not log.events:
            raise UserError(" ".join([f"There are no events in {log.place}{_until(as_of)}.", *log.warnings]))
        recent = _reach_of_related(warehouse, reach) if tables else None
        for table in tables:
            own_reach = recent if table.is_log else reach and replace(reach, whole_log=True)
            own = self._load_other(warehouse, table, as_of, own_reach, table.views if views else ())
            log = log.with_table(table, own)
        if tables:
            with warehouse.connect() as db:
                log = check_joined_keys(db, schema, tables, log)
        return Logs(warehouse, schema, log, self.snapshot)

    def profile(self, warehouse: Warehouse, lookup: Lookup, numeric: Collection[str]) -> list[Profile]:
        """Return a lookup's profile. One that cannot be read has none, and is refused when it is needed."""
        with suppress(UserError), warehouse.connect() as db, lookup.open(db, self.snapshot):
            return [Profiler.of_raw(db, lookup.key.partition(".")[0], lookup.wanted, numeric).whole(db)]
        return []

    def _source(self, schema: Schema) -> Source:
        return Source.of(self.snapshot, schema, self.expected)

    def _load(
        self,
        warehouse: Warehouse,
        schema: Schema,
        as_of: date | None,
        reach: Reach | None,
        views: Sequence[View],
        skips_keys: bool = False,
    ) -> tuple[Warehouse, EventLog]:
        if cached := self.cached(warehouse, schema):
            warehouse = replace(warehouse, cache=cached.file)
            if reach and not (reach.active_within or reach.labels_only or warehouse.bytes_per_thread):
                # A day needs few rows, and scans of the cache would fill any memory with blocks that are read once.
                warehouse = replace(
                    warehouse, bytes_per_thread=_BYTES_PER_THREAD + _BYTES_PER_FEATURE * len(schema.columns)
                )
        with warehouse.connect() as db:
            rows = CachedRows.open(db, schema, cached) if cached else self._check(db, warehouse, schema)
            log, earliest = create_log(db, rows, as_of, reach), reach.earliest if reach else None
            log = apply_rules(schema, db, log if skips_keys else check_own_keys(db, schema, log))
            profilers = (Profiler.of(schema, view, warehouse.forgotten) for view in views)
            profiles = [rows.profile(db, profiler, log.coverage, earliest) for profiler in profilers]
            return warehouse, replace(log, profiles=profiles)

    def _check(self, db: Connection, warehouse: Warehouse, schema: Schema) -> StoredRows:
        source = self._source(schema)
        if warehouse.workers and (in_shards := ShardedRows.check(db, warehouse, source, schema)):
            return in_shards
        with source.open(db) as raw:
            return StoredRows(schema, check_source(db, schema, raw))

    def _load_other(
        self, warehouse: Warehouse, table: RelatedTable, as_of: date | None, reach: Reach | None, views: Sequence[View]
    ) -> EventLog:
        as_of = as_of if table.has_days else None
        log = self._load(warehouse.for_table(table.database), table, as_of, reach, views)[1]
        if log.events:
            return log
        return replace(
            log, warnings=[*log.warnings, f"{table.section}: there are no rows in {log.place}{_until(as_of)}."]
        )


def _reach_of_related(warehouse: Warehouse, reach: Reach | None) -> Reach | None:
    """Return `reach` with the time from which related events can be in a window or in a day's fingerprint."""
    if not (reach and reach.first) or reach.labels_only:
        return reach and replace(reach, whole_log=True)
    with warehouse.connect() as db:
        (cutoff,) = only_row(run(db, "events/earliest_cutoff", first=reach.earliest))
    known_from = cutoff - timedelta(days=9, seconds=reach.related_seconds)
    return Reach(first=reach.first, compared_from=reach.compared_from, known_from=known_from)


def _until(as_of: date | None) -> str:
    return f" as of {as_of}" if as_of else ""
