"""The score table, on disk or in S3: one Parquet file per day, replaced whole or not at all."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from datetime import date
from itertools import chain
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.job import Job
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location, Url
from fmpipe.storage.workspace import Workspace

FORMAT_VERSION = 1


Place = TypeVar("Place", Path, Url, Location)


def table_of(job: Job, workspace: Workspace) -> Location:
    if not job.output.path:
        return workspace.scores(job.name)
    table, events = job.output.path / job.name, job.events.path
    if table.parts[: len(events.parts)] == events.parts:
        raise UserError(f"output.path: {table} lies in events.path, so scores would be read as events. Move it out.")
    return table


def check_table(job: Job, workspace: Workspace) -> None:
    """List the score table, so that a wrong bucket or refused credentials fail before the work and not after it."""
    scored_days(table_of(job, workspace))


def day_file(table: Place, day: date | None) -> Place:
    return (table / f"score_date={day}" if day else table) / "scores.parquet"


def scored_days(table: Location) -> list[date]:
    found = files.matching(table, "score_date=????-??-??/scores.parquet")
    return sorted(date.fromisoformat(file.parent.name.removeprefix("score_date=")) for file in found)


def replacing(target: Location, table: Location) -> AbstractContextManager[Path]:
    """Yield a draft that replaces `target` if the block succeeds. It lies where no reader of `table` looks."""
    return files.replacing(target, table.parent / ".drafts")


def write_parts(parts: Iterator[pa.Table], file: Path, metadata: Callable[[], dict[str, str]] = dict) -> None:
    """Write the parts as one Parquet file. `metadata` is called after the last part."""
    first = next(parts)
    with pq.ParquetWriter(file, first.schema, compression="zstd", store_schema=False) as writer:
        for part in chain([first], parts):
            writer.write_table(part)
        stamped = {"format_version": str(FORMAT_VERSION), **metadata()}
        writer.add_key_value_metadata({f"fmpipe.{key}": value for key, value in stamped.items()})


def read_metadata(file: Location) -> dict[str, str]:
    try:
        with files.open_binary(file) as content:
            stored = pq.read_metadata(content).metadata or {}
    except pa.ArrowInvalid:
        raise Damaged(f"{file} is cut off or damaged. Remove it, and `fmpipe daily` will write it again.") from None
    found = {key.decode().removeprefix("fmpipe."): value.decode() for key, value in stored.items()}
    if int(found.get("format_version", 0)) > FORMAT_VERSION:
        raise UserError(f"{file} has format {found['format_version']}, newer than this fmpipe reads. Upgrade fmpipe.")
    return found


def refuse_newer(file: Location) -> None:
    """Refuse a file of a newer format. Call this before writing over it or beside it."""
    with suppress(FileNotFoundError, Damaged):
        read_metadata(file)


def preview(file: Location, rows: int) -> list[dict[str, object]]:
    with files.open_binary(file) as content:
        return pq.ParquetFile(content).read().slice(0, rows).to_pylist()
