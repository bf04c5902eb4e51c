"""Entities as users write them: finding one by a key that is typed, and showing one in a message."""

from datetime import date

import pyarrow as pa

from fmpipe.warehouse.database import Connection, Warehouse, joined_key, only_row


def is_entity(db: Connection, columns: pa.Table, key: list[str]) -> pa.ChunkedArray:
    """Return for each row whether its `columns` hold the parts of `key`. The connection must have the macros."""
    db.register("key_cells", columns.rename_columns([f"key_{n}" for n in range(len(key))]))
    macros = ("canonical_decimal" if pa.types.is_decimal(kind) else "canonical" for kind in columns.schema.types)
    same = " AND ".join(f"{macro}(key_{n}) = canonical(?)" for n, macro in enumerate(macros))
    return db.sql(f"SELECT coalesce({same}, false) FROM key_cells", params=key).to_arrow_table()[0]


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
    joined = joined_key(f"canonical(${n})" for n in range(1, len(key) + 1))
    with warehouse.connect() as db:
        return only_row(db.execute(f"SELECT min(time)::DATE FROM revisions WHERE entity = {joined}", key))[0]
