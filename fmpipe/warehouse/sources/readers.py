"""The SELECT that reads a set of files by column name: Parquet with its types, text formats as text."""

import glob
import tempfile
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location
from fmpipe.warehouse.database import Connection, error_text, identifier, literal
from fmpipe.warehouse.sources.delimited import copy_rows, find_header, strict_line_end
from fmpipe.warehouse.sources.finding import format_of
from fmpipe.warehouse.sources.text import TextFile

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
    """Empty unless it is a CSV file."""
    options: str = ""
    """Further arguments of DuckDB's `read_csv`."""


def open_files(db: Connection, found: list[Location], events: Events, scratch: Path, rows: bool) -> list[SourceFile]:
    """Make each file readable for DuckDB. Without `rows`, a copy may hold only the header."""
    match format_of(found[0]):
        case "parquet":
            return files.map_in_threads(lambda file: _parquet(file, scratch, rows), found)
        case "json":
            copies = files.map_in_threads(lambda file: _decoded_copy(file, events.encoding, scratch), found)
            return [_json(db, file, copy) for file, copy in zip(found, copies, strict=True)]
        case _:
            return files.map_in_threads(lambda file: _csv(file, events, scratch, rows), found)


def select(parts: list[SourceFile]) -> str:
    """Return a SELECT over all files, in their order. A column is spelled as in the first file that has it."""
    spelled = {fold(name): name for part in reversed(parts) for name in reversed(part.names)}
    runs = (list(run) for _, run in groupby(parts, key=lambda part: (part.names, part.delimiter, part.options)))
    return " UNION ALL BY NAME ".join(f"({_select_alike(run, spelled)})" for run in runs)


def _select_alike(parts: list[SourceFile], spelled: dict[str, str]) -> str:
    # Folders such as store=007 add a column, which is text like the rest.
    paths, first = f"{_paths([part.readable for part in parts])}, hive_types_autocast = false", parts[0]
    places = {fold(name): n for n, name in reversed(list(enumerate(first.names))) if fold(name)}
    if first.delimiter:
        names = [
            spelled[fold(name)] if places.get(fold(name)) == n else f"(column {n + 1})"
            for n, name in enumerate(first.names)
        ]
        return _select_csv(f"{paths}, {first.options}", names, first.delimiter)
    names = [first.names[n] for n in sorted(places.values())]
    changed = [
        f"{identifier(name)} AS {identifier(spelled[fold(name)])}" for name in names if name != spelled[fold(name)]
    ]
    columns = f"* RENAME ({', '.join(changed)})" if changed else "*"
    if format_of(first.file) == "parquet":
        return f"SELECT {columns} FROM read_parquet({paths}, union_by_name = true)"
    return f"SELECT {columns} FROM read_json({paths}, format = 'newline_delimited', columns = {_as_text(names)})"


def _select_csv(paths: str, names: list[str], delimiter: str) -> str:
    dialect = f"""delim = {literal(delimiter)}, quote = '"', escape = '"'"""
    cells = f"read_csv({paths}, auto_detect = false, {dialect}, columns = {_as_text(names)})"
    # With one column, DuckDB takes an empty line for a row.
    return f"SELECT {_TRIMMED} FROM {cells}" + ("" if names[1:] else f" WHERE {identifier(names[0])} IS NOT NULL")


def _parquet(file: Location, scratch: Path, rows: bool) -> SourceFile:
    if isinstance(file, Path):
        return SourceFile(file, file, _schema(file, file).names)
    copy = _place_for_copy(file, scratch)
    if rows:
        files.local_file(file, copy)
    else:
        with files.open_binary(file) as stored:
            pq.write_table(_schema(file, stored).empty_table(), copy)
    return SourceFile(file, copy, _schema(file, copy).names)


def _schema(file: Location, content: Path | BinaryIO) -> pa.Schema:
    try:
        return pq.read_schema(content)
    except (pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise UserError(f"{file} cannot be read as Parquet ({reason}). Export it again, or remove it.") from None


def _csv(file: Location, events: Events, scratch: Path, rows: bool) -> SourceFile:
    """Find the header. DuckDB then reads a local file in place if it is strict CSV, and otherwise a strict copy."""
    text = TextFile(file, events.encoding)
    if not (header := find_header(next(text.blocks()), events)):
        raise UserError(f"{file} has no header line. Give it one, or check events.skip_rows.")
    if rows and isinstance(file, Path) and (line_end := strict_line_end(text, header)):
        options = f"header = true, new_line = {line_end!r}, compression = '{'gzip' if text.zipped else 'none'}'"
        return SourceFile(file, file, header.cells, header.delimiter, options)
    copy = _place_for_copy(file, scratch)
    copy_rows(text.blocks() if rows else [], header, copy)
    return SourceFile(file, copy, header.cells, header.delimiter, "header = false, new_line = '\\n'")


def _decoded_copy(file: Location, encoding: str | None, scratch: Path) -> Path:
    copy = _place_for_copy(file, scratch)
    with copy.open("w", encoding="utf-8") as out:
        out.writelines(TextFile(file, encoding).blocks())
    return copy


def _json(db: Connection, file: Location, copy: Path) -> SourceFile:
    """Find a file's columns, which are the keys of any of its objects."""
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


def _paths(paths: list[Path]) -> str:
    return "[" + ", ".join(literal(glob.escape(str(file))) for file in paths) + "]"


def _as_text(names: list[str]) -> str:
    return "{" + ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names) + "}"
