"""Choosing the sink that `output.publish` names."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fmpipe.job import Job
from fmpipe.job.inputs import DUCKDB_SUFFIXES, name_parts
from fmpipe.storage.locations import DatabaseUrl
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.tables.databases.adbc_writer import AdbcWriter
from fmpipe.tables.databases.opening import connect_to_write
from fmpipe.tables.sinks.adbc import AdbcSink
from fmpipe.tables.sinks.database import DatabaseSink
from fmpipe.tables.sinks.delta import DeltaSink
from fmpipe.tables.sinks.sink import Sink
from fmpipe.tables.warehouse import offline_settings


def place_of(job: Job) -> str:
    """Return how messages name the published table."""
    return f"{job.output.table or job.name} in {job.output.publish}" if _is_database(job) else str(job.output.publish)


def _is_database(job: Job) -> bool:
    path = job.output.publish
    return isinstance(path, DatabaseUrl) or (isinstance(path, Path) and path.suffix.lower() in DUCKDB_SUFFIXES)


@contextmanager
def open_sink(job: Job) -> Iterator[Sink]:
    path, table, limit = job.output.publish, job.output.table, job.resources.memory_limit
    assert path is not None
    with scratch_in() as folder:
        if isinstance(path, Path | DatabaseUrl) and _is_database(job):
            with closing(connect_to_write(path, limit, folder / "spill")) as database:
                name, place = name_parts(table) if table else (job.name,), place_of(job)
                if isinstance(database, AdbcWriter):
                    yield AdbcSink(database, name, place)
                else:
                    yield DatabaseSink(database, name, place)
        else:
            assert not isinstance(path, DatabaseUrl)
            yield DeltaSink(path, offline_settings(limit, folder / "spill"))
