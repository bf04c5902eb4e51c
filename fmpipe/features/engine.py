"""Computing windows as plain numbers.

A key's rows are sorted with its queries, a block of keys at a time, and all windows over one table and key share that
pass. Across entities one key may have the whole log, so those windows are looked up in running sums.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.running_sums import RunningSums, Ticks, key_of
from fmpipe.features.windows import Window
from fmpipe.queries.building import Queries
from fmpipe.queries.related_rows import with_attributes
from fmpipe.queries.task import Task
from fmpipe.queries.visibility import Block, Visible, blocks
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection

_STEPS, _LARGEST = 2**24, 2**14
"""Numbers are summed as whole multiples of their magnitude / _STEPS, and capped at _LARGEST times that magnitude."""

Group = Sequence[Window]
"""Windows of one table and key."""


class Numbers(NamedTuple):
    """One group's windows for some queries. Queries with the same key and cutoff share a point."""

    group: int
    queries: Indices
    point_of_query: Indices
    cutoff: Indices
    """Of each point, in microseconds."""
    columns: Iterator[Floats | Indices]
    """For each window in turn, its value at each point. A mean, extreme or share of no rows is NaN."""


@dataclass(frozen=True)
class Engine:
    """It can be sent to workers, which each compute some of the queries."""

    groups: Sequence[Group]
    passes: Sequence["_Pass"]
    sums: Mapping[int, RunningSums]

    @classmethod
    def prepare(cls, db: Connection, queries: Queries, groups: Sequence[Group]) -> Self:
        """Do the work that needs all queries."""
        by_key: dict[object, dict[int, Group]] = {}
        across = {n: group for n, group in enumerate(groups) if group[0].across_entities}
        for n, group in ((n, group) for n, group in enumerate(groups) if n not in across):
            by_key.setdefault((group[0].table, group[0].by[:1], group[0].of_cells), {})[n] = group
        ticks = Ticks.of(db) if across else Ticks(0, 0, 1)
        sums = {n: RunningSums.write(db, queries.warehouse, group, ticks, f"sums_{n}") for n, group in across.items()}
        return cls(groups, [_Pass.of(db, queries.task, own) for own in by_key.values()], sums)

    def compute(self, db: Connection, chosen: str) -> Iterator[Numbers]:
        """Yield the numbers of the queries that meet the SQL condition `chosen`. Use each before taking the next."""
        for each in self.passes:
            yield from each.compute(db, chosen)
        if not self.sums:
            return
        numbers = "".join(f", coalesce({each.name}_keys.number, 0)" for each in self.sums.values())
        joins = (
            f"LEFT JOIN {s.name}_keys ON {key_of(s.windows[0].by)} = {s.name}_keys.value" for s in self.sums.values()
        )
        rows = f"SELECT query, epoch_us(cutoff){numbers} FROM (FROM queries WHERE {chosen}) {' '.join(joins)}"
        for cells in db.sql(rows).to_arrow_reader(ROWS_AT_ONCE):
            query, cutoff, *keys = (column.to_numpy() for column in cells.columns)
            cutoffs, place = np.unique(cutoff, return_inverse=True)
            for (n, sums), key in zip(self.sums.items(), keys, strict=True):
                points, point_of_query = np.unique(key * len(cutoffs) + place, return_inverse=True)
                key, at = points // len(cutoffs), cutoffs[points % len(cutoffs)]
                yield Numbers(n, query, point_of_query, at, sums.columns(key, at))


def user_rows(revisions: str) -> str:
    """Return a SELECT of these revisions with the user's columns, beside names that no user's column hides."""
    return f'SELECT entity AS "(key)", known AS "(known)", replaced AS "(replaced)", cells.* FROM {revisions}'


