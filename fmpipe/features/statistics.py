"""Computing sums, means, extremes, distinct counts and shares of the rows that a query can see under its key."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.events.cached_rows import RECENT_REVISIONS, has_older_events
from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.encoding import Statistic, Statistics
from fmpipe.queries.related_rows import with_attributes
from fmpipe.queries.task import QueryKind
from fmpipe.queries.visibility import Block, Visible, append, blocks
from fmpipe.tables.shards import gather_by_key
from fmpipe.tables.warehouse import Connection, Warehouse

_STEPS, _LARGEST = 2**24, 2**14
"""Numbers are summed as whole multiples of their magnitude / _STEPS, and capped at _LARGEST times that magnitude."""


def compute_statistics(
    db: Connection, warehouse: Warehouse, kind: QueryKind, subject: Sequence[Statistics], table: str
) -> None:
    """Create the view `table` for the spans of one subject, with the columns query, value_0, value_1, ..."""
    related = next((each for each in kind.related if each.name == subject[0].table), None)
    columns = dict.fromkeys(each.column for summary in subject for each in summary.statistics if each.column)
    rows = f"FROM {related.revisions}" if related else with_attributes(main_rows(db), kind.attribute_tables, "time")
    views = {
        "asked": f"SELECT query, {related.key_sql if related else 'entity'} AS key, cutoff FROM queries",
        "offered": f"SELECT {', '.join(['entity AS key', 'known', 'replaced', *columns])} FROM ({rows})",
    }
    gather_by_key(db, warehouse, table, views, partial(_compute, subject=subject, table=table))


def main_rows(db: Connection) -> str:
    """Return a SELECT of the revisions of the queries' entities, also those in an incremental run's cache."""
    if not has_older_events(db):
        return "FROM revisions"
    cells = "COLUMNS('^(entity|time|known|label|cells|field_.*)$')"
    return f"SELECT {cells}, replaced FROM {RECENT_REVISIONS} UNION ALL SELECT {cells}, NULL FROM own_older_events"


def _compute(db: Connection, subject: Sequence[Statistics], table: str) -> None:
    names = [f"value_{n}" for n in range(sum(summary.width for summary in subject))]
    db.execute(f"CREATE TABLE {table} (query BIGINT, {' FLOAT, '.join(names)} FLOAT)")
    for block in blocks(db, max(summary.seconds for summary in subject)):
        cells = Cells(block.rows)
        values = (value[block.point_of_query] for summary in subject for value in _values(block, cells, summary))
        append(db, table, {"query": block.queries["query"], **dict(zip(names, values, strict=True))})


class Cells:
    """The columns of a block's rows as NumPy arrays, each converted once for all spans."""

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows
        self.items = cache(partial(_items, rows))

    def numbers(self, statistic: Statistic) -> Floats:
        cap = statistic.magnitude * _LARGEST
        return self.rows[statistic.column].to_numpy().clip(-cap, cap)


def _items(rows: pa.Table, column: str) -> tuple[Indices, Indices, pa.Array]:
    """Return the row and the code of each category in a column of categories or of sets, and the codes' values."""
    cells = rows[column].combine_chunks()
    if pa.types.is_list(cells.type):
        row, cells = pc.list_parent_indices(cells).to_numpy(), cells.flatten()
    else:
        row, cells = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False)), cells.drop_null()
    coded = cells.dictionary_encode()
    return row, coded.indices.to_numpy().astype(np.int64), coded.dictionary


def _values(block: Block, cells: Cells, summary: Statistics) -> Iterator[np.ndarray]:
    """Yield each statistic of one span for every point, as a network reads it."""
    visible = block.visible(summary.seconds)
    for each in summary.statistics:
        raw = raw_statistic(visible, cells, each)
        yield np.arcsinh((raw - each.centre) / each.spread).astype(np.float32)


def raw_statistic(visible: Visible, cells: Cells, statistic: Statistic) -> Floats | Indices:
    """Return a statistic for every point. A mean, extreme or share of no rows is NaN."""
    match statistic.function:
        case "count":
            return visible.count()
        case "max":
            return visible.maximum(cells.numbers(statistic))
        case "min":
            return -visible.maximum(-cells.numbers(statistic))
        case "sum" | "mean":
            numbers, step = cells.numbers(statistic), statistic.magnitude / _STEPS
            total = visible.sum(np.rint(np.nan_to_num(numbers) / step).astype(np.int64)).astype(np.float64) * step
            return total if statistic.function == "sum" else _ratio(total, visible.sum(~np.isnan(numbers) * 1))
        case "share":
            row, codes, values = cells.items(statistic.column)
            has_it = np.bincount(row[codes == pc.index(values, statistic.equals).as_py()], minlength=len(cells.rows))
            return _ratio(visible.sum(has_it), visible.count())
        case "distinct":
            row, codes, _ = cells.items(statistic.column)
            run = np.full(len(cells.rows), -1)
            run[visible.rows] = np.arange(len(visible.rows))
            seen = run[row] >= 0
            return visible.of(run[row][seen]).distinct(codes[seen])


def _ratio(part: Floats | Indices, whole: Indices) -> Floats:
    return np.divide(part, whole, out=np.full(len(whole), np.nan), where=whole > 0)
