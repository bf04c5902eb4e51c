"""Bringing queries and the rows of their keys into NumPy, a few keys at a time.

The input is two views: `asked` (key, cutoff, ...) and `offered` (key, known, replaced, ...). Each key is numbered once,
in the keys' order, so that nothing is sorted by text.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa

from fmpipe.warehouse.database import Connection, run
from fmpipe.warehouse.visible_rows import Block, microseconds

ROWS_PER_BLOCK = 400_000


def blocks(db: Connection, seconds: int | None = None, order: str = "") -> Iterator[Block]:
    """Yield the blocks. `seconds` is the longest span that will be asked for, and `order` sorts a block's rows."""
    with stored_by_block(db, seconds, row_order=order) as numbers:
        yield from (read_block(db, number) for number in numbers)


@contextmanager
def stored_by_block(
    db: Connection, seconds: int | None = None, query_order: str = "", row_order: str = ""
) -> Iterator[list[int]]:
    """Yield the blocks' numbers while the tables `block_queries` and `block_rows` hold them, each in its order."""
    run(db, "features/blocks", size=ROWS_PER_BLOCK)
    db.execute("SET VARIABLE longest_span = ?::BIGINT", [microseconds(seconds)])
    run(db, "features/block_rows")
    for name, order in (("queries", query_order), ("rows", row_order)):
        in_order = f"key_number, {order}" if order else "key_number"
        db.execute(f"CREATE OR REPLACE TEMP TABLE block_{name} AS FROM keyed_{name} ORDER BY {in_order}")
    yield [block for (block,) in db.execute("SELECT DISTINCT block FROM key_blocks ORDER BY block").fetchall()]
    db.execute("DROP TABLE key_blocks; DROP TABLE block_queries; DROP TABLE block_rows")


def read_block(db: Connection, number: int, of_queries: str = "*", of_rows: str = "*") -> Block:
    """Return a stored block, with these columns."""
    queries, rows = (
        db.sql(f"SELECT {columns} FROM {table} WHERE block = {number}").to_arrow_table().combine_chunks()
        for table, columns in (("block_queries", of_queries), ("block_rows", of_rows))
    )
    return Block(queries, rows)


def append(db: Connection, table: str, columns: Mapping[str, object]) -> None:
    """Add rows to a table, with NaN as null."""
    db.register("new_rows", pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()}))
    db.execute(f"INSERT INTO {table} FROM new_rows")
    db.unregister("new_rows")
