"""The tables that a job names, after the user's SQL."""

import glob
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import duckdb

from fmpipe.events.raw_rows import BadRow, RawRows, Source, mentions, naming_files, unchanged, without_ragged_lines
from fmpipe.events.user_sql import columns_read, side_table_columns
from fmpipe.job import Events
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import Input
from fmpipe.job.values import fold
from fmpipe.runtime.errors import MissingColumn, UserError
from fmpipe.tables.parts import Header, SourceFile, describe, describe_each, renamed, select
from fmpipe.tables.snapshot import EVENTS_KEY, Snapshot, Tables, has_fixed_order, snapshot_for
from fmpipe.tables.table import Table
from fmpipe.tables.warehouse import Connection, Warehouse, as_user_error, identifier

_CANDIDATES_KEY = "candidates.path"


@dataclass(frozen=True)
class JobSource(Source):
    events: Events
    sql: str | None
    """The text of `events.sql`."""
    wanted: Callable[[str], bool] = bool
    """Whether a column of the result is used."""
    only: Collection[str] | None = None
    """The parts of the events to read, by default all."""
    headers: Sequence[Header] = ()
    """With `only`, the headers of all parts, so that these get the columns and types that they have among all."""
    numbers_rows: bool = False
    """Whether a row is named by its position."""

    @classmethod
    def of(cls, spec: DataSpec) -> Self:
        named, aggregate = set(map(fold, spec.columns)), spec.aggregated
        return cls(
            spec.events,
            spec.sql,
            lambda name: fold(name) in named or mentions(aggregate, name),
            numbers_rows=not (spec.events.entity or spec.events.id),
        )

    def tables(self, db: Connection, snapshot: Snapshot, rows: bool = True) -> Tables:
        def choose(tables: Tables) -> dict[str, set[int]]:
            needed = self._needed_columns(db, tables)
            for spec in (spec for spec in snapshot.specs if spec.events.inputs == self.events.inputs):
                with suppress(UserError):  # that model's own reading reports it
                    more = JobSource.of(spec)._needed_columns(db, tables)
                    needed = {key: needed[key] | more[key] for key in needed}
            return needed

        if self.numbers_rows and not has_fixed_order(self.events):
            raise UserError(
                f"The rows of {self.events.place} have no fixed order, so row_number would name other rows on each "
                "read. Name a column that tells them apart in events.id, and train with that. events.sql can join "
                "several columns into one."
            )
        inputs = {_key(name): named for name, named in self.events.inputs.items()}
        return snapshot.take(inputs, self.events, choose if rows else None)

    def read_headers(self, db: Connection, tables: Tables, names: list[str]) -> dict[str, Header]:
        """Open these parts of the events, which must be in order, and return their headers."""
        parts = [renamed(part, self.events.rename) for part in tables[EVENTS_KEY].open(db, self.events, set(names))]
        with as_user_error(f"{EVENTS_KEY}: cannot read {self.events.place}"):
            described = zip(names, parts, describe_each(db, parts), strict=True)
        return {name: Header(str(part.file), part.names, columns, part.delimiter) for name, part, columns in described}

    @contextmanager
    def open(self, db: Connection, warehouse: Warehouse, rows: bool = True) -> Iterator[RawRows]:
        """Create `raw`. From then on, the connection can read no files but the declared ones."""
        events, sql, bad_rows = self.events, self.sql, list[BadRow]()
        with snapshot_for(warehouse, rows) as snapshot:
            tables, files = self.tables(db, snapshot, rows), dict[str, list[SourceFile]]()
            db.execute("ATTACH ':memory:' AS user_tables; USE user_tables")
            for name, named in events.inputs.items():
                table, is_events = tables[_key(name)], name == "source"
                parts = table.open(db, events, self.only if is_events else None) if rows else table.headers(db, events)
                if is_events:
                    parts = [renamed(self._lenient(db, part, bad_rows), events.rename) for part in parts]
                others = {str(header.columns): header.columns for header in self.headers if is_events}
                with as_user_error(f"{_key(name)}: cannot read {named.place}"):
                    db.execute(f"CREATE VIEW {identifier(name)} AS {select(db, parts, list(others.values()))}")
                files[name] = parts
            _allow_only(db, [part.readable for part in chain(*files.values())])
            with self._naming_the_sql():
                db.execute(f"CREATE VIEW after_the_sql AS FROM (\n{one_select(db, sql)}\n)")
            inputs = {name: describe(db, f"FROM {identifier(name)}") for name in files if sql}
            db.execute("USE warehouse; CREATE TEMP VIEW raw AS FROM user_tables.after_the_sql")
            names = {name: set(map(fold, columns)) for name, columns in inputs.items()}
            parts = files.pop("source")
            raw = RawRows(
                f"the result of {events.sql}" if sql else events.place,
                parts,
                side_tables=files,
                warnings=[warning for table in tables.values() for warning in table.warnings],
                side_columns=side_table_columns(db, sql, names.pop("source"), names) if sql and files else {},
                bad_rows=bad_rows,
                headers=self.headers or parts,
                inputs=inputs,
                why_read_whole=tables[EVENTS_KEY].why_read_whole,
                versions={key: table.version for key, table in tables.items() if table.version},
            )
            with naming_files(raw), unchanged(raw.parts):
                yield raw

    def _needed_columns(self, db: Connection, tables: Tables) -> dict[str, set[int]]:
        columns = {}
        for name in self.events.inputs:
            new_names = self.events.rename if name == "source" else {}
            headers = [renamed(part, new_names) for part in tables[_key(name)].headers(db, self.events)]
            columns[name] = describe(db, select(db, headers))
        with self._naming_the_sql():
            found = columns_read(columns, one_select(db, self.sql), self.wanted)
        return {_key(name): positions for name, positions in found.items()}

    def _lenient(self, db: Connection, part: SourceFile, bad_rows: list[BadRow]) -> SourceFile:
        """Set aside a CSV file's ragged lines into `bad_rows`, as far as `events.max_bad_rows` allows."""
        if part.delimiter and (allowed := self.events.max_bad_rows - len(bad_rows)):
            part, ragged = without_ragged_lines(db, part, allowed)
            bad_rows += ragged
        return part

    @contextmanager
    def _naming_the_sql(self) -> Iterator[None]:
        with _naming_missing_columns(), as_user_error(f"events.sql ({self.events.sql})"):
            yield


