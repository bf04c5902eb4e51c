"""What a daily run shares between scoring, shadow scoring and monitoring, and keeps for the next."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, timedelta

from fmpipe.events.fetching import fetched_together
from fmpipe.events.notes import Notes
from fmpipe.events.row_cache import RowCache, updated_cache
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.pipeline.questions import stored_spec
from fmpipe.queries.kinds import kind_of
from fmpipe.queries.task import QueryKind
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import Runner
from fmpipe.storage import cache
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.day_copies import DayCopies
from fmpipe.tables.snapshot import Snapshot, pinned, pinned_snapshot
from fmpipe.tables.warehouse import Warehouse


@contextmanager
def incremental_snapshot(job: Job, workspace: Workspace, full_read: bool) -> Iterator[Snapshot]:
    """Pin a snapshot that uses the job's cache, which `full_read` empties first. A second run does without it."""
    folder, limit = workspace.cache(job.name) / "daily", job.resources.memory_limit
    with workspace.scratch() as scratch, cache.held(folder) as held:
        snapshot = Snapshot(scratch, limit)
        if held:
            if full_read:
                cache.empty(folder)
            snapshot.cache, snapshot.copies = folder, DayCopies(folder, job.schedule.full_read_days, limit)
        with pinned(snapshot):
            yield snapshot


def discard_unused(snapshot: Snapshot) -> None:
    """Remove what was kept for other models, jobs or code. Call this once a run has read for all that it needs."""
    if snapshot.cache and snapshot.copies:
        used = {key for key, rows in snapshot.checked.items() if rows} | snapshot.copies.used
        cache.empty(snapshot.cache, but=used)


def specs_of_a_morning(job: Job, registry: Registry, champion: DataSpec) -> list[DataSpec]:
    """Return the specs of all tables of the champion, and of any challenger that scores in its shadow."""
    specs = [champion]
    with suppress(Damaged, UserError):  # shadow scoring reports it
        if job.promotion.shadow and (version := registry.distinct_challenger()):
            specs.append(stored_spec(registry, version))
    kinds = [kind_of(spec.reading(job)) for spec in specs]
    return [table.spec for kind in kinds for table in (kind, *kind.other_tables)]


def notes_on_days(
    job: Job,
    workspace: Workspace,
    kind: QueryKind,
    use: str,
    as_of: date | None,
    runner: Runner,
    ahead: timedelta = timedelta(0),
) -> Notes | None:
    """Read the new events. Return the notes for `use`, or None if every day must be worked out anew."""
    if not ((snapshot := pinned_snapshot()) and snapshot.cache):
        return None
    with workspace.scratch() as scratch:
        known = len(snapshot.checked)
        rows = runner.step("read-new-events", _read_new, Warehouse.of(job, scratch, kind.spec), kind, not known)
    if rows and len(snapshot.checked) > known:
        runner.log(f"Parts of the events: {rows.parts_read:,} read, {rows.parts - rows.parts_read:,} from the cache.")
    return Notes(rows, use, ahead) if rows and not as_of else None  # with as_of, old rows come into sight


def _read_new(warehouse: Warehouse, kind: QueryKind, is_first: bool) -> RowCache | None:
    """The run's first read also fetches the tables that scoring reads next."""
    with fetched_together(warehouse, [kind, *kind.other_tables] if is_first else []):
        return updated_cache(warehouse, kind)
