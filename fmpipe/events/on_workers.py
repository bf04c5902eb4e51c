"""Reading, checking and ordering a log of several files on workers.

Like the cache of `daily`, this handles only the good case. If files differ in their columns, or do not pass alone and
together, the flow reads them whole, which gives the usual result or message.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial

from fmpipe.events.casting import create_macros
from fmpipe.events.checking import CheckedRows, Findings, check_source
from fmpipe.events.eligibility import why_checked_whole
from fmpipe.events.schema import LogKind
from fmpipe.events.source import JobSource
from fmpipe.events.typed import create_revisions, numbered
from fmpipe.runtime.errors import UserError
from fmpipe.tables.files import FileTable
from fmpipe.tables.shards import Shard, gather, run_by_key, run_shards
from fmpipe.tables.snapshot import EVENTS_KEY, snapshot_for
from fmpipe.tables.warehouse import Connection, Warehouse


def check_on_workers(db: Connection, warehouse: Warehouse, kind: LogKind) -> CheckedRows | None:
    """Create `possible_rows` from the shards that workers have checked, or return None."""
    with snapshot_for(warehouse, rows=False) as snapshot:
        tables = JobSource.of(kind.spec).tables(db, snapshot, rows=False)
        only_files = all(isinstance(table, FileTable) for table in tables.values())
        names = list(tables[EVENTS_KEY].parts()) if only_files else []
    if not names[1:]:
        return None
    work = partial(_check_files, replace(warehouse, workers=None), kind, names)
    results = run_shards(db, warehouse, "checked", 0, work)
    checked = {shard: own for shard, own in results.items() if own}
    parts = [part for own in checked.values() for part in own.raw.parts]
    if len(parts) < len(names) or len({(*part.names, part.reader.types, part.delimiter) for part in parts}) > 1:
        return None
    first, findings = next(iter(checked.values())), Findings.total([own.findings for own in checked.values()])
    whole = replace(first, raw=replace(first.raw, parts=parts, headers=parts), findings=findings)
    if not whole.consistent:
        return None
    create_macros(db, kind.spec.events)
    gather(db, "checked_rows", [f"FROM {shard.schema}.checked" for shard in checked])
    db.execute("CREATE TEMP VIEW possible_rows AS FROM checked_rows")
    return whole


def order_on_workers(
    db: Connection, warehouse: Warehouse, kind: LogKind, as_of: date | None, choose_rows: Callable[[Connection], object]
) -> None:
    """Create `revisions` after `check_on_workers`. In each shard, `choose_rows` creates `checked_events`."""
    views = {"own_rows": "SELECT *, coalesce(id, entity) AS key FROM checked_rows"}
    shards = run_by_key(db, warehouse, "revisions", views, partial(_order, kind, as_of, choose_rows))
    gather(db, "revisions", [numbered(f"{shard.schema}.unnumbered_revisions", shard.number << 40) for shard in shards])


def _check_files(
    warehouse: Warehouse, kind: LogKind, names: list[str], db: Connection, shard: Shard
) -> CheckedRows | None:
    if not (own := names[shard.number * len(names) // shard.shards : (shard.number + 1) * len(names) // shard.shards]):
        return None
    try:
        with replace(JobSource.of(kind.spec), only=set(own)).open(db, warehouse) as raw:
            if why_checked_whole(db, kind, raw):
                return None
            checked = check_source(db, kind, raw, whole=False)
    except UserError:
        return None
    db.execute("CREATE TABLE checked AS FROM possible_rows")
    return checked


def _order(kind: LogKind, as_of: date | None, choose_rows: Callable[[Connection], object], db: Connection) -> None:
    db.execute("CREATE TEMP TABLE possible_rows AS SELECT * EXCLUDE (key) FROM own_rows")
    choose_rows(db)
    db.execute("CREATE TEMP VIEW needed_rows AS FROM checked_events")
    create_revisions(db, kind, as_of, has_content=False)
