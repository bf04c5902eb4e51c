"""The tables that one run reads, each as it was when the run first asked for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fmpipe.job import Events, Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import DATABASE_SUFFIXES, Input
from fmpipe.runtime.errors import UserError
from fmpipe.storage.database_urls import DatabaseUrl, DataLocation
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.connections.delta import is_delta_table
from fmpipe.warehouse.connections.opening import connect_to_read
from fmpipe.warehouse.connections.user_database import UserDatabase
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.sources.finding import find_files
from fmpipe.warehouse.sources.tables.database import DatabaseTable
from fmpipe.warehouse.sources.tables.day_copies import DayCopies
from fmpipe.warehouse.sources.tables.delta import DeltaTable
from fmpipe.warehouse.sources.tables.files import FileTable
from fmpipe.warehouse.sources.tables.iceberg import METADATA_FILE, IcebergTable
from fmpipe.warehouse.sources.tables.table import ArrowTable, Table

EVENTS_KEY = "events.path"
Tables = dict[str, Table]
"""By the job key that names each."""
ColumnChoice = Callable[[Tables], dict[str, set[int]]]
"""Return the positions of the needed columns of each table."""

_PINNED = ContextVar["Snapshot | None"]("snapshot", default=None)


@dataclass
class Snapshot:
    folder: Path
    memory_limit: str | None
    cache: Path | None = None
    """Where an incremental run keeps its work for the next."""
    copies: DayCopies | None = None
    specs: Sequence[DataSpec] = ()
    """The models that the run will read for, so that one fetch has the columns of them all."""
    checked: dict[str, Any] = field(default_factory=dict)
    """The caches of checked rows that are up to date, by key."""
    _tables: dict[tuple[str, str], Table] = field(default_factory=dict)

    def renew(self, specs: Sequence[DataSpec]) -> None:
        """Forget what was read, as a retry must."""
        self.specs, self.checked, self._tables = specs, {}, {}

    def take(self, inputs: dict[str, Input], events: Events, choose: ColumnChoice | None) -> Tables:
        """Return the tables, those of one database from one transaction. Without `choose`, no rows are fetched."""
        taken = {key: self._tables.get((key, named.place)) for key, named in inputs.items()}
        with ExitStack() as stack:
            databases: dict[DataLocation, UserDatabase] = {}

            def connect(path: DataLocation) -> UserDatabase:
                if path not in databases:
                    opened = connect_to_read(path, self.memory_limit, self.folder / "spill")
                    databases[path] = stack.enter_context(closing(opened))
                return databases[path]

            tables = {key: taken[key] or self._open(key, inputs[key], events, connect) for key in inputs}
            if not choose:
                return tables
            chosen = choose(tables) if any(isinstance(table, ArrowTable) for table in tables.values()) else {}
            for key, table in tables.items():
                if isinstance(table, ArrowTable) and not chosen[key] <= set(table.needed):
                    if taken[key]:  # for a model that was not foreseen, which must leave the cached copy alone
                        table = tables[key] = self._open(key, inputs[key], events, connect, cached=False)
                    assert isinstance(table, ArrowTable)
                    table.choose_columns(sorted(chosen[key]))
                # Files cannot be held still, so a run that is not brief finds them anew.
                if self.cache or isinstance(table, ArrowTable):
                    self._tables.setdefault((key, inputs[key].place), table)
        return tables

    def _open(
        self,
        key: str,
        named: Input,
        events: Events,
        connect: Callable[[DataLocation], UserDatabase],
        cached: bool = True,
    ) -> Table:
        path = named.path
        if isinstance(path, DatabaseUrl) or (named.table and not _is_catalog(path)):
            own_events = events if key == EVENTS_KEY else None
            return DatabaseTable(named, connect(path), self.folder, own_events, self.copies if cached else None)
        if named.table or METADATA_FILE.fullmatch(path.name):
            return IcebergTable(named, self.folder)
        if is_delta_table(path):
            return DeltaTable(path, self.folder)
        if path.name.lower().endswith(DATABASE_SUFFIXES) and isinstance(path, Path) and path.is_file():
            raise UserError(f"{key}: {path} is a database. Name its table beside the path, as in table = 'orders'.")
        return FileTable(find_files(path, key, events.format), self.folder)


@contextmanager
def pinned(snapshot: Snapshot | None) -> Iterator[None]:
    """Make every read inside the block use `snapshot`, or with None a new one of its own."""
    token = _PINNED.set(snapshot)
    try:
        yield
    finally:
        _PINNED.reset(token)


@contextmanager
def one_snapshot(job: Job, workspace: Workspace) -> Iterator[None]:
    """Pin a new snapshot for the block, unless one is pinned already."""
    with workspace.scratch() as scratch, pinned(_PINNED.get() or Snapshot(scratch, job.resources.memory_limit)):
        yield


def pinned_snapshot() -> Snapshot | None:
    return _PINNED.get()


@contextmanager
def snapshot_for(warehouse: Warehouse, rows: bool = True) -> Iterator[Snapshot]:
    """Yield the run's snapshot, or else one that lasts for the block."""
    if rows and (snapshot := _PINNED.get()):
        yield snapshot
        return
    with scratch_in(warehouse.folder) as folder:
        yield Snapshot(folder, warehouse.memory_limit)


def _is_catalog(path: DataLocation) -> bool:
    """Whether a path that comes with a table is only the name of an Iceberg catalog."""
    return isinstance(path, Path) and not path.suffix and not path.is_file()