@dataclass(frozen=True)
class _Pass:
    groups: Mapping[int, Group]
    queries: str
    rows: str
    columns: Mapping[str, str]
    """The column of `rows` that has each window's value."""

    @classmethod
    def of(cls, db: Connection, task: Task, groups: Mapping[int, Group]) -> Self:
        first, *_ = windows = [window for group in groups.values() for window in group]
        table = next((each for each in task.related if each.name == first.table), None)
        columns = {sql: f"value_{n}" for n, sql in enumerate(dict.fromkeys(w.value for w in windows if w.value))}
        values = "".join(f", {sql} AS {name}" for sql, name in columns.items())
        within = "".join(dict.fromkeys(f", {column}" for each in windows if not table for column in each.by[1:]))
        revisions = table.revisions if table else "revisions_of_queried"
        if first.of_cells:
            common = '"(key)" AS key, "(known)" AS known, "(replaced)" AS replaced'
            rows = f"SELECT {common}{values} FROM ({user_rows(revisions)})"
        else:
            if any(each.column in columns for other in task.attribute_tables for each in other.features):
                revisions = f"({with_attributes(f'FROM {revisions}', task.attribute_tables, 'time')})"
            rows = f"SELECT entity AS key, known, replaced{within}{values} FROM {revisions}"
        db.execute(f"DESCRIBE {rows}")  # so that a missing column fails here, and not on a worker
        key = table.key_sql if table and first.by != ("entity",) else "entity"
        return cls(groups, f"SELECT query, {key} AS key, cutoff{within} FROM queries", rows, columns)

    def compute(self, db: Connection, chosen: str) -> Iterator[Numbers]:
        db.execute(f"CREATE OR REPLACE TEMP VIEW input_queries AS {self.queries} WHERE {chosen}")
        db.execute(f"CREATE OR REPLACE TEMP VIEW input_rows AS {self.rows}")
        for block in blocks(db, max(window.seconds for group in self.groups.values() for window in group)):
            cells, queries = _Cells(block.rows, self.columns), block.queries["query"].to_numpy()
            for n, group in self.groups.items():
                own = block.within(group[0].by[1]) if group[0].by[1:] and not group[0].table else block
                yield Numbers(n, queries, own.point_of_query, own.cutoff, _columns(own, cells, group))


class _Cells:
    """The values of a block's rows as NumPy arrays. Categories are coded once for all spans."""

    def __init__(self, rows: pa.Table, columns: Mapping[str, str]) -> None:
        self.rows, self._columns = rows, columns
        self.items = cache(lambda value: _items(rows, columns[value]))

    def numbers(self, window: Window) -> np.ndarray:
        found = self.rows[self._columns[window.value]].to_numpy()
        return found if window.magnitude is None else found.clip(-(cap := window.magnitude * _LARGEST), cap)


def _columns(block: Block, cells: _Cells, windows: Group) -> Iterator[Floats | Indices]:
    visible = lru_cache(maxsize=1)(block.visible)
    return (_aggregate(visible(window.seconds), cells, window) for window in windows)


def _items(rows: pa.Table, column: str) -> tuple[Indices, Indices, pa.Array]:
    """Return the row and the code of each category in a column of categories or of sets, and the codes' values."""
    cells = rows[column].combine_chunks()
    if pa.types.is_list(cells.type):
        row, cells = pc.list_parent_indices(cells).to_numpy(), cells.flatten()
    else:
        row, cells = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False)), cells.drop_null()
    coded = cells.dictionary_encode()
    return row, coded.indices.to_numpy().astype(np.int64), coded.dictionary


def _aggregate(visible: Visible, cells: _Cells, window: Window) -> Floats | Indices:
    match window.function:
        case "count":
            return visible.count()
        case "max":
            return visible.maximum(cells.numbers(window))
        case "min":
            return -visible.maximum(-cells.numbers(window))
        case "sum" if window.magnitude is None:
            return visible.sum(cells.numbers(window))
        case "sum" | "mean":
            numbers, step = cells.numbers(window), (window.magnitude or _STEPS) / _STEPS
            total = visible.sum(np.rint(np.nan_to_num(numbers) / step).astype(np.int64)).astype(np.float64) * step
            return total if window.function == "sum" else _ratio(total, visible.sum(~np.isnan(numbers) * 1))
        case "share":
            row, codes, values = cells.items(window.value)
            has_it = np.bincount(row[codes == pc.index(values, window.equals).as_py()], minlength=len(cells.rows))
            return _ratio(visible.sum(has_it), visible.count())
        case "distinct":
            row, codes, _ = cells.items(window.value)
            run = np.full(len(cells.rows), -1)
            run[visible.rows] = np.arange(len(visible.rows))
            seen = run[row] >= 0
            return visible.of(run[row][seen]).distinct(codes[seen])


def _ratio(part: Floats | Indices, whole: Indices) -> Floats:
    return np.divide(part, whole, out=np.full(len(whole), np.nan), where=whole > 0)
