"""Which files a path in the job means."""

import glob
import re
from pathlib import Path

from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import Location, Url

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "json",
    ".ndjson": "json",
}


def find_files(path: Location, key: str) -> list[Location]:
    """The data files at a file, folder or glob, all of one format. `key` is the job's key, for messages."""
    if any("**" in part and part != "**" for part in path.parts):
        raise UserError(f"{key}: in {path}, '**' must stand alone between slashes, as in logs/**/*.csv.")
    base, found = _in_bucket(path) if isinstance(path, Url) else _on_disk(path)
    if found == [path] and not format_of(path):
        raise UserError(f"{key}: cannot tell the format of {path}. Its name must end in {', '.join(FORMATS)}.")
    files = sorted({file for file in found if format_of(file) and not _hidden(file, base)}, key=_naturally)
    if not files:
        relative = "; it is relative to the job file" * isinstance(path, Path)
        raise UserError(f"{key}: there is no data file at {path}. Check the path{relative}.")
    if other := next((file for file in files if format_of(file) != format_of(files[0])), None):
        raise UserError(f"{key}: {files[0]} and {other} differ in format. Choose one kind with a glob such as *.csv.")
    return files


def format_of(file: Location) -> str | None:
    return FORMATS.get(Path(file.name.lower().removesuffix(".gz")).suffix)


def _on_disk(path: Path) -> tuple[Location, list[Location]]:
    """The start of the path that is no pattern, and the files. What exists is taken literally, even with brackets."""
    if path.is_file():
        return path, [path]
    base = next(folder for folder in [path, *path.parents] if folder.is_dir())
    found = [base] if base == path else base.glob(str(path.relative_to(base)))
    inside = (file for match in found for file in (match.rglob("*") if match.is_dir() else [match]))
    return base, [file for file in inside if format_of(file) and file.is_file()]


def _in_bucket(url: Url) -> tuple[Location, list[Location]]:
    """As `_on_disk`."""
    base = url
    while glob.has_magic(base) and not base.exists():
        base = base.parent
    if base != url:
        return base, [*base.glob(url.removeprefix(f"{base}/"))]
    return url, [*url.glob("**")] or [url] * url.exists()


def _naturally(file: Location) -> tuple[list[str], tuple[str, ...]]:
    """So that day-9 comes before day-10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in file.parts], file.parts


def _hidden(file: Location, base: Location) -> bool:
    """Editors and Spark keep unfinished files under such names."""
    return any(part.startswith((".", "_")) and part != ".." for part in file.parts[len(base.parts) :])
