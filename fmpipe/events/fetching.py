"""Fetching a job's tables before any is loaded, so that those of one database are of one moment."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from fmpipe.events.related import RelatedTable
from fmpipe.events.schema import LogKind
from fmpipe.events.source import JobSource, take_candidates
from fmpipe.tables.snapshot import is_in_database, pinned, pinned_snapshot, snapshot_for
from fmpipe.tables.warehouse import Warehouse


@contextmanager
def fetched_together(warehouse: Warehouse, logs: Sequence[LogKind]) -> Iterator[None]:
    """Fetch those of `logs` that lie in a database, and pin them for the block.

    The first one's candidates are read after loading, so they come along only into a run's own snapshot.
    """
    candidates = logs[0].spec.candidates if logs and pinned_snapshot() else None
    with snapshot_for(warehouse) as snapshot, pinned(snapshot):
        with warehouse.connect() as db, snapshot.together():
            for log in logs:
                if any(map(is_in_database, log.spec.events.inputs.values())):
                    with log.rewording() if isinstance(log, RelatedTable) else nullcontext():
                        JobSource.of(log.spec).tables(db, snapshot)
            if candidates and is_in_database(candidates):
                take_candidates(db, snapshot, logs[0].spec)
        yield
