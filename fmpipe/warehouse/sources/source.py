"""The view `raw`: the user's files as text or typed columns, after the user's SQL."""

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import duckdb

from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import Location
from fmpipe.warehouse.database import Connection, error_text, identifier
from fmpipe.warehouse.sources.finding import find_files
from fmpipe.warehouse.sources.readers import SourceFile, open_files, select

_USER_FAULTS = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError, duckdb.PermissionException)


@dataclass(frozen=True)
class RawRows:
    """Where the rows of `raw` come from."""

    place: str
    """How a message names them all."""
    parts: list[SourceFile] = field(default_factory=list)
    side_tables: list[list[SourceFile]] = field(default_factory=list)

    def place_of(self, db: Connection, column: str, cell: str) -> str:
        """The first file that has this cell in this column, if one does."""
        for part in self.parts:
            for name in (name for name in part.names if fold(name) == fold(column)):
                query = f"SELECT 1 FROM ({select([part])}) WHERE {identifier(name)}::VARCHAR = ? LIMIT 1"
                if db.execute(query, [cell]).fetchall():
                    return str(part.file)
        return self.place


@contextmanager
def open_raw(db: Connection, events: Events, sql: str | None, scratch: Path, rows: bool = True) -> Iterator[RawRows]:
    """Create `raw`, for the length of the block. From then on this connection can reach only the declared files."""
    paths = {"source": events.path} | (events.tables if sql else {})
    with tempfile.TemporaryDirectory(dir=scratch) as copies:
        db.execute("ATTACH ':memory:' AS user_tables; USE user_tables")
        tables = []
        for name, path in paths.items():
            key = "events.path" if name == "source" else f"events.tables.{name}"
            tables.append(open_files(db, find_files(path, key), events, Path(copies), rows))
            with as_user_error(f"{key}: cannot read {path}"):
                db.execute(f"CREATE VIEW {identifier(name)} AS {select(tables[-1])}")
        _allow_only(db, [part.readable for part in chain(*tables)])
        with as_user_error(f"events.sql ({events.sql})"):
            db.execute(f"CREATE VIEW after_the_sql AS FROM (\n{_one_select(db, sql or 'FROM source')}\n)")
        db.execute("USE warehouse; CREATE TEMP VIEW raw AS FROM user_tables.after_the_sql")
        raw = RawRows(f"the result of {events.sql}" if sql else str(events.path), tables[0], tables[1:])
        with _naming_files(raw):
            yield raw


@contextmanager
def open_table(
    db: Connection, path: Location, key: str, events: Events, scratch: Path, rows: bool
) -> Iterator[RawRows]:
    """Create `raw` over other files that are written as the events are."""
    with tempfile.TemporaryDirectory(dir=scratch) as copies:
        raw = RawRows(str(path), open_files(db, find_files(path, key), events, Path(copies), rows))
        with _naming_files(raw):
            db.execute(f"CREATE TEMP VIEW raw AS {select(raw.parts)}")
            yield raw


@contextmanager
def as_user_error(place: str, advice: str = "") -> Iterator[None]:
    """Inside this block, DuckDB's complaints about SQL or data are the user's to mend."""
    try:
        yield
    except _USER_FAULTS as error:
        raise UserError(f"{place}: {error_text(error)} {advice}".rstrip()) from None


def mentions(sql: str, name: str) -> bool:
    """Whether the name of a column stands in this SQL as a whole word."""
    return bool(fold(name) and re.search(rf"(?<!\w){re.escape(fold(name))}(?!\w)", fold(sql.replace('""', '"'))))


@contextmanager
def _naming_files(raw: RawRows) -> Iterator[None]:
    """DuckDB knows a text file only as its copy."""
    with as_user_error(f"Cannot read {raw.place}"):
        try:
            yield
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            named = (part for part in chain(raw.parts, *raw.side_tables) if str(part.readable) in str(error))
            if not (part := next(named, None)):
                raise
            raise UserError(_explain_damage(part, error)) from None


def _explain_damage(part: SourceFile, error: duckdb.Error) -> str:
    if not (line := re.search(r"CSV Error on Line: (\d+)\s+Original Line: (.*)", str(error))):
        return f"{part.file} cannot be read: {error_text(error).replace(str(part.readable), str(part.file))}"
    cause = (
        "has a quote that is not closed"
        if "unterminated quote" in str(error)
        else f"does not have {len(part.names)} cells"
    )
    return (
        f"{part.file} cannot be split into columns: line {int(line[1]):,} ({line[2][:80]!r}) {cause}, as when a file "
        "is cut off or has a footer. Mend it, or set events.delimiter and events.skip_rows."
    )


def _allow_only(db: Connection, files: list[Path]) -> None:
    db.execute(
        "SET allowed_paths = ?", [[spelling for file in files for spelling in (str(file), glob.escape(str(file)))]]
    )
    db.execute("SET enable_external_access = false")


def _one_select(db: Connection, sql: str) -> str:
    """The statement without its closing semicolon, ready to be wrapped. Wrapping refuses a CTE that writes."""
    if [statement.type for statement in db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
        raise UserError("events.sql must hold exactly one SELECT over the view `source`, and nothing else.")
    encoded = bytearray(sql.encode())
    for position, _kind in duckdb.tokenize(sql):
        if encoded[position : position + 1] == b";":
            encoded[position] = ord(" ")
    return encoded.decode()
