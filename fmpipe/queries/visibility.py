"""Which rows of a keyed table each query can see, and sums, maxima and distinct counts over those rows.

The distinct pairs of key and cutoff are sorted, and called points. A row is visible to one run of neighbouring points:
from the first cutoff after it became known, until it is replaced or too old. So no row is paired with each of its
queries, and the work grows in step with the rows, even if one key has most of them.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.features.arrays import Floats, Indices
from fmpipe.tables.warehouse import Connection, run

_FOR_GOOD = 2**60


@dataclass(frozen=True)
class Visible:
    """Of N rows, those at `rows` are each visible to the points from `start` up to, but not including, `stop`."""

    rows: Indices
    start: Indices
    stop: Indices
    points: int

    def of(self, positions: Indices) -> "Visible":
        """Return the runs at these positions, which may repeat."""
        return Visible(self.rows[positions], self.start[positions], self.stop[positions], self.points)

    def count(self) -> Indices:
        changes = (np.bincount(edge, minlength=self.points + 1) for edge in (self.start, self.stop))
        return np.cumsum(np.subtract(*changes))[:-1]

    def sum(self, values: Indices) -> Indices:
        """Return each point's sum of whole numbers (N,). It is exact, so it depends on no other row."""
        changes, own = np.zeros(self.points + 1, np.int64), values[self.rows]
        np.add.at(changes, self.start, own)
        np.subtract.at(changes, self.stop, own)
        return np.cumsum(changes)[:-1]

    def maximum(self, values: Floats) -> Floats:
        """Return each point's largest value (N,) that is not NaN, or NaN.

        Two runs whose length is a power of two cover any run. Each round halves that length.
        """
        best, own = np.full(self.points, -np.inf), np.where(np.isnan(values), -np.inf, values)[self.rows]
        for level, runs in reversed(list(enumerate(self._by_level))):
            length = 1 << level
            best[length:] = np.maximum(best[length:], best[:-length])
            np.maximum.at(best, self.start[runs], own[runs])
            np.maximum.at(best, self.stop[runs] - length, own[runs])
        return np.where(best == -np.inf, np.nan, best)

    def distinct(self, codes: Indices) -> Indices:
        """Return each point's number of distinct `codes`, of which each run has one."""
        apart = codes * (self.points + 1)  # so that the runs of two codes never overlap
        order = np.argsort(apart + self.start, kind="stable")
        apart, runs = apart[order], self.of(order)
        covered = np.maximum.accumulate(apart + runs.stop)
        fresh = np.maximum(apart + runs.start, np.concatenate([[0], covered[:-1]])[: len(order)])
        return Visible(runs.rows, fresh - apart, covered - apart, self.points).count()

    @cached_property
    def _by_level(self) -> list[Indices]:
        """The runs by the largest power of two that fits into them."""
        level = np.frexp(self.stop - self.start)[1] - 1
        return [np.flatnonzero(level == each) for each in range(level.max(initial=-1) + 1)]


class Block:
    """The queries and rows of some keys, which are numbered. Times are in microseconds."""

    def __init__(self, queries: pa.Table, rows: pa.Table, keys: tuple[Indices, Indices] | None = None) -> None:
        self.queries, self.rows = queries, rows
        query_key: Indices = keys[0] if keys else queries["key_number"].to_numpy()
        self._row_key: Indices = keys[1] if keys else rows["key_number"].to_numpy()
        self._times, place = np.unique(queries["cutoff"].to_numpy(), return_inverse=True)
        self._points, self.point_of_query = np.unique(self._numbered(query_key, place), return_inverse=True)
        self.key, place = np.divmod(self._points, len(self._times) + 1)
        self.cutoff = self._times[place]
        """Of each point, like `key`."""
        self.start = self.first_after(rows["known"].to_numpy())
        """The first point that sees each row."""

    def visible(self, seconds: int | None = None) -> Visible:
        """Return the rows known before each cutoff, not yet replaced then, and known at most `seconds` before it."""
        known, replaced = (self.rows[name].to_numpy() for name in ("known", "replaced"))
        stop = self.first_after(np.minimum(replaced, known + microseconds(seconds)))
        rows = np.flatnonzero(stop > self.start)
        return Visible(rows, self.start[rows], stop[rows], len(self._points))

    def within(self, column: str) -> "Block":
        """Return the block whose keys are pairs of a key and a value of `column`. A null equals nothing."""
        values, pairs = pc.unique(self.queries[column]).drop_null(), []
        for table, null in ((self.queries, len(values)), (self.rows, len(values) + 1)):
            code = pc.index_in(table[column], values).fill_null(null).to_numpy()
            pairs.append(table["key_number"].to_numpy() * (len(values) + 2) + code)
        number = np.unique(np.concatenate(pairs), return_inverse=True)[1]
        return Block(self.queries, self.rows, (number[: len(self.queries)], number[len(self.queries) :]))

    def first_after(self, times: Indices) -> Indices:
        """Return for each row the first point of its key whose cutoff is later than its time."""
        return np.searchsorted(
            self._points, self._numbered(self._row_key, np.searchsorted(self._times, times, "right"))
        )

    def _numbered(self, key: Indices, place: Indices) -> Indices:
        return key * (len(self._times) + 1) + place


def microseconds(seconds: int | None) -> int:
    return _FOR_GOOD if seconds is None else seconds * 10**6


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
