"""The items that entities went on to have, beside the lists that were published for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import pyarrow as pa

from fmpipe.warehouse.database import Connection, Warehouse, joined_key, script
from fmpipe.warehouse.events.entities import register_keys
from fmpipe.warehouse.query_kind import QueryKind


@dataclass(frozen=True)
class ActualItems:
    _db: Connection
    columns: list[str]
    """Those of the scores that name an item."""
    days: list[date]
    """Those whose items are known by now."""

    def of(self, day: date, entities: pa.Table) -> pa.Table:
        """Return `position` in `entities`, item `name` and `choices` for all that these entities had, by position."""
        joined = joined_key(register_keys(self._db, "entities", entities))
        self._db.execute(f"CREATE OR REPLACE TEMP VIEW listed AS SELECT position, {joined} AS entity FROM entities")
        return self._db.sql(script("queries/items_of_listed"), params={"day": day}).to_arrow_table()

    def names(self, items: pa.Table) -> pa.ChunkedArray:
        """Return the name of each row's item, from its cells of `columns`."""
        parts = ", ".join(register_keys(self._db, "cells", items))
        return self._db.sql(f"SELECT array_to_string([{parts}], chr(31)) FROM cells").to_arrow_table()[0]


@contextmanager
def actual_items(warehouse: Warehouse, kind: QueryKind, days: list[date]) -> Iterator[ActualItems]:
    with warehouse.connect() as db:
        columns = kind.create_actual_items(db, min(days), max(days))
        known = db.execute("SELECT DISTINCT day FROM actual_items").fetchall() if columns else []
        yield ActualItems(db, columns, [day for day in days if (day,) in known])
