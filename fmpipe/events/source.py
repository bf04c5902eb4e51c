"""The tables that a job names, after the user's SQL."""

import glob
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import duckdb

from fmpipe.events.members import roots_of, with_members
from fmpipe.events.raw_rows import BadRow, RawRows, mentions, naming_files, unchanged, without_ragged_lines
from fmpipe.events.schema import Schema
from fmpipe.events.user_sql import columns_read, side_table_columns, why_not_per_row
from fmpipe.job import Events
from fmpipe.job.inputs import Input
from fmpipe.job.values import fold
from fmpipe.runtime.errors import MissingColumn, UserError
from fmpipe.tables.parts import Header, SourceFile, describe, describe_each, renamed, select
from fmpipe.tables.snapshot import Snapshot, Tables
from fmpipe.tables.table import Table
from fmpipe.tables.warehouse import Connection, Warehouse, as_user_error, error_text, identifier

MAIN = "source"
"""The name of the main table in the user's SQL."""


@dataclass(frozen=True)
class Source:
    """The tables that one section of a job names."""

    snapshot: Snapshot
    events: Events
    sql: str | None
    """The text of `events.sql`."""
    wanted: Callable[[str], bool] = bool
    """Whether a column of the result is used."""
    named: Sequence[str] = ()
    """The columns that the job names. Some may be members of others."""
    only: Collection[str] | None = None
    """The parts of the events to read, by default all."""
    headers: Sequence[Header] = ()
    """With `only`, the headers of all parts, so that these get the columns and types that they have among all."""
    numbers_rows: bool = False
    """Whether a row is named by its position."""
    later: Sequence["Source"] = ()
    """Other models' ways to read the same tables in this run, so that one fetch has the columns of them all."""

    @classmethod
    def of(cls, snapshot: Snapshot, schema: Schema, later: Sequence[Schema] = ()) -> Self:
        named = {root for name in schema.named_columns for root in roots_of(name)}
        return cls(
            snapshot,
            schema.events,
            schema.sql,
            lambda name: fold(name) in named or mentions(schema.aggregated, name),
            schema.named_columns,
            numbers_rows=schema.numbers_rows,
            later=[cls.of(snapshot, other) for other in later if other.events.inputs == schema.events.inputs],
        )

    @property
    def is_fetched(self) -> bool:
        return any(self.snapshot.is_fetched(self._key(name), named) for name, named in self.events.inputs.items())

    def tables(self, db: Connection, rows: bool = True) -> dict[str, Table]:
        """Return the tables by their names in the user's SQL. Without `rows`, none are fetched."""
        names = {self._key(name): name for name in self.events.inputs}

        def choose(tables: Tables) -> dict[str, set[int]]:
            by_name = {name: tables[key] for key, name in names.items()}
            needed = self._needed_columns(db, by_name)
            for other in self.later:
                with suppress(UserError):  # that model's own reading reports it
                    needed = {name: needed[name] | more for name, more in other._needed_columns(db, by_name).items()}
            return {key: needed[name] for key, name in names.items()}

        inputs = {key: self.events.inputs[name] for key, name in names.items()}
        found = self.snapshot.take(inputs, self.events, choose if rows else None)
        tables = {name: found[key] for key, name in names.items()}
        if self.numbers_rows and not tables[MAIN].has_fixed_order:
            raise UserError(
                f"The rows of {self.events.place} have no fixed order, so row_number would name other rows on each "
                "read. Name a column that tells them apart in events.id, and train with that. events.sql can join "
                "several columns into one."
            )
        return tables

    def column_names(self, warehouse: Warehouse) -> set[str]:
        """Return the folded names of the result's columns, from headers alone."""
        with warehouse.connect() as db, self.open(db, rows=False):
            return set(map(fold, describe(db, "FROM raw")))

    def read_headers(self, db: Connection, table: Table, names: list[str]) -> dict[str, Header]:
        """Open these parts of the main table, which must be in order, and return their headers."""
        parts = [renamed(part, self.events.rename) for part in table.open(db, self.events, set(names))]
        with as_user_error(f"{self._key(MAIN)}: cannot read {table.place}"):
            described = zip(names, parts, describe_each(db, parts), strict=True)
        return {name: Header(str(part.file), part.names, columns, part.delimiter) for name, part, columns in described}

    @contextmanager
    def open(self, db: Connection, rows: bool = True) -> Iterator[RawRows]:
        """Create `raw`. From then on, the connection can read no files but the declared ones."""
        events, sql, bad_rows = self.events, self.sql, list[BadRow]()
        tables, files = self.tables(db, rows), dict[str, list[SourceFile]]()
        db.execute("ATTACH ':memory:' AS user_tables; USE user_tables")
        for name, table in tables.items():
            parts = table.open(db, events, self.only if name == MAIN else None) if rows else table.headers(db, events)
            if name == MAIN:
                parts = [renamed(self._lenient(db, part, bad_rows), events.rename) for part in parts]
            others = {str(header.columns): header.columns for header in self.headers if name == MAIN}
            with as_user_error(f"{self._key(name)}: cannot read {table.place}"):
                db.execute(f"CREATE VIEW {identifier(name)} AS {select(db, parts, list(others.values()))}")
            files[name] = parts
        _allow_only(db, [part.readable for part in chain(*files.values())])
        with self._naming_the_sql():
            db.execute(f"CREATE VIEW after_the_sql AS FROM (\n{one_select(db, sql, events)}\n)")
        inputs = {name: describe(db, f"FROM {identifier(name)}") for name in files if sql}
        db.execute("USE warehouse")
        names, parts = {name: set(map(fold, columns)) for name, columns in inputs.items()}, files.pop(MAIN)
        raw = RawRows(
            f"the result of {events.sql}" if sql else tables[MAIN].place,
            parts,
            side_tables=files,
            warnings=[warning for table in tables.values() for warning in table.warnings],
            side_columns=side_table_columns(db, sql, names.pop(MAIN), names) if sql and files else {},
            bad_rows=bad_rows,
            headers=self.headers or parts,
            inputs=inputs,
            why_read_whole=tables[MAIN].why_read_whole,
            versions={self._key(name): table.version for name, table in tables.items() if table.version},
        )
        with naming_files(raw, events), unchanged(raw.parts):
            flat = with_members(db, "user_tables.after_the_sql", self.named, rows and self.only is None)
            db.execute(f"CREATE TEMP VIEW raw AS {flat}")
            yield raw

    def _key(self, name: str) -> str:
        return self.events.key("path") if name == MAIN else f"{self.events.key('tables')}.{name}"

    def _needed_columns(self, db: Connection, tables: dict[str, Table]) -> dict[str, set[int]]:
        columns = {}
        for name, table in tables.items():
            new_names = self.events.rename if name == MAIN else {}
            columns[name] = describe(
                db, select(db, [renamed(part, new_names) for part in table.headers(db, self.events)])
            )
        with self._naming_the_sql():
            return columns_read(columns, one_select(db, self.sql, self.events), self.wanted)

    def _lenient(self, db: Connection, part: SourceFile, bad_rows: list[BadRow]) -> SourceFile:
        """Set aside a CSV file's ragged lines into `bad_rows`, as far as `events.max_bad_rows` allows."""
        if part.delimiter and (allowed := self.events.max_bad_rows - len(bad_rows)):
            part, ragged = without_ragged_lines(db, part, allowed)
            bad_rows += ragged
        return part

    @contextmanager
    def _naming_the_sql(self) -> Iterator[None]:
        with as_user_error(place := f"{self.events.key('sql')} ({self.events.sql})"):
            try:
                yield
            except duckdb.BinderException as error:
                if not (found := re.search(r'(?:Referenced column|column named|Column) "(.+?)"', str(error))):
                    raise
                raise MissingColumn(f"{place}: {error_text(error)}", found[1], self.events.key("rename")) from None


