"""The value of a window at each point of a block."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.windows import Window
from fmpipe.job.values import DAY
from fmpipe.queries.visibility import Block, Visible

_STEPS, _LARGEST = 2**24, 2**14
"""Numbers are summed as whole multiples of their magnitude / _STEPS, and capped at _LARGEST times that magnitude."""

NEEDS_TIMES = ("first", "last", "trend", "age")


class _Items(NamedTuple):
    """The categories in a column of categories or of sets, in the order of their codes."""

    row: Indices
    code: Indices
    rows_with: Mapping[str, Indices]

    @classmethod
    def of(cls, column: pa.ChunkedArray, wanted: Sequence[str]) -> "_Items":
        cells = column.combine_chunks()
        if pa.types.is_list(cells.type):
            row, cells = pc.list_parent_indices(cells).to_numpy(), cells.flatten()
        else:
            row, cells = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False)), cells.drop_null()
        place = pc.index_in(cells, pa.array(wanted, cells.type)).fill_null(len(wanted)).to_numpy().astype(np.uint16)
        ends = np.bincount(place, minlength=len(wanted)).cumsum()
        by_value = dict(zip(wanted, np.split(row[np.argsort(place, kind="stable")], ends), strict=False))
        return cls(row, cells.dictionary_encode().indices.to_numpy().astype(np.int64), by_value)


class Cells:
    """The values of a block's rows as NumPy arrays. Each column is converted once for all `windows`."""

    def __init__(self, rows: pa.Table, columns: Mapping[str, str], windows: Sequence[Window]) -> None:
        pairs = {window.where or (window.value, window.equals) for window in windows}

        def items(sql: str) -> _Items:
            return _Items.of(rows[columns[sql]], [value for of, value in pairs if of == sql and value is not None])

        self.items, self.times = cache(items), cache(lambda: rows["time"].to_numpy())
        self._plain = cache(lambda sql: rows[columns[sql]].to_numpy())
        self._scores = cache(lambda sql, words: words.scores(rows[columns[sql]]))

    def numbers(self, window: Window, rows: Indices) -> np.ndarray:
        found = (
            self._scores(window.value, window.words)[:, window.output] if window.words else self._plain(window.value)
        )
        return found[rows] if window.magnitude is None else found[rows].clip(-(cap := window.magnitude * _LARGEST), cap)


def window_values(block: Block, cells: Cells, windows: Sequence[Window], has_span: bool) -> Iterator[Floats | Indices]:
    """Yield each window's values. Those of one type take time in step with its rows, however many types there are.

    Without `has_span`, the rows themselves say when they leave the window.
    """

    @lru_cache(maxsize=1)
    def in_span(seconds: int) -> tuple[Visible, Indices]:
        visible, run = block.visible(seconds if has_span else None), np.full(len(block.rows), -1)
        run[visible.rows] = np.arange(len(visible.rows))
        return visible, run

    @lru_cache(maxsize=1)
    def of_type(seconds: int, where: tuple[str, str] | None) -> tuple[Indices, Visible]:
        """Return the rows that count, and their runs, which are numbered anew."""
        visible, run = in_span(seconds)
        if where:
            runs = run[cells.items(where[0]).rows_with[where[1]]]
            visible = visible.of(runs[runs >= 0])
        return visible.rows, Visible(np.arange(len(visible.rows)), visible.start, visible.stop, visible.points)

    for window in windows:
        rows, visible = of_type(window.seconds, window.where)
        match window.function:
            case "count":
                yield visible.count()
            case "share":
                yield _ratio(of_type(window.seconds, (window.value, window.equals))[1].count(), visible.count())
            case "distinct":
                items = cells.items(window.value)
                runs = in_span(window.seconds)[1][items.row]
                yield visible.of(runs[runs >= 0]).distinct(items.code[runs >= 0])
            case "age":
                sign = -1.0 if window.ahead else 1.0
                yield (sign * block.cutoff - visible.maximum(sign * cells.times()[rows])) / (DAY * 1e6)
            case "first" | "last" | "trend":
                yield _in_order(visible, cells.numbers(window, rows), cells.times()[rows], window)
            case "max":
                yield visible.maximum(cells.numbers(window, rows))
            case "min":
                yield -visible.maximum(-cells.numbers(window, rows))
            case "sum":
                yield _sum(visible, cells.numbers(window, rows), window)
            case "mean":
                yield _mean(visible, cells.numbers(window, rows), window)


def _sum(visible: Visible, numbers: np.ndarray, window: Window) -> Floats | Indices:
    if window.magnitude is None:
        return visible.sum(numbers)
    step = (window.magnitude or _STEPS) / _STEPS
    return visible.sum(np.rint(np.nan_to_num(numbers) / step).astype(np.int64)).astype(np.float64) * step


def _mean(visible: Visible, numbers: Floats, window: Window) -> Floats:
    return _ratio(_sum(visible, numbers, window), visible.sum(~np.isnan(numbers) * 1))


def _in_order(visible: Visible, numbers: Floats, times: Indices, window: Window) -> Floats:
    """Numbers of one time are taken in ascending order, so that the order of the rows does not matter."""
    order = np.lexsort((numbers, times))[:: -1 if window.function == "first" else 1]
    rank = np.empty(len(order))
    rank[order] = np.arange(len(order))
    chosen = np.nan_to_num(visible.maximum(np.where(np.isnan(numbers), np.nan, rank)), nan=-1).astype(np.int64)
    found = np.append(numbers[order], np.nan)[chosen]
    return found - _mean(visible, numbers, window) if window.function == "trend" else found


def _ratio(part: Floats | Indices, whole: Indices) -> Floats:
    return np.divide(part, whole, out=np.full(len(whole), np.nan), where=whole > 0)
