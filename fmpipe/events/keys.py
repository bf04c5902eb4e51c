"""Refusing keys that are written in two ways or have lost digits, within a table or between two.

Keys are compared as text. Case and leading zeros may be real, so only the user can say whether 'A7' is 'a7'.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fmpipe.events.formula_columns import is_formula_link
from fmpipe.events.log import EventLog, Respelled
from fmpipe.events.related import LabelTable, RelatedTable, Treatments
from fmpipe.events.schema import Schema
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, only_row, run

_IF_REAL = "If they are right as they are, set events.exact_keys = true."


class KeyColumn(NamedTuple):
    name: str
    place: str
    values: str
    """A SELECT of its distinct values as `value`."""

    def __str__(self) -> str:
        return f"'{self.name}' in {self.place}"


def check_own_keys(db: Connection, schema: Schema, log: EventLog) -> EventLog:
    """Create `key_values` with the distinct values of each key column, and check those."""
    events, place, found = schema.events, log.place, list[Respelled]()
    if events.exact_keys:
        return log
    parts = key_parts("SELECT DISTINCT entity AS rest FROM checked_events", len(events.entity))
    values = {f"entity_{n}": (events.key("entity"), name, parts[n]) for n, name in enumerate(events.entity)}
    for link in (link for link in schema.links if not is_formula_link(link)):
        values[link.column] = link.role, link.name, f"SELECT {link.column} AS value FROM checked_events"
    if events.id:  # ids are too many to compare, and a rounded one shows by itself
        values["id"] = events.key("id"), events.id, "SELECT id AS value FROM checked_events WHERE contains(id, '+')"
    db.execute("CREATE TABLE key_values (name VARCHAR, value VARCHAR)")
    for column, (key, name, rows) in values.items():
        db.execute(f"INSERT INTO key_values SELECT DISTINCT '{column}', value FROM ({rows}) WHERE value IS NOT NULL")
        own = KeyColumn(name, place, _values("key_values", column))
        _refuse_rounded(db, key, own)
        found += _respelled(db, schema.name, key, own, own)
    return _judged(found, schema, log)


def check_joined_keys(db: Connection, schema: Schema, tables: Sequence[RelatedTable], log: EventLog) -> EventLog:
    """Check the key of each table beside the columns that it is joined to."""
    owners = {link.column: ("key_values", log.place) for link in schema.links}
    owners |= {f"entity_{n}": ("key_values", log.place) for n in range(len(schema.events.entity))}
    found = list[Respelled]()
    for table in [] if schema.events.exact_keys else tables:
        stored, place = f"{table.database}.key_values", log.related[table.name].place
        asking = [(link.name, link.column) for link in table.key]
        if isinstance(table, LabelTable | Treatments):
            asking = [(name, f"entity_{n}") for n, name in enumerate(schema.events.entity)]
        for n, (name, column) in enumerate(each for each in asking if each[1] in owners):
            ours = KeyColumn(name, owners[column][1], _values(owners[column][0], column))
            theirs = KeyColumn(table.events.entity[n], place, _values(stored, f"entity_{n}"))
            found += _respelled(db, table.name, table.section, ours, theirs)
        owners = dict.fromkeys((link.column for link in table.links), (stored, place)) | owners
    return _judged(found, schema, log)


def check_spellings(db: Connection, schema: Schema, key: str, ours: KeyColumn, theirs: KeyColumn) -> None:
    """Refuse values of `ours` that `theirs` writes in another way."""
    for each in [] if schema.events.exact_keys else _respelled(db, "", key, ours, theirs):
        raise UserError(each.message)


def _judged(found: list[Respelled], schema: Schema, log: EventLog) -> EventLog:
    """Refuse to train on them. For a trained model the guards decide, so that the day can be released."""
    if not schema.cell_formats and (refused := next((each for each in found if not each.may_be_chance), None)):
        raise UserError(refused.message)
    return replace(log, respelled=log.respelled + found, warnings=log.warnings + [each.message for each in found])


def _respelled(db: Connection, table: str, key: str, ours: KeyColumn, theirs: KeyColumn) -> list[Respelled]:
    """Both may be one column."""
    _create_views(db, ours, theirs)
    count, pairs = only_row(run(db, "events/two_spellings", is_one_column=ours == theirs))
    if not count:
        return []
    examples = ", ".join(f"{one!r} and {other!r}" for one, other in pairs)
    message = (
        f"{key}: keys are written in two ways, in {ours}{f' and {theirs}' * (ours != theirs)}. {count:,} of them "
        f"differ only in letter case, leading zeros or dashes, such as {examples}. If those are the same keys, write "
        f"them alike, in the table or in its sql, as lower() or ltrim(..., '0') does. {_IF_REAL}"
    )
    return [Respelled(table, theirs.name, count, message, may_be_chance=count == 1 and ours == theirs)]


def _refuse_rounded(db: Connection, key: str, column: KeyColumn) -> None:
    _create_views(db, column, column)
    for count, example in run(db, "events/rounded_keys").fetchall()[:1]:
        raise UserError(
            f"{key}: {count:,} of the values of {column}, such as {example!r}, seem to have lost their last digits, as "
            f"when a spreadsheet or a floating-point number rounds them. Export the column again as text. {_IF_REAL}"
        )


def _create_views(db: Connection, ours: KeyColumn, theirs: KeyColumn) -> None:
    db.execute(f"""CREATE OR REPLACE TEMP VIEW our_values AS {ours.values};
                   CREATE OR REPLACE TEMP VIEW their_values AS {theirs.values}""")


def _values(table: str, column: str) -> str:
    return f"SELECT value FROM {table} WHERE name = '{column}'"


def key_parts(rows: str, count: int) -> list[str]:
    """Return a SELECT for each part of the joined keys in the column `rest`."""
    found = []
    for _ in range(count):
        split = f"(SELECT rest, strpos(rest, ':') + 1 AS start, rest[:start - 2]::INTEGER AS size FROM ({rows}))"
        found.append(f"SELECT substr(rest, start, size) AS value FROM {split}")
        rows = f"SELECT rest[start + size:] AS rest FROM {split}"
    return found
