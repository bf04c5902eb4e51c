"""Running work on the warehouse in shards: on the run's workers if it has any, and otherwise in threads.

No rows are sent. Each shard reads its own from the warehouse's lasting tables and views, and the tables that it creates
stay in a schema of its own. That of a worker is a DuckDB file in the scratch folder, which the warehouse attaches.
"""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fmpipe.runtime.runner import WorkerPool
from fmpipe.storage.files import PAGE
from fmpipe.tables.warehouse import Connection, Warehouse, drop, literal, only_row

R = TypeVar("R")

LEAST_ROWS = 100_000
"""Fewer rows do not repay a thread."""
_USUAL_ROWS, _MOST_SHARDS = 2_500_000, 16
"""Shards of this size sort in memory. But each scans the whole table for its rows, so there must be few."""
SORTED_ROWS = 4 * _USUAL_ROWS
"""Above this many rows, sorting a table by its key costs less than those scans, which then skip the other keys."""
_MOST_THREADS, _BYTES_PER_THREAD = 8, 700_000_000


@dataclass(frozen=True)
class Shard:
    number: int
    shards: int
    schema: str
    """Where the tables that it has created are."""

    def part_of(self, rows: int) -> slice:
        """Return its part of the numbers below `rows`. In a mapped array, no two parts share a page."""
        size = -(-rows // (self.shards * PAGE)) * PAGE
        return slice(min(self.number * size, rows), min((self.number + 1) * size, rows))


def run_shards(
    db: Connection, warehouse: Warehouse, name: str, rows: int, work: Callable[[Connection, Shard], R]
) -> dict[Shard, R]:
    """Run `work` on as many shards as suit `rows`. It replaces what earlier work of this `name` has created."""
    _discard(db, warehouse, name)
    count = _shard_count(db, warehouse, rows)
    shards = [Shard(number, count, f"{name}_shard_{number}") for number in range(count)]
    if warehouse.workers:
        return dict(zip(shards, _on_workers(db, warehouse, warehouse.workers, name, shards, work), strict=True))
    db.execute("".join(f"CREATE SCHEMA {shard.schema};" for shard in shards))
    if count == 1:  # in this thread, so that Ctrl-C interrupts it
        return {shards[0]: _in_schema(db, work, shards[0])}
    with ThreadPoolExecutor(_threads(db)) as threads:
        return dict(zip(shards, threads.map(partial(_in_schema, db, work), shards), strict=True))


def run_by_key(
    db: Connection, warehouse: Warehouse, name: str, views: Mapping[str, str], work: Callable[[Connection], R]
) -> dict[Shard, R]:
    """Run `work` on `views`, which are SELECTs by name, in shards that each have a range of their column `key`."""
    first = next(iter(views.values()))
    (rows,) = only_row(db.execute(f"SELECT count(*) FROM ({first})"))
    count, bounds = _shard_count(db, warehouse, rows), None
    if count > 1:
        sample = (
            f"SELECT quantile_disc(key, ?) FROM (SELECT key FROM ({first})) USING SAMPLE {100 * count + 10_000} ROWS"
        )
        (bounds,) = only_row(db.execute(sample, [[n / count for n in range(1, count)]]))
    return run_shards(db, warehouse, name, rows, partial(_on_keys, views, bounds or [], work))


def gather_by_key(
    db: Connection, warehouse: Warehouse, table: str, views: Mapping[str, str], work: Callable[[Connection], None]
) -> None:
    """Run `work` as `run_by_key` does. It creates `table` in each shard, and the view `table` then has all rows."""
    gather(db, table, [f"FROM {shard.schema}.{table}" for shard in run_by_key(db, warehouse, table, views, work)])


def gather(db: Connection, view: str, parts: list[str]) -> None:
    drop(db, view)
    db.execute(f"CREATE VIEW {view} AS {' UNION ALL '.join(parts)}")


def _on_keys(
    views: Mapping[str, str], bounds: list[Any], work: Callable[[Connection], R], db: Connection, shard: Shard
) -> R:
    above, below = str(not shard.number), "true"
    if 0 < shard.number <= len(bounds):
        db.execute("SET VARIABLE lowest_key = ?", [bounds[shard.number - 1]])
        above = "key >= getvariable('lowest_key')"
    if shard.number < len(bounds):
        db.execute("SET VARIABLE next_key = ?", [bounds[shard.number]])
        below = "key < getvariable('next_key')" + (" OR key IS NULL" if not shard.number else "")
    for view, rows in views.items():
        db.execute(f"CREATE TEMP VIEW {view} AS FROM ({rows}) WHERE {above} AND ({below})")
    return work(db)


def _shard_count(db: Connection, warehouse: Warehouse, rows: int) -> int:
    if warehouse.workers:
        return warehouse.workers.shards
    if rows < 2 * LEAST_ROWS:
        return 1
    threads = min(_threads(db), rows // LEAST_ROWS)
    return -(-min(-(-rows // _USUAL_ROWS), _MOST_SHARDS) // threads) * threads


def _threads(db: Connection) -> int:
    settings = "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
    cores, memory = only_row(db.execute(settings))
    return max(min(cores, memory // _BYTES_PER_THREAD, _MOST_THREADS), 1)


def _discard(db: Connection, warehouse: Warehouse, name: str) -> None:
    schemas = "SELECT schema_name FROM duckdb_schemas() WHERE starts_with(schema_name, ?)"
    for (schema,) in db.execute(schemas, [f"{name}_shard_"]).fetchall():
        db.execute(f"DROP SCHEMA {schema} CASCADE")
    for folder in warehouse.shards.glob(f"{name}_shard_*"):
        db.execute(f"DETACH {folder.name}")
        shutil.rmtree(folder)


def _in_schema(db: Connection, work: Callable[[Connection, Shard], R], shard: Shard) -> R:
    with db.cursor() as own:
        own.execute(f"SET enable_progress_bar = false; SET search_path = '{shard.schema},main'")
        return work(own, shard)


def _on_workers(
    db: Connection,
    warehouse: Warehouse,
    workers: WorkerPool,
    name: str,
    shards: list[Shard],
    work: Callable[[Connection, Shard], R],
) -> list[R]:
    (attempts := warehouse.shards / "attempts").mkdir(parents=True, exist_ok=True)
    db.execute("CHECKPOINT; USE memory; DETACH warehouse")
    task = partial(_in_own_file, replace(warehouse, workers=None), attempts, shards, work)
    done = workers.map(f"{name}-shard", task, len(shards))
    for shard, (folder, _) in zip(shards, done, strict=True):
        folder.rename(warehouse.shards / shard.schema)
    db.execute(f"ATTACH {literal(str(warehouse.file))}; USE warehouse")
    warehouse.attach_others(db)
    return [result for _, result in done]


def _in_own_file(
    whole: Warehouse, attempts: Path, shards: list[Shard], work: Callable[[Connection, Shard], R], number: int
) -> tuple[Path, R]:
    """Run one shard on a worker. Each attempt has its own folder, so a dead worker's files do no harm."""
    own = replace(whole, folder=Path(tempfile.mkdtemp(dir=attempts)))
    with own.connect() as db:
        whole.attach_others(db)
        db.execute(f"ATTACH {literal(str(whole.file))} AS whole (READ_ONLY); SET search_path = 'warehouse,whole'")
        result = work(db, shards[number])
        # Unless it is detached, a later ATTACH of a file that this process also reads elsewhere may never end.
        attached = db.execute(
            "RESET search_path; SELECT database_name FROM duckdb_databases() WHERE readonly"
        ).fetchall()
        db.execute("".join(f"DETACH {name};" for (name,) in attached))
        return own.folder, result
