"""Running SQL on workers: tables are split into shards by a key, and the shards' results are read back.

Tables travel as DuckDB files in the run's scratch folder, so that all types are kept.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from fmpipe.warehouse.database import Connection, Warehouse, literal, only_row, run

Work = Callable[[Connection], None]


def run_by_key(db: Connection, warehouse: Warehouse, tables: dict[str, str], work: Work, made: list[str]) -> None:
    """Run `work` on `tables`, in shards by their column `key` if there are workers. It creates the tables `made`."""
    if warehouse.workers:
        with run_in_shards(db, warehouse, tables, "key", work, made):
            for table in made:
                db.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT * EXCLUDE (shard) FROM gathered_{table}")
        return
    for table, query in tables.items():
        db.execute(f"CREATE OR REPLACE TEMP VIEW {table} AS {query}")
    work(db)


@contextmanager
def run_in_shards(
    db: Connection, warehouse: Warehouse, tables: dict[str, str], key: str, work: Work, made: list[str]
) -> Iterator[None]:
    """Run `work` on each shard of `tables`, which maps names to queries. The hash of the column `key` picks the shard.

    Inside the block, `gathered_<name>` has the rows of all shards for each table in `made`, with their `shard`.
    """
    assert warehouse.workers is not None
    rows = max(only_row(db.execute(f"SELECT count(*) FROM ({query})"))[0] for query in tables.values())
    count, dealt = warehouse.workers.shards_for(rows), warehouse.shards / "dealt.duckdb"
    warehouse.shards.mkdir()
    db.execute(f"ATTACH {literal(str(dealt))} AS dealt")
    for table, query in tables.items():
        shard = f"bucket(coalesce({key}, ''), {count}) AS shard"
        db.execute(f"CREATE TABLE dealt.{table} AS SELECT *, {shard} FROM ({query}) ORDER BY shard")
    db.execute("DETACH dealt")
    task = partial(_work_on, replace(warehouse, workers=None), dealt, list(tables), work)
    files = warehouse.workers.map(f"{made[0]}-shard", task, count)
    for n, file in enumerate(files):
        db.execute(f"ATTACH {literal(str(file))} AS shard_{n} (READ_ONLY)")
    for table in made:
        parts = " UNION ALL ".join(f"SELECT *, {n} AS shard FROM shard_{n}.{table}" for n in range(count))
        db.execute(f"CREATE OR REPLACE TEMP VIEW gathered_{table} AS {parts}")
    yield
    for n in range(count):
        db.execute(f"DETACH shard_{n}")
    shutil.rmtree(warehouse.shards)


def _work_on(whole: Warehouse, dealt: Path, tables: list[str], work: Work, shard: int) -> Path:
    """Run one shard, and return its database. Each attempt has its own folder, so a dead worker's files do no harm."""
    own = replace(whole, folder=Path(tempfile.mkdtemp(dir=whole.shards)))
    with own.connect() as db:
        run(db, "macros")
        db.execute(f"ATTACH {literal(str(dealt))} AS dealt (READ_ONLY)")
        for table in tables:
            db.execute(f"CREATE TEMP VIEW {table} AS SELECT * EXCLUDE (shard) FROM dealt.{table} WHERE shard = {shard}")
        work(db)
    return own.file
