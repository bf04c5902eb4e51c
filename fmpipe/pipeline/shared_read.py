"""One read of the tables for the mornings of several jobs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fmpipe.events.schema import Schema
from fmpipe.events.store import EventStore
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.pipeline.questions import stored_spec
from fmpipe.queries.task import Task
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.faults import explain_faults
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.warehouse import Warehouse
from fmpipe.tasks import task_of


def expected_schemas(job: Job, registry: Registry, champion: DataSpec) -> list[Schema]:
    """Return those of all tables of the champion, and of any challenger that scores in its shadow."""
    specs = [champion]
    with suppress(Damaged, UserError):  # shadow scoring reports it
        if job.promotion.shadow and (version := registry.distinct_challenger()):
            specs.append(stored_spec(registry, version))
    return [schema for spec in specs for schema in _schemas(task_of(spec.reading(job)))]


@contextmanager
def shared_read(jobs: list[Job], workspace: Workspace, full_read: bool = False) -> Iterator[dict[str, EventStore]]:
    """Yield by name the jobs that have a table in common, each with the store that has read for them all.

    A job with a marker is left out, since it may read only once it has seen that. If the read fails, each job reads
    for itself, and so only those at fault fail.
    """
    tasks, expected = dict[str, Task](), dict[str, list[Schema]]()
    for job in (job for job in jobs if not job.schedule.marker):
        with suppress(UserError, OSError), explain_faults():
            spec = stored_spec(registry := Registry(workspace, job.name), registry.resolve(None))
            tasks[job.name] = task_of(spec.reading(job).for_scoring())
            expected[job.name] = expected_schemas(job, registry, spec)
    readers = Counter(place for name in expected for place in _places(tasks[name]))
    names = sorted(name for name in expected if any(readers[place] > 1 for place in _places(tasks[name])))
    if not names:
        yield {}
        return
    strictest = min((job for job in jobs if job.name in names), key=lambda job: job.schedule.full_read_days)
    with EventStore.of_morning(strictest, workspace, full_read, folder=workspace.shared_reads / names[0]) as store:
        store.expected, shared = [schema for name in names for schema in expected[name]], {}
        warehouse = Warehouse(store.snapshot.folder / "headers", "UTC", strictest.resources.memory_limit)
        schemas = [schema for name in names for schema in _schemas(tasks[name])]
        with suppress(UserError, OSError), explain_faults():
            store.fetch(warehouse, schemas, [lookup for name in names for lookup in tasks[name].lookups])
            shared = dict.fromkeys(names, store)
        yield shared
        if shared:
            store.discard_unused()


def _schemas(task: Task) -> list[Schema]:
    return [task.schema, *task.other_tables]


def _places(task: Task) -> set[object]:
    return {(named.path, named.table) for schema in _schemas(task) for named in schema.events.inputs.values()}
