"""The score table, on disk or in S3: one Parquet file per day, replaced whole or not at all."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import date
from itertools import chain
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.job import Job
from fmpipe.runtime.errors import Damaged, Fault, UserError
from fmpipe.runtime.terms import command
from fmpipe.storage import files
from fmpipe.storage.locations import Location, Url
from fmpipe.storage.workspace import Workspace

FORMAT_VERSION = 1
MOST_BYTES_VERIFIED, MOST_DAYS_VERIFIED = 200_000_000, 400


Place = TypeVar("Place", Path, Url, Location)
Day = TypeVar("Day", bound=date | None)
RULE_SAMPLE = "rule_sample"
"""The key in a day's metadata of the best rule's predictions for some rows, which wait there for their labels."""


def table_of(job: Job, workspace: Workspace) -> Location:
    if not job.output.path:
        return workspace.scores(job.name)
    table, events = job.output.path / job.name, job.events.path
    if isinstance(events, Path | Url) and table.parts[: len(events.parts)] == events.parts:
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


def stored_days(table: Location) -> list[date | None]:
    """Return the scored days, after None if the table has a file without a day."""
    return [*([None] if files.exists(day_file(table, None)) else []), *scored_days(table)]


def day_versions(table: Location, days: list[Day]) -> dict[Day, str]:
    """Return for each day a text that changes whenever its file is written."""
    found = files.map_in_threads(files.size_and_version, [day_file(table, day) for day in days])
    return {day: version for day, (_, version) in zip(days, found, strict=True)}


def replacing(target: Location, table: Location) -> AbstractContextManager[Path]:
    """Yield a draft that replaces `target` if the block succeeds. It lies where no reader of `table` looks."""
    return files.replacing(target, table.parent / ".drafts")


def write_parts(parts: Iterator[pa.Table], file: Path, metadata: Callable[[], dict[str, str]] = dict) -> None:
    """Write the parts as one Parquet file. `metadata` is called after the last part."""
    first = next(parts)
    options = {"compression": "zstd", "store_schema": False, "write_page_checksum": True}
    with pq.ParquetWriter(file, first.schema, **options) as writer:
        for part in chain([first], parts):
            writer.write_table(part)
        stamped = {**metadata(), "format_version": str(FORMAT_VERSION)}
        stamped["checksum"] = _checksum(stamped)
        writer.add_key_value_metadata({f"fmpipe.{key}": value for key, value in stamped.items()})


def read_metadata(file: Location) -> dict[str, str]:
    with _opened(file) as parquet:
        stored = {key.decode(): value.decode() for key, value in (parquet.metadata.metadata or {}).items()}
        found = {key.removeprefix("fmpipe."): value for key, value in stored.items() if key.startswith("fmpipe.")}
        version = int(found.get("format_version", 0))
        if not version or (found.get("checksum", _checksum(found)) != _checksum(found) and version <= FORMAT_VERSION):
            raise ValueError("its metadata is not as it was written")
    if version > FORMAT_VERSION:
        raise UserError(f"{file} has format {version}, newer than this fmpipe reads. Upgrade fmpipe.")
    return found


def readable_metadata(table: Location, days: Iterable[Day]) -> dict[Day, dict[str, str]]:
    """Return the metadata of those days whose files are not damaged there."""

    def read(day: Day) -> dict[str, str]:
        with suppress(Damaged):
            return read_metadata(day_file(table, day))
        return {}

    days = list(days)
    return {day: found for day, found in zip(days, files.map_in_threads(read, days), strict=True) if found}


def version_of(metadata: dict[str, str]) -> int:
    """Return the model version that scored a file with this metadata."""
    return int(metadata["model"].rpartition("/")[2])


def count_rows(file: Location) -> int:
    with _opened(file) as parquet:
        return parquet.metadata.num_rows


def read_schema(file: Location) -> pa.Schema:
    with _opened(file) as parquet:
        return parquet.schema_arrow


def read_rows(file: Location, columns: list[str] | None = None) -> pa.Table:
    """Return a file's rows, after checking the checksums of its pages."""
    with _opened(file) as parquet:
        return parquet.read(columns)


def damaged_days(table: Location, days: list[date]) -> dict[date, str]:
    """Read the newest of `days`, up to `MOST_BYTES_VERIFIED`. Return those that are damaged, each with its message."""

    def damage(day: date) -> str:
        try:
            read_metadata(day_file(table, day))
            with _opened(day_file(table, day)) as parquet:
                parquet.scan_contents()
        except Damaged as error:
            return str(error)
        return ""

    newest, room = list[date](), MOST_BYTES_VERIFIED
    for day in reversed(days[-MOST_DAYS_VERIFIED:]):
        if room > 0:
            newest, room = [day, *newest], room - files.size(day_file(table, day))
    return {day: text for day, text in zip(newest, files.map_in_threads(damage, newest), strict=True) if text}


def refuse_newer(file: Location) -> None:
    """Refuse a file of a newer format. Call this before writing over it or beside it."""
    with suppress(FileNotFoundError, Damaged):
        read_metadata(file)


@contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with files.open_binary(file) as content:
            yield pq.ParquetFile(content, page_checksum_verification=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        # Arrow reports damage as an OSError without a number.
        if isinstance(error, Fault | UserError | FileNotFoundError) or getattr(error, "errno", None):
            raise
        day = file.parent.name.partition("score_date=")[2]
        remedy = f"Replace it with {command('score', date=day)}" if day else "Remove it, and it is written again"
        raise Damaged(f"{file} is cut off or damaged. {remedy}.") from None


def _checksum(metadata: dict[str, str]) -> str:
    """Return a checksum of fmpipe's metadata. Parquet's own cover only the pages."""
    return str(
        zlib.crc32("\0".join(f"{key}={metadata[key]}" for key in sorted(metadata) if key != "checksum").encode())
    )
