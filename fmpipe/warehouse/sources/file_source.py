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
from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import Location
from fmpipe.warehouse.database import Connection, as_user_error, error_text, identifier
from fmpipe.warehouse.sources.finding import find_files
from fmpipe.warehouse.sources.readers import SourceFile, open_files, select
from fmpipe.warehouse.sources.source import RawRows, Source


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
    """Create `raw` over other files, such as candidates, which are read with the events' dialect keys."""
    with tempfile.TemporaryDirectory(dir=scratch) as copies:
        raw = RawRows(str(path), open_files(db, find_files(path, key), events, Path(copies), rows))
        with _naming_files(raw):
            db.execute(f"CREATE TEMP VIEW raw AS {select(raw.parts)}")
            yield raw


@contextmanager
def _naming_files(raw: RawRows) -> Iterator[None]:
    """Turn DuckDB's read errors into messages that name the user's file, and not its copy."""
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
    """Return the one SELECT in `sql` without its semicolon, ready to be a subquery, in which no CTE can write."""
    if [statement.type for statement in db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
        raise UserError("events.sql must hold exactly one SELECT over the view `source`, and nothing else.")
    encoded = bytearray(sql.encode())
    for position, _kind in duckdb.tokenize(sql):
        if encoded[position : position + 1] == b";":
            encoded[position] = ord(" ")
    return encoded.decode()
