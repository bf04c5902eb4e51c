"""A file, folder or glob of Parquet, CSV or JSON Lines files, local or in S3. Parquet keeps its types; text is text."""

import base64
import glob
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.job import Events
from fmpipe.job.inputs import Format
from fmpipe.job.values import fold
from fmpipe.runtime.errors import Fault, IncompleteFile, UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location
from fmpipe.tables.csv_files import open_csv
from fmpipe.tables.finding import FoundFiles
from fmpipe.tables.parts import Reader, SourceFile, cell_of, place_for_copy, text_columns
from fmpipe.tables.table import Part, Table
from fmpipe.tables.text import TextFile
from fmpipe.tables.warehouse import Connection, error_text, identifier, literal


class FileTable(Table):
    has_fixed_order = True

    def __init__(self, place: str, found: FoundFiles, folder: Path) -> None:
        self.place, self._found, self._folder, self.warnings = place, found, folder, tuple(found.warnings)
        self._parts: dict[str, Part] = {}
        self._opened: dict[str, SourceFile] = {}

    def headers(self, db: Connection, events: Events) -> list[SourceFile]:
        return open_files(db, self._found, events, self._folder, rows=False)

    def parts(self) -> dict[str, Part]:
        """Call this before `open`, so that a file which changes meanwhile is not taken for read."""
        if not self._parts:
            found = zip(self._found.data, files.map_in_threads(files.size_and_version, self._found.data), strict=True)
            self._parts = {str(file): Part(version, size) for file, (size, version) in found}
        return self._parts

    def open(self, db: Connection, events: Events, names: Collection[str] | None = None) -> list[SourceFile]:
        chosen = [file for file in self._found.data if names is None or str(file) in names]
        new = replace(self._found, data=[file for file in chosen if str(file) not in self._opened])
        self._opened |= {str(each.file): each for each in open_files(db, new, events, self._folder, rows=True)}
        return [self._opened[str(file)] for file in chosen]


_ARROW_SCHEMA = b"ARROW:schema"


def open_files(db: Connection, found: FoundFiles, events: Events, scratch: Path, rows: bool) -> list[SourceFile]:
    """Make each file readable for DuckDB. Without `rows`, a copy may hold only the header."""

    def open_one(file: Location) -> SourceFile:
        opened = _OPENERS[found.format](db, file, events, scratch, rows)
        own = set(map(fold, opened.names))
        return replace(
            opened, partitions={key: value for key, value in found.partitions(file).items() if fold(key) not in own}
        )

    return files.map_in_threads(open_one, found.data)


def _open_parquet(db: Connection, file: Location, events: Events, scratch: Path, rows: bool) -> SourceFile:
    readable = file if isinstance(file, Path) else place_for_copy(scratch)
    try:
        with files.open_binary(files.local_file(file, readable) if rows else file) as content:
            metadata = pq.read_metadata(content)
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, Fault):
            raise
        reason = " ".join(str(error).split()).rstrip(".")
        raise IncompleteFile(
            f"{file} cannot be read as Parquet ({reason}). Export it again, or remove it.", file
        ) from None
    schema, instants = metadata.schema.to_arrow_schema(), _int96_instants(metadata)
    if not readable.exists():
        pq.write_table(schema.empty_table(), readable)
    values = (
        f"timezone('UTC', #{n}::TIMESTAMP)" if field.name in instants else cell_of(field, f"#{n}", events)
        for n, field in enumerate(schema, 1)
    )
    return SourceFile(
        file,
        readable,
        Reader("read_parquet", "", tuple(zip(schema.names, values, strict=True)), types=str(schema.types)),
    )


def _int96_instants(metadata: pq.FileMetaData) -> set[str]:
    """Return the INT96 columns, in which Spark and Hive store UTC, unless Arrow has marked them as local."""
    names = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    if names and (stored := (metadata.metadata or {}).get(_ARROW_SCHEMA)):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
        return names - {field.name for field in schema if pa.types.is_timestamp(field.type) and not field.type.tz}
    return names


def _open_json(db: Connection, file: Location, events: Events, scratch: Path, rows: bool) -> SourceFile:
    """Find a file's columns, which are the keys of any of its objects."""
    copy = place_for_copy(scratch)
    with copy.open("w", encoding="utf-8") as out:
        out.writelines(TextFile(file, events).blocks())
    objects = f"read_ndjson_objects({literal(glob.escape(str(copy)))})"
    keys = f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY 1"
    advice = "Write one whole object on each line. If the file is cut off, export it again."
    try:
        with db.cursor() as own:
            names = [name for (name,) in own.execute(keys).fetchall() if fold(name)]
    except duckdb.InvalidInputException as error:
        reason = error_text(error).split("Error: ", 1)[-1].replace(str(copy), str(file))
        raise IncompleteFile(f"{reason} {advice}", file) from None
    if not names:
        raise UserError(f"{file} has no line that is a JSON object. {advice}")
    declared = {fold(name): name for name in reversed(names)}  # DuckDB refuses names that differ only in case
    options = f", format = 'newline_delimited'{text_columns(declared.values())}"
    return SourceFile(
        file, copy, Reader("read_json", options, tuple((name, identifier(declared[fold(name)])) for name in names))
    )


_OPENERS: dict[Format, Callable[[Connection, Location, Events, Path, bool], SourceFile]] = {
    "parquet": _open_parquet,
    "csv": open_csv,
    "jsonl": _open_json,
}
