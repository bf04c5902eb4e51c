"""Entities as users write them: finding one by its key among stored cells, and showing one in a message."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

import pyarrow as pa

from fmpipe.events.casting import create_macros
from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.storage.forgotten import Forgotten
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.tables.warehouse import Connection, Warehouse, joined_key, literal, only_row


def register_keys(db: Connection, view: str, cells: pa.Table) -> list[str]:
    """Show key columns of scores as `view`, with each row's `position`. Return their SQL as the warehouse has keys.

    The connection must have the macros.
    """
    names = [f"key_{n}" for n in range(cells.num_columns)]
    db.register(view, cells.rename_columns(names).append_column("position", pa.array(range(len(cells)), pa.int64())))
    macros = ("canonical_decimal" if pa.types.is_decimal(kind) else "canonical" for kind in cells.schema.types)
    return [f"{macro}({name})" for macro, name in zip(macros, names, strict=True)]


def entity_of(db: Connection, key: list[str]) -> str:
    """Return the warehouse's `entity` for a key that is typed. The connection must have the macros."""
    return only_row(db.execute(f"SELECT {joined_key(f'canonical(${n + 1})' for n in range(len(key)))}", key))[0]


def is_forgotten(forgotten: Forgotten, entity: str = "entity") -> str:
    """Return the SQL condition that the `entity` is one of those."""
    if not forgotten.hashes:
        return "false"
    hashes = ", ".join(map(literal, forgotten.hashes))
    return f"coalesce(sha256({literal(forgotten.salt)} || {entity}) IN ({hashes}), false)"


def without_forgotten(scores: pa.Table, events: Events, forgotten: Forgotten) -> pa.Table:
    """Return the rows of scores whose entity is not forgotten. Without its columns, that is all of them."""
    columns = [own for name in events.entity for own in scores.column_names if fold(own) == fold(name)]
    if not (forgotten.hashes and columns and len(columns) == len(events.entity)):
        return scores
    with _connected(events) as db:
        entity = joined_key(register_keys(db, "cells", scores.select(columns)))
        return scores.filter(db.sql(f"SELECT NOT {is_forgotten(forgotten, entity)} FROM cells").to_arrow_table()[0])


def forgotten_keys(keys: list[tuple[Any, ...]], events: Events, forgotten: Forgotten) -> list[tuple[Any, ...]]:
    """Return those of the keys, as a database prints them, that are forgotten."""
    if not keys:
        return []
    with _connected(events) as db:
        columns = [pa.array(column, pa.string()) for column in zip(*keys, strict=True)]
        entity = joined_key(register_keys(db, "cells", pa.table(columns, list(map(str, range(len(columns)))))))
        found = db.execute(f"SELECT position FROM cells WHERE {is_forgotten(forgotten, entity)}").fetchall()
    return [keys[position] for (position,) in found]


def readable_key(joined: str) -> str:
    """Return the quoted parts of a key in which each part follows its length."""
    parts = []
    while joined:
        length, _, rest = joined.partition(":")
        parts.append(repr(rest[: int(length)]))
        joined = rest[int(length) :]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def first_day_of(warehouse: Warehouse, key: list[str]) -> date | None:
    """Return the day of the entity's first loaded event, or None if it has none."""
    with warehouse.connect() as db:
        return only_row(db.execute("SELECT min(time)::DATE FROM revisions WHERE entity = ?", [entity_of(db, key)]))[0]


@contextmanager
def _connected(events: Events) -> Iterator[Connection]:
    with scratch_in() as folder, Warehouse(folder, events.timezone).connect() as db:
        create_macros(db, events)
        yield db
