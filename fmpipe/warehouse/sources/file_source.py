"""Events in Parquet, CSV or JSON Lines files, local or in S3, after the user's SQL."""

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import duckdb

from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.runtime.errors import IncompleteFile, MissingColumn, UserError
from fmpipe.storage.locations import Location
from fmpipe.warehouse.database import Connection, as_user_error, error_text, identifier
from fmpipe.warehouse.sources.bad_rows import BadRow, without_ragged_lines
from fmpipe.warehouse.sources.finding import find_files
from fmpipe.warehouse.sources.lineage import side_table_columns
from fmpipe.warehouse.sources.readers import open_files
from fmpipe.warehouse.sources.source import RawRows, Source
from fmpipe.warehouse.sources.source_file import SourceFile
from fmpipe.warehouse.sources.union import renamed, select


@dataclass(frozen=True)
class FileSource(Source):
    events: Events
    sql: str | None
    """The text of `events.sql`."""

    @contextmanager
    def open(self, db: Connection, scratch: Path, rows: bool = True) -> Iterator[RawRows]:
        """Create `raw`. From then on, the connection can read no files but the declared ones."""
        events, sql = self.events, self.sql
        paths = {"source": events.path} | (events.tables if sql else {})
        with tempfile.TemporaryDirectory(dir=scratch) as copies:
            db.execute("ATTACH ':memory:' AS user_tables; USE user_tables")
            tables, warnings, bad_rows = dict[str, list[SourceFile]](), list[str](), list[BadRow]()
            for name, path in paths.items():
                key = "events.path" if name == "source" else f"events.tables.{name}"
                found = find_files(path, key, events.format)
                parts = open_files(db, found, events, Path(copies), rows)
                if name == "source":
                    parts = [renamed(self._lenient(db, part, bad_rows), events.rename) for part in parts]
                tables[name], warnings = parts, warnings + found.warnings
                with as_user_error(f"{key}: cannot read {path}"):
                    db.execute(f"CREATE VIEW {identifier(name)} AS {select(db, parts)}")
            _allow_only(db, [part.readable for part in chain(*tables.values())])
            with _naming_missing_columns(), as_user_error(f"events.sql ({events.sql})"):
                db.execute(f"CREATE VIEW after_the_sql AS FROM (\n{_one_select(db, sql or 'FROM source')}\n)")
            db.execute("USE warehouse; CREATE TEMP VIEW raw AS FROM user_tables.after_the_sql")
            place = f"the result of {events.sql}" if sql else str(events.path)
            names = {name: {fold(each) for part in parts for each in part.names} for name, parts in tables.items()}
            side = side_table_columns(db, sql, names.pop("source"), names) if sql and events.tables else {}
            raw = RawRows(place, tables.pop("source"), tables, warnings, side, bad_rows)
            with _naming_files(raw), _unchanged(raw.parts):
                yield raw

    def _lenient(self, db: Connection, part: SourceFile, bad_rows: list[BadRow]) -> SourceFile:
        """Set aside a CSV file's ragged lines into `bad_rows`, as far as `events.max_bad_rows` allows."""
        if part.delimiter and (allowed := self.events.max_bad_rows - len(bad_rows)):
            part, ragged = without_ragged_lines(db, part, allowed)
            bad_rows += ragged
        return part


@contextmanager
def open_table(
    db: Connection, path: Location, key: str, events: Events, scratch: Path, rows: bool
) -> Iterator[RawRows]:
    """Create `raw` over other files, such as candidates, which are read with the events' dialect keys."""
    with tempfile.TemporaryDirectory(dir=scratch) as copies:
        raw = RawRows(str(path), open_files(db, find_files(path, key, events.format), events, Path(copies), rows))
        with _naming_files(raw):
            db.execute(f"CREATE TEMP VIEW raw AS {select(db, raw.parts)}")
            yield raw


@contextmanager
def _naming_files(raw: RawRows) -> Iterator[None]:
    """Turn DuckDB's read errors into messages that name the user's file, and not its copy."""
    with as_user_error(f"Cannot read {raw.place}"):
        try:
            yield
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            named = (part for part in chain(raw.parts, *raw.side_tables.values()) if str(part.readable) in str(error))
            if not (part := next(named, None)):
                raise
            raise IncompleteFile(_explain_damage(part, error), part.file) from None


@contextmanager
def _naming_missing_columns() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if not (found := re.search(r'(?:Referenced column|column named|Column) "(.+?)"', str(error))):
            raise
        raise MissingColumn(str(error), found[1]) from None


@contextmanager
def _unchanged(parts: list[SourceFile]) -> Iterator[None]:
    """Refuse a file that grows while it is read in place."""
    sizes = [part.readable.stat().st_size for part in parts]
    yield
    for part, size in zip(parts, sizes, strict=True):
        if part.readable.stat().st_size != size:
            raise IncompleteFile(f"{part.file} changed while it was read. Wait until it is complete.", part.file)


def _explain_damage(part: SourceFile, error: duckdb.Error) -> str:
    if not (line := re.search(r"CSV Error on Line: (\d+)\s+Original Line: (.*)", str(error))):
        return f"{part.file} cannot be read: {error_text(error).replace(str(part.readable), str(part.file))}"
    cause = (
        "has a quote that is not closed"
        if "unterminated quote" in str(error)
        else f"does not have {len(part.reader.columns)} cells"
    )
    return (
        f"{part.file} cannot be split into columns: line {int(line[1]):,} ({line[2][:80]!r}) {cause}, as when a file "
        "is cut off or has a footer. Mend it, state its dialect in events.delimiter, skip_rows, quote or escape, or "
        "allow a few ragged lines with events.max_bad_rows."
    )


def _allow_only(db: Connection, files: list[Path]) -> None:
    db.execute(
        "SET allowed_paths = ?", [[spelling for file in files for spelling in (str(file), glob.escape(str(file)))]]
    )
    db.execute("SET enable_external_access = false")


def _one_select(db: Connection, sql: str) -> str:
    """Return the one SELECT in `sql` without its semicolon, ready to be a subquery, in which no CTE can write."""
    if [statement.type for statement in db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
        raise UserError("events.sql must hold exactly one SELECT over the view `source`, and nothing else.")
    encoded = bytearray(sql.encode())
    for position, _kind in duckdb.tokenize(sql):
        if encoded[position : position + 1] == b";":
            encoded[position] = ord(" ")
    return encoded.decode()