@dataclass(frozen=True)
class Lookup:
    """A table that is no log, such as the candidates. It is read whole, with the dialect keys of `events`."""

    key: str
    named: Input
    events: Events
    wanted: list[str]

    def take(self, db: Connection, snapshot: Snapshot, rows: bool = True) -> Table:
        """Return the table with those of the `wanted` columns that it has."""

        def choose(tables: Tables) -> dict[str, set[int]]:
            names = tables[self.key].headers(db, self.events)[0].names
            wanted = {root for name in self.wanted for root in roots_of(name)}
            return {self.key: {0} | {n for n, name in enumerate(names) if fold(name) in wanted}}

        return snapshot.take({self.key: self.named}, self.events, choose if rows else None)[self.key]

    @contextmanager
    def open(self, db: Connection, snapshot: Snapshot, rows: bool = True) -> Iterator[RawRows]:
        """Create `raw` over it."""
        table = self.take(db, snapshot, rows)
        parts = table.open(db, self.events) if rows else table.headers(db, self.events)
        raw = RawRows(table.place, parts, headers=parts)
        with naming_files(raw, self.events):
            db.execute(f"CREATE TEMP VIEW raw AS {with_members(db, f'({select(db, parts)})', self.wanted, rows)}")
            yield raw


def _allow_only(db: Connection, files: list[Path]) -> None:
    db.execute(
        "SET allowed_paths = ?", [[spelling for file in files for spelling in (str(file), glob.escape(str(file)))]]
    )
    db.execute("SET enable_external_access = false")


def one_select(db: Connection, sql: str | None, events: Events) -> str:
    """Return the one SELECT in `sql` without its semicolon, ready to be a subquery, in which no CTE can write."""
    if not sql:
        return "FROM source"
    if [statement.type for statement in db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
        raise UserError(f"{events.key('sql')} must hold exactly one SELECT over the view `source`, and nothing else.")
    encoded = bytearray(sql.encode())
    for position, _kind in duckdb.tokenize(sql):
        if encoded[position : position + 1] == b";":
            encoded[position] = ord(" ")
    return encoded.decode()


def why_checked_whole(db: Connection, schema: Schema, raw: RawRows) -> str | None:
    """Return why all rows must be checked together, or None. No row is read."""
    if schema.events.incremental is False:
        return f"{schema.events.key('incremental')} is false."
    if not schema.has_days or schema.numbers_rows:
        return "its rows have no time, or are named by their position."
    if (
        schema.sql
        and not schema.events.incremental
        and (why := why_not_per_row(raw.inputs, one_select(db, schema.sql, schema.events)))
    ):
        return (
            f"{schema.events.key('sql')} {why}. If it gives the same rows for each file, or each day of a database, "
            f"on its own as for all together, set {schema.events.key('incremental')} = true."
        )
    return None
