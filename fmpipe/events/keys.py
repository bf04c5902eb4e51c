"""Refusing keys that are written in two ways or have lost digits, within a table or between two.

Keys are compared as text. Case and leading zeros may be real, so only the user can say whether 'A7' is 'a7'.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fmpipe.events.log import EventLog
from fmpipe.events.related import LabelTable, RelatedTable
from fmpipe.events.schema import Schema
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, only_row, run

_FEW = 5
"""So many odd keys do not stop a trained model, since they may be alike by chance."""
_IF_REAL = "If they are right as they are, set events.exact_keys = true."


class KeyColumn(NamedTuple):
    name: str
    place: str
    values: str
    """A SELECT of its distinct values as `value`."""

    def __str__(self) -> str:
        return f"'{self.name}' in {self.place}"


def check_own_keys(db: Connection, schema: Schema, place: str) -> list[str]:
    """Create `key_values` with the distinct values of each key column, and check those. Return warnings."""
    events, warnings = schema.events, []
    if events.exact_keys:
        return []
    parts = key_parts("SELECT DISTINCT entity AS rest FROM checked_events", len(events.entity))
    values = {f"entity_{n}": (events.key("entity"), name, parts[n]) for n, name in enumerate(events.entity)}
    for link in schema.links:
        values[link.column] = link.role, link.name, f"SELECT {link.column} AS value FROM checked_events"
    if events.id:  # ids are too many to compare, and a rounded one shows by itself
        values["id"] = events.key("id"), events.id, "SELECT id AS value FROM checked_events WHERE contains(id, '+')"
    db.execute("CREATE TABLE key_values (name VARCHAR, value VARCHAR)")
    for column, (key, name, rows) in values.items():
        db.execute(f"INSERT INTO key_values SELECT DISTINCT '{column}', value FROM ({rows}) WHERE value IS NOT NULL")
        own = KeyColumn(name, place, _values("key_values", column))
        _refuse_rounded(db, key, own)
        warnings += check_spellings(db, schema, key, own, own)
    return warnings


def check_joined_keys(db: Connection, schema: Schema, tables: Sequence[RelatedTable], log: EventLog) -> list[str]:
    """Check the key of each table beside the columns that it is joined to. Return warnings."""
    owners = {link.column: ("key_values", log.place) for link in schema.links}
    owners |= {f"entity_{n}": ("key_values", log.place) for n in range(len(schema.events.entity))}
    warnings = []
    for table in [] if schema.events.exact_keys else tables:
        stored, place = f"{table.database}.key_values", log.related[table.name].place
        asking = [(link.name, link.column) for link in table.key]
        if isinstance(table, LabelTable):
            asking = [(name, f"entity_{n}") for n, name in enumerate(schema.events.entity)]
        for n, (name, column) in enumerate(each for each in asking if each[1] in owners):
            ours = KeyColumn(name, owners[column][1], _values(owners[column][0], column))
            theirs = KeyColumn(table.events.entity[n], place, _values(stored, f"entity_{n}"))
            warnings += check_spellings(db, schema, table.section, ours, theirs)
        owners = dict.fromkeys((link.column for link in table.links), (stored, place)) | owners
    return warnings


def check_spellings(db: Connection, schema: Schema, key: str, ours: KeyColumn, theirs: KeyColumn) -> list[str]:
    """Refuse values of `ours` that `theirs` writes in another way. Both may be one column."""
    if schema.events.exact_keys:
        return []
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
    if schema.cell_formats and count <= _FEW:
        return [message]
    raise UserError(message)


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
