"""Which files a path in the job means."""

import glob
import re
from pathlib import Path

from fmpipe.runtime.errors import UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "json",
    ".ndjson": "json",
}


def find_files(path: Location, key: str) -> list[Location]:
    """Return the data files at a file, folder or glob, all of one format. `key` is the job's key, for messages."""
    if any("**" in part and part != "**" for part in path.parts):
        raise UserError(f"{key}: in {path}, '**' must stand alone between slashes, as in logs/**/*.csv.")
    base = path
    while glob.has_magic(str(base)) and not files.exists(base):  # a path that exists is literal, even with brackets
        base = base.parent
    found = files.matching(base, "/".join(path.parts[len(base.parts) :])) or [path] * files.is_file(path)
    if found == [path] and not format_of(path):
        raise UserError(f"{key}: cannot tell the format of {path}. Its name must end in {', '.join(FORMATS)}.")
    data = sorted({file for file in found if format_of(file) and not _hidden(file, base)}, key=_naturally)
    if not data:
        relative = "; it is relative to the job file" * isinstance(path, Path)
        raise UserError(f"{key}: there is no data file at {path}. Check the path{relative}.")
    if other := next((file for file in data if format_of(file) != format_of(data[0])), None):
        raise UserError(f"{key}: {data[0]} and {other} differ in format. Choose one kind with a glob such as *.csv.")
    return data


def format_of(file: Location) -> str | None:
    return FORMATS.get(Path(file.name.lower().removesuffix(".gz")).suffix)


def _naturally(file: Location) -> tuple[list[str], tuple[str, ...]]:
    """Return a sort key under which day-9 comes before day-10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in file.parts], file.parts


def _hidden(file: Location, base: Location) -> bool:
    """Whether a name below `base` begins with . or _, as the unfinished files of editors and Spark do."""
    return any(part.startswith((".", "_")) and part != ".." for part in file.parts[len(base.parts) :])
