"""The SELECT that reads a set of files by column name: Parquet with its types, text formats as text."""

import glob
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import Location, Url, map_in_threads
from fmpipe.warehouse.database import Connection, error_text, identifier, literal
from fmpipe.warehouse.sources.delimited import copy_rows, find_header
from fmpipe.warehouse.sources.finding import format_of
from fmpipe.warehouse.sources.text import blocks_of

R = TypeVar("R")

_TRIMMED = """CASE WHEN COLUMNS(*) > '!' AND NOT suffix(COLUMNS(*), ' ') THEN COLUMNS(*)
                   WHEN trim(COLUMNS(*)) <> '' THEN trim(COLUMNS(*)) END"""


@dataclass(frozen=True)
class SourceFile:
    """One of the user's files."""

    file: Location
    readable: Path
    """The file itself, or a copy in the form that DuckDB reads."""
    names: list[str]
    delimiter: str = ""


def open_files(db: Connection, files: list[Location], events: Events, scratch: Path, rows: bool) -> list[SourceFile]:
    """Without `rows`, a CSV file or a Parquet file in S3 is read only for its header, and seems to end there."""

    def each(function: Callable[[Location], R]) -> list[R]:
        return map_in_threads(function, files) if isinstance(files[0], Url) else list(map(function, files))

    match format_of(files[0]):
        case "parquet":
            return each(lambda file: _parquet(file, scratch, rows))
        case "json":
            copies = each(lambda file: _decoded_copy(file, events.encoding, scratch))
            return [_json(db, file, copy) for file, copy in zip(files, copies, strict=True)]
        case _:
            return each(lambda file: _csv(file, events, scratch, rows))


def select(parts: list[SourceFile]) -> str:
    """A column is spelled as in the first file that has it. Rows keep the order of the files."""
    spelled = {fold(name): name for part in reversed(parts) for name in reversed(part.names)}
    runs = (list(run) for _, run in groupby(parts, key=lambda part: (part.names, part.delimiter)))
    return " UNION ALL BY NAME ".join(f"({_select_alike(run, spelled)})" for run in runs)


def _select_alike(parts: list[SourceFile], spelled: dict[str, str]) -> str:
    # Folders such as store=007 add a column, which is text like the rest.
    files, first = f"{_paths([part.readable for part in parts])}, hive_types_autocast = false", parts[0]
    places = {fold(name): n for n, name in reversed(list(enumerate(first.names))) if fold(name)}
    if first.delimiter:
        names = [
            spelled[fold(name)] if places.get(fold(name)) == n else f"(column {n + 1})"
            for n, name in enumerate(first.names)
        ]
        return _select_csv(files, names, first.delimiter)
    names = [first.names[n] for n in sorted(places.values())]
    changed = [
        f"{identifier(name)} AS {identifier(spelled[fold(name)])}" for name in names if name != spelled[fold(name)]
    ]
    columns = f"* RENAME ({', '.join(changed)})" if changed else "*"
    if format_of(first.file) == "parquet":
        return f"SELECT {columns} FROM read_parquet({files}, union_by_name = true)"
    return f"SELECT {columns} FROM read_json({files}, format = 'newline_delimited', columns = {_as_text(names)})"


def _select_csv(files: str, names: list[str], delimiter: str) -> str:
    dialect = f"""delim = {literal(delimiter)}, quote = '"', escape = '"', new_line = '\\n', header = false"""
    cells = f"read_csv({files}, auto_detect = false, {dialect}, columns = {_as_text(names)})"
    # With one column, DuckDB takes an empty line for a row.
    return f"SELECT {_TRIMMED} FROM {cells}" + ("" if names[1:] else f" WHERE {identifier(names[0])} IS NOT NULL")


def _parquet(file: Location, scratch: Path, rows: bool) -> SourceFile:
    if isinstance(file, Path):
        return SourceFile(file, file, _schema(file, file).names)
    copy = _place_for_copy(file, scratch)
    if rows:
        file.download(copy)
    else:
        with file.open("rb") as stored:
            pq.write_table(_schema(file, stored).empty_table(), copy)
    return SourceFile(file, copy, _schema(file, copy).names)


def _schema(file: Location, content: Path | BinaryIO) -> pa.Schema:
    try:
        return pq.read_schema(content)
    except (pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise UserError(f"{file} cannot be read as Parquet ({reason}). Export it again, or remove it.") from None


def _csv(file: Location, events: Events, scratch: Path, rows: bool) -> SourceFile:
    blocks, copy = blocks_of(file, events.encoding), _place_for_copy(file, scratch)
    top = next(blocks)
    if not (header := find_header(top, events)):
        raise UserError(f"{file} has no header line. Give it one, or check events.skip_rows.")
    copy_rows(chain([top], blocks) if rows else [], header, copy)
    return SourceFile(file, copy, header.cells, header.delimiter)


def _decoded_copy(file: Location, encoding: str | None, scratch: Path) -> Path:
    copy = _place_for_copy(file, scratch)
    with copy.open("w", encoding="utf-8") as out:
        out.writelines(blocks_of(file, encoding))
    return copy


def _json(db: Connection, file: Location, copy: Path) -> SourceFile:
    """A file's columns are the keys of any of its objects."""
    keys = f"SELECT DISTINCT unnest(json_keys(json)) FROM read_ndjson_objects({_paths([copy])}) ORDER BY 1"
    advice = "Write one whole object on each line. If the file is cut off, export it again."
    try:
        names = [name for (name,) in db.execute(keys).fetchall()]
    except duckdb.InvalidInputException as error:
        raise UserError(f"{error_text(error).split('Error: ', 1)[-1].replace(str(copy), str(file))} {advice}") from None
    if not any(map(fold, names)):
        raise UserError(f"{file} has no line that is a JSON object. {advice}")
    return SourceFile(file, copy, names)


def _place_for_copy(file: Location, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch), *(name for name in file.parent.parts if "=" in name))
    folder.mkdir(parents=True, exist_ok=True)
    return folder / "rows"


def _paths(files: list[Path]) -> str:
    return "[" + ", ".join(literal(glob.escape(str(file))) for file in files) + "]"


def _as_text(names: list[str]) -> str:
    return "{" + ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names) + "}"
