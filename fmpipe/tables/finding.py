"""Which files a path in the job means, in which format, and with which columns from the names of their folders."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from fmpipe.job import Events
from fmpipe.job.inputs import NO_PATH, Format
from fmpipe.runtime.errors import UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location

EXTENSIONS: dict[str, Format] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_LOOSE_EXTENSIONS: dict[str, Format] = {".txt": "csv", ".tab": "csv", ".psv": "csv", ".json": "jsonl"}
"""Notes and manifests have these too, so they count only where no file has one of `EXTENSIONS`."""

_UNREAD_EXTENSIONS = (".zip", ".zst", ".bz2", ".xz", ".lz4", ".snappy", ".7z", ".xlsx", ".xls", ".avro", ".orc")
"""Files with these hold data in a format that is not read."""

_NO_DATA = re.compile(r"(readme|licen[cs]e|manifest)(\..*)?|.*\.(md|crc|done|toml|sql|py)|.*\$folder\$|", re.IGNORECASE)
_WORK_FILES = re.compile(r"\.|_+(te?mp|staging|started|committed|spark_metadata|checkpoint|MACOSX)")
"""The names under which programs keep unfinished files and their own records."""
_TABLE_FORMATS = {
    "a Delta": ("_delta_log/*", "Name that folder itself as the path."),
    "an Iceberg": ("metadata/*.metadata.json", "Name its current metadata file, or its catalog and table."),
    "a Hudi": (".hoodie/hoodie.properties", "Export its current rows to Parquet, and name that folder."),
}
_MOST_ROOTS = 8
"""How many folders are searched for a table format. In S3 each search is a request."""
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")


@dataclass(frozen=True)
class FoundFiles:
    base: Location
    """The start of the path that is no pattern."""
    format: Format
    data: list[Location]
    warnings: list[str]

    def partitions(self, file: Location) -> dict[str, str | None]:
        """Return the columns that folders such as store=007 give a file. Only folders below `base` count."""
        pairs = (map(unquote, part.split("=", 1)) for part in file.parts[len(self.base.parts) : -1] if "=" in part[1:])
        return {name: None if value in _NULL_PARTITIONS else value for name, value in pairs}


def find_files(path: Location, key: str, events: Events) -> FoundFiles:
    """Return the data files at a file, folder or glob. `key` is for messages."""
    base, found, hidden = list_files(path, key)
    formats = _formats(found, events.format)
    skipped = [file for file in found if file not in formats and not _NO_DATA.fullmatch(file.name)]
    if not formats:
        raise UserError(
            f"{key}: cannot tell the format of {(skipped or found)[0]}. Set {events.key('format')} to 'parquet', "
            f"'csv' or 'jsonl', or end its name in {', '.join(EXTENSIONS)}. Only gzip is unpacked."
        )
    first = next(iter(formats))
    if other := next((file for file in formats if formats[file] != formats[first]), None):
        raise UserError(f"{key}: {first} and {other} differ in format. Choose one kind with a glob such as *.csv.")
    if found != [path]:
        _refuse_table_formats(base, formats, key)
    _refuse_unread_parts(skipped, formats, key, events)
    unnamed = (
        f"{key}: these files are not read, since their names give no format: {_some(skipped)}. If they hold data, "
        f"set {events.key('format')} or rename them. Otherwise leave them out with a glob such as *.csv."
    )
    left_out = [file for file in hidden if _extension(file) in EXTENSIONS and not _is_work_file(file, base)]
    underscored = (
        f"{key}: these files are not read, since their name or their folder's begins with _: {_some(left_out)}. "
        "If they hold data, rename them. Otherwise move them away, or begin the name with a dot."
    )
    return FoundFiles(
        base, formats[first], list(formats), ([unnamed] if skipped else []) + ([underscored] if left_out else [])
    )


def list_files(path: Location, key: str) -> tuple[Location, list[Location], list[Location]]:
    """Return the start of `path` that is no pattern, the visible files in order, and the hidden ones."""
    if path == NO_PATH:
        raise UserError(f"{key} is not set. Set it in the job, or in a notebook pass that table as a frame.")
    if any("**" in part and part != "**" for part in path.parts):
        raise UserError(f"{key}: in {path}, '**' must stand alone between slashes, as in logs/**/*.csv.")
    base = path
    while glob.has_magic(str(base)) and not files.exists(base):  # a path that exists is literal, even with brackets
        base = base.parent
    found = files.matching(base, "/".join(path.parts[len(base.parts) :])) or ([path] if files.is_file(path) else [])
    if not (visible := sorted({file for file in found if file.name and not _hidden(file, base)}, key=_naturally)):
        relative = "; it is relative to the job file" * isinstance(path, Path)
        raise UserError(f"{key}: there is no data file at {path}. Check the path{relative}.")
    return base, visible, sorted({*found} - {*visible}, key=_naturally)


def _formats(found: list[Location], default: Format | None) -> dict[Location, Format]:
    """Return the format of each data file: by its extension, or else `default`, or else Parquet if it begins so."""

    def of(file: Location) -> Format | None:
        if known := EXTENSIONS.get(_extension(file)):
            return known
        if _NO_DATA.fullmatch(file.name) or not files.is_file(file):
            return None
        if default or (named and _extension(file)):  # beside day.parquet, day.parquet.bak is no data
            return default
        with files.open_binary(file) as content:
            return "parquet" if content.read(4) == b"PAR1" else None

    named = any(_extension(file) in EXTENSIONS for file in found)
    formats = {file: each for file, each in zip(found, files.map_in_threads(of, found), strict=True) if each}
    loose = (file for file in found if _extension(file) in _LOOSE_EXTENSIONS and not _NO_DATA.fullmatch(file.name))
    return formats or {file: _LOOSE_EXTENSIONS[_extension(file)] for file in loose}


def _refuse_table_formats(base: Location, data: Iterable[Location], key: str) -> None:
    """Refuse the files of a table format. Its folder also holds the files that it has removed or not yet committed."""
    roots = {base: None}
    for folder in {file.parent: None for file in data}:
        while "=" in folder.name:
            folder = folder.parent
        roots |= dict.fromkeys([folder, folder.parent] if folder.name == "data" else [folder])
    for root in list(roots)[:_MOST_ROOTS]:
        for name, (marker, advice) in _TABLE_FORMATS.items():
            if files.matching(root, marker):
                raise UserError(
                    f"{key}: {root} is {name} table, whose folder also holds files that are no longer part of it. "
                    + advice
                )


def _refuse_unread_parts(skipped: list[Location], data: Iterable[Location], key: str, events: Events) -> None:
    """Refuse a skipped file such as day-2.csv.zst beside day-1.csv. One with a data file's own stem is its copy."""
    stems = {(file.parent, file.name.partition(".")[0]) for file in data}
    shapes = {re.sub(r"\d+", "0", stem) for _, stem in stems}
    for file in (file for file in skipped if _extension(file) in (*_UNREAD_EXTENSIONS, *_LOOSE_EXTENSIONS)):
        stem = file.name.partition(".")[0]
        if re.sub(r"\d+", "0", stem) in shapes and (file.parent, stem) not in stems:
            raise UserError(
                f"{key}: {file} is named as the data files are, and its rows would be missing. Save it in their "
                f"format, or set {events.key('format')} if it has that. If it holds no data, choose the files with a "
                "glob such as *.csv."
            )


def _some(found: list[Location]) -> str:
    return ", ".join(map(str, found[:3])) + (f" and {len(found) - 3:,} more" if found[3:] else "")


def _is_work_file(file: Location, base: Location) -> bool:
    return any(map(_WORK_FILES.match, file.parts[len(base.parts) :]))


def _extension(file: Location) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _naturally(file: Location) -> tuple[list[str], tuple[str, ...]]:
    """Return a sort key under which day-9 comes before day-10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in file.parts], file.parts


def _hidden(file: Location, base: Location) -> bool:
    """Whether a name below `base` begins with . or _, as unfinished files do. A partition such as _date=1 does not."""
    below = file.parts[len(base.parts) :]
    return any(part != ".." and (part.startswith(".") or (part.startswith("_") and "=" not in part)) for part in below)
