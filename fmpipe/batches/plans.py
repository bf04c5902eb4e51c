"""Which queries go into a batch together, and which events each of them reads.

A shared window is a run of one entity's events. The queries that read a prefix of it are its readers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fmpipe.features.arrays import Arrays, Indices, spans

MOST_READERS = 64
"""The most readers of a shared window in training. Attention pads a batch to its window with the most readers."""

_STEP_COST = 3
"""The cost of one step of a shared window, relative to that of one padded reader."""

ROWS_AT_ONCE = 1_000_000
"""How many queries are planned at a time, which bounds the memory that planning takes."""


@dataclass(frozen=True)
class Plan:
    """One batch: shared windows, each with its readers. The plan of a model without histories has only queries."""

    rows: Indices  # (Q,) queries, those of one shared window together and in history order
    readers: Indices  # (B,) how many of them read each shared window
    start: Indices  # (B,) each shared window's first event
    weight: float = 1.0  # of its mean loss

    def part(self, rank: int, ranks: int) -> "Plan":
        """Return one process's part. The mean of the parts' losses equals this plan's loss, even if a part is empty."""
        readers = self.readers if len(self.readers) else np.ones_like(self.rows)
        mine = np.arange(rank, len(readers), ranks)
        taken, weight = mine if len(mine) else [0], ranks * readers[mine].sum() / len(self.rows)
        rows = self.rows[spans((np.cumsum(readers) - readers)[taken], readers[taken])]
        if not len(self.readers):
            return Plan(rows, self.readers, self.start, weight)
        return Plan(rows, readers[taken], self.start[taken], weight)


@dataclass(frozen=True)
class Epoch:
    """Batches whose plans are made when they are needed."""

    batches: int
    plan: Callable[[int], Plan]

    def __iter__(self) -> Iterator[Plan]:
        return map(self.plan, range(self.batches))


def scoring_batches(
    arrays: Arrays, rows: Indices, *, window: int, budget: int, cost: int
) -> Iterator[tuple[Indices, Plan]]:
    """Yield plans in which each query reads exactly its last `window` events, with their positions in `rows`.

    Neighbouring queries that read the same events share a window. A batch holds windows with similar numbers of
    readers, and about `budget` steps, of which each query counts as `cost`.
    """
    if not window:
        for places in np.split(np.arange(len(rows)), range(budget // cost, len(rows), budget // cost)):
            yield places, _without_history(rows[places])
        return
    leads, readers, start = _exact_windows(arrays, rows, window, most=max(budget // cost, 1))
    magnitude = np.ceil(np.log2(readers))
    order = np.argsort(magnitude, kind="stable")
    batch = np.cumsum(min(window, len(arrays.event_index)) + cost * readers[order]) // budget
    for part in np.split(order, np.flatnonzero(np.diff(batch) + np.diff(magnitude[order])) + 1):
        places = spans(leads[part], readers[part])
        yield places, Plan(rows[places], readers[part], start[part])


def training_batches(arrays: Arrays, rows: Indices, *, window: int, size: int, random: np.random.Generator) -> Epoch:
    """Plan one shuffled epoch over `rows`, in batches of `size` queries that each read exactly their own window."""
    shuffled = random.permutation(rows)

    def plan(batch: int) -> Plan:
        part = shuffled[batch * size : (batch + 1) * size]
        return Plan(part, *_exact_windows(arrays, part, window, most=size)[1:]) if window else _without_history(part)

    return Epoch(-(-len(rows) // size), plan)


def shared_window_batches(
    arrays: Arrays, rows: Indices, *, window: int, size: int, random: np.random.Generator
) -> Epoch:
    """Plan one shuffled epoch over `rows` (ascending), in batches of about `size` queries that share windows.

    Each history is cut every `window` events, at an offset drawn per epoch. The queries between two cuts read one
    shared window. It starts `window` events before the middle query, so that on average they see as many events as in
    scoring.
    """
    phase = random.integers(window, size=len(arrays.offsets))

    def leads_from(first: int) -> Indices:
        part = rows[first : first + ROWS_AT_ONCE]
        history = arrays.history[part].astype(np.int64)
        cuts = _changes(history) | _changes((arrays.end[part] + phase[history]) // window)
        return first + _leads(cuts, most=min(size, MOST_READERS))

    leads = np.concatenate([leads_from(first) for first in range(0, len(rows), ROWS_AT_ONCE)])
    leads = _with_little_padding(leads, np.diff(leads, append=len(rows)), window)
    order = random.permutation(len(leads))
    leads, readers = leads[order], np.diff(leads, append=len(rows))[order]
    batches = (np.cumsum(readers) - 1) * -(-len(rows) // size) // len(rows)
    bounds = np.append(np.flatnonzero(_changes(batches)), len(leads))

    def plan(batch: int) -> Plan:
        lead, count = leads[bounds[batch] : bounds[batch + 1]], readers[bounds[batch] : bounds[batch + 1]]
        first, last = arrays.end[rows[lead]], arrays.end[rows[lead + count - 1]]
        start = np.maximum(arrays.start(rows[lead]), first - np.maximum(window - (last - first) // 2, 1))
        return Plan(rows[spans(lead, count)], count, start)

    return Epoch(len(bounds) - 1, plan)


def _with_little_padding(leads: Indices, readers: Indices, window: int) -> Indices:
    """Split the shared windows with many readers, if that costs less than padding all others to match them."""
    counts, sizes = np.bincount(readers), np.arange(readers.max() + 1)
    most = min(sizes[1:], key=lambda most: (counts * -(-sizes // most)).sum() * (_STEP_COST * window + most))
    parts = -(-readers // most)
    return np.repeat(leads, parts) + spans(np.zeros_like(parts), parts) * most


def _without_history(rows: Indices) -> Plan:
    nothing = np.zeros(0, np.int64)
    return Plan(rows, nothing, nothing)


def _exact_windows(arrays: Arrays, rows: Indices, window: int, most: int) -> tuple[Indices, Indices, Indices]:
    """Return each shared window's first position in `rows`, its number of readers, and its first event."""
    end = arrays.end[rows]
    start = np.maximum(arrays.start(rows), end - window)
    leads = _leads(_changes(start) | _changes(end), most)
    return leads, np.diff(leads, append=len(rows)), start[leads]


def _changes(values: Indices) -> NDArray[np.bool_]:
    return np.diff(values, prepend=values[0] - 1) != 0


def _leads(opens: NDArray[np.bool_], most: int) -> Indices:
    """Return the position of each window's first reader: where `opens` is true, and again after `most` queries."""
    position = np.arange(len(opens))
    rank = position - np.maximum.accumulate(np.where(opens, position, 0))
    return np.flatnonzero(rank % most == 0)
