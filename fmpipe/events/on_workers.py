"""Reading, checking and ordering a log of several files on workers.

Like the cache of `daily`, this handles only the good case. If files differ in their columns, or do not pass alone and
together, the flow reads them whole, which gives the usual result or message.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Self

from fmpipe.events.casting import create_macros
from fmpipe.events.checking import CheckedRows, Findings, check_source
from fmpipe.events.schema import Schema
from fmpipe.events.source import MAIN, Source, why_checked_whole
from fmpipe.events.stored_rows import StoredRows
from fmpipe.events.typed import create_revisions, numbered
from fmpipe.runtime.errors import UserError
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.tables.files import FileTable
from fmpipe.tables.shards import Shard, gather, run_by_key, run_shards
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Connection, Warehouse


@dataclass(frozen=True)
class ShardedRows(StoredRows):
    """Rows that workers have checked, and can order."""

    warehouse: Warehouse

    @classmethod
    def check(cls, db: Connection, warehouse: Warehouse, source: Source, schema: Schema) -> Self | None:
        """Create `possible_rows` from the shards that workers have checked, or return None."""
        tables = source.tables(db, rows=False)
        names = list(tables[MAIN].parts()) if all(type(table) is FileTable for table in tables.values()) else []
        if not names[1:]:
            return None
        results = run_shards(db, warehouse, "checked", 0, partial(_check_files, warehouse.folder, schema, names))
        checked = {shard: own for shard, own in results.items() if own}
        parts = [part for own in checked.values() for part in own.raw.parts]
        if len(parts) < len(names) or len({(*part.names, part.reader.types, part.delimiter) for part in parts}) > 1:
            return None
        first, findings = next(iter(checked.values())), Findings.total([own.findings for own in checked.values()])
        whole = replace(first, raw=replace(first.raw, parts=parts, headers=parts), findings=findings)
        if not whole.consistent:
            return None
        create_macros(db, schema.events)
        gather(db, "checked_rows", [f"FROM {shard.schema}.checked" for shard in checked])
        db.execute("CREATE TEMP VIEW possible_rows AS FROM checked_rows")
        return cls(schema, whole, warehouse)

    def _order_all(self, db: Connection, as_of: date | None, choose_rows: Callable[[Connection], object]) -> None:
        views = {"own_rows": "SELECT *, coalesce(id, entity) AS key FROM checked_rows"}
        shards = run_by_key(db, self.warehouse, "revisions", views, partial(_order, self.schema, as_of, choose_rows))
        gather(db, "revisions", [numbered(f"{each.schema}.unnumbered_revisions", each.number << 40) for each in shards])


def _check_files(folder: Path, schema: Schema, names: list[str], db: Connection, shard: Shard) -> CheckedRows | None:
    if not (own := names[shard.number * len(names) // shard.shards : (shard.number + 1) * len(names) // shard.shards]):
        return None
    try:
        with (
            scratch_in(folder) as copies,
            replace(Source.of(Snapshot(copies, None), schema), only=set(own)).open(db) as raw,
        ):
            if why_checked_whole(db, schema, raw):
                return None
            checked = check_source(db, schema, raw, whole=False)
    except UserError:
        return None
    db.execute("CREATE TABLE checked AS FROM possible_rows")
    return checked


def _order(schema: Schema, as_of: date | None, choose_rows: Callable[[Connection], object], db: Connection) -> None:
    db.execute("CREATE TEMP TABLE possible_rows AS SELECT * EXCLUDE (key) FROM own_rows")
    choose_rows(db)
    db.execute("CREATE TEMP VIEW needed_rows AS FROM checked_events")
    create_revisions(db, schema, as_of, has_content=False)
