"""Choosing the sink that `output.publish` names."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fmpipe.job import Job
from fmpipe.job.inputs import DUCKDB_SUFFIXES, name_parts
from fmpipe.storage.database_urls import DatabaseUrl
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.warehouse.connections.opening import connect_to_write
from fmpipe.warehouse.sinks.database import DatabaseSink
from fmpipe.warehouse.sinks.delta import DeltaSink
from fmpipe.warehouse.sinks.sink import Sink


@contextmanager
def open_sink(job: Job) -> Iterator[Sink]:
    path, table = job.output.publish, job.output.table
    assert path is not None
    if isinstance(path, DatabaseUrl) or (isinstance(path, Path) and path.suffix.lower() in DUCKDB_SUFFIXES):
        with (
            scratch_in() as spill,
            closing(connect_to_write(path, job.resources.memory_limit, spill / "spill")) as database,
        ):
            yield DatabaseSink(database, name_parts(table) if table else (job.name,), f"{table or job.name} in {path}")
    else:
        yield DeltaSink(path)