@contextmanager
def open_table(
    db: Connection, named: Input, key: str, events: Events, warehouse: Warehouse, wanted: list[str], rows: bool
) -> Iterator[RawRows]:
    """Create `raw` over another table, such as the candidates, which is read with the events' dialect keys."""
    with snapshot_for(warehouse, rows) as snapshot:
        table = _take_table(db, snapshot, named, key, events, wanted if rows else None)
        parts = table.open(db, events) if rows else table.headers(db, events)
        raw = RawRows(named.place, parts, headers=parts)
        with naming_files(raw):
            db.execute(f"CREATE TEMP VIEW raw AS {select(db, parts)}")
            yield raw


def open_candidates(
    db: Connection, spec: DataSpec, warehouse: Warehouse, rows: bool
) -> AbstractContextManager[RawRows]:
    assert spec.candidates
    return open_table(db, spec.candidates, _CANDIDATES_KEY, spec.events, warehouse, _candidate_columns(spec), rows)


def take_candidates(db: Connection, snapshot: Snapshot, spec: DataSpec) -> None:
    """Put into the snapshot the table that `open_candidates` will read."""
    assert spec.candidates
    _take_table(db, snapshot, spec.candidates, _CANDIDATES_KEY, spec.events, _candidate_columns(spec))


def _candidate_columns(spec: DataSpec) -> list[str]:
    """A ranking takes only the names of its items from the table."""
    assert spec.candidates
    others = [spec.target.item] if spec.target.item else [*spec.features.names, *spec.link_columns]
    return [*spec.candidates.id, *spec.events.entity, *others]


def _take_table(
    db: Connection, snapshot: Snapshot, named: Input, key: str, events: Events, wanted: list[str] | None
) -> Table:
    """Return a table with those of the `wanted` columns that it has, or with None its header alone."""

    def choose(tables: Tables) -> dict[str, set[int]]:
        names = tables[key].headers(db, events)[0].names
        return {key: {0} | {n for n, name in enumerate(names) if fold(name) in map(fold, wanted or ())}}

    return snapshot.take({key: named}, events, None if wanted is None else choose)[key]


def _key(name: str) -> str:
    return EVENTS_KEY if name == "source" else f"events.tables.{name}"


@contextmanager
def _naming_missing_columns() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if not (found := re.search(r'(?:Referenced column|column named|Column) "(.+?)"', str(error))):
            raise
        raise MissingColumn(str(error), found[1]) from None


def _allow_only(db: Connection, files: list[Path]) -> None:
    db.execute(
        "SET allowed_paths = ?", [[spelling for file in files for spelling in (str(file), glob.escape(str(file)))]]
    )
    db.execute("SET enable_external_access = false")


def one_select(db: Connection, sql: str | None) -> str:
    """Return the one SELECT in `sql` without its semicolon, ready to be a subquery, in which no CTE can write."""
    if not sql:
        return "FROM source"
    if [statement.type for statement in db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
        raise UserError("events.sql must hold exactly one SELECT over the view `source`, and nothing else.")
    encoded = bytearray(sql.encode())
    for position, _kind in duckdb.tokenize(sql):
        if encoded[position : position + 1] == b";":
            encoded[position] = ord(" ")
    return encoded.decode()
