"""The values of `report.segments` for each query. They lie beside the arrays, and no model reads them."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fmpipe.features.arrays import Indices
from fmpipe.features.formula_plan import condition_sql
from fmpipe.features.rules import create_rule_inputs
from fmpipe.job.data_spec import SEGMENTS
from fmpipe.queries.task import Task
from fmpipe.tables.warehouse import Connection, identifier

LEAST_ROWS, MOST_VALUES = 30, 12
_LEAST_ENTITIES = 5
"""A value of fewer entities could identify them."""
_FILE = "segments.parquet"

Segments = dict[tuple[str, str], Indices]
"""By column and value, positions among some rows."""


def segment_cells(db: Connection, task: Task) -> pa.Table:
    """Return a column of texts for each of the job's segments, with a row for each query."""
    create_rule_inputs(db, task)
    names = task.spec.segments
    cells = (f"{condition_sql(db, task.spec, f'{SEGMENTS}: {name}')} AS {identifier(name)}" for name in names)
    found = db.sql(f'SELECT {", ".join(cells)} FROM rule_inputs ORDER BY "(query)"').to_arrow_table()
    return pa.table(dict(zip(names, map(_as_texts, found.columns), strict=True)))


def write_segments(db: Connection, task: Task, folder: Path) -> None:
    if task.spec.segments:
        pq.write_table(segment_cells(db, task), folder / _FILE)


def stored_cells(folder: Path, rows: Indices) -> pa.Table | None:
    return pq.read_table(folder / _FILE).take(rows) if (folder / _FILE).exists() else None


def segments_in(cells: pa.Table, entity: Indices) -> Segments:
    """Return the largest segments of each column, and the other rows as one more."""
    return {(name, value): rows for name in cells.column_names for value, rows in _largest(cells[name], entity)}


def _largest(cells: pa.ChunkedArray, entity: Indices) -> Iterator[tuple[str, Indices]]:
    values, codes, counts = np.unique(cells.to_numpy(), return_inverse=True, return_counts=True)
    others = np.ones(len(codes), bool)
    for n in sorted(np.argsort(-counts, kind="stable")[:MOST_VALUES]):
        if counts[n] >= LEAST_ROWS and len(set(entity[rows := np.flatnonzero(codes == n)])) >= _LEAST_ENTITIES:
            others[rows] = False
            yield values[n], rows
    if others.any():
        yield "(others)", np.flatnonzero(others)


def _as_texts(cells: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """A number with many values is cut into quarters."""
    if not (pa.types.is_floating(cells.type) and pc.count_distinct(cells).as_py() > MOST_VALUES):
        return cells.cast(pa.string()).fill_null("(null)")
    numbers = cells.to_numpy()
    edges = np.unique(np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower"))
    names = [
        f"up to {edges[0]:g}",
        *(f"{low:g} to {high:g}" for low, high in pairwise(edges)),
    ]
    names += [f"over {edges[-1]:g}", "(null)"]
    return pa.array(names).take(np.where(np.isnan(numbers), len(names) - 1, np.searchsorted(edges, numbers)))
