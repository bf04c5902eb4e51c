"""Which events of a block go into which history, and where each query's part of its history ends.

A history is an entity's log, for as long as none of it is restated. A correction takes the old revision out of the log,
so it opens a new history for the cutoffs after it. A history holds only the events that one of its queries can see.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fmpipe.batches.mapped import Indices, spans
from fmpipe.warehouse.visible_rows import Block


@dataclass(frozen=True)
class Histories:
    """The H histories of a block, with E events in all, as the block's Q queries read them."""

    row: Indices  # (E,) each event's row in the block
    event_history: Indices  # (E,)
    offsets: Indices  # (H + 1,) where each history starts, then E
    history: Indices  # (Q,)
    stop: Indices  # (Q,) the position after the last event that a query sees

    @classmethod
    def of(cls, block: Block, window: int) -> Self:
        """The block's rows must be sorted by key, and then in the order of a log."""
        points, gone = len(block.key), block.first_after(block.rows["replaced"].to_numpy())
        opens = np.append(np.diff(block.key, prepend=-1) != 0, True)
        lasts = gone == np.searchsorted(block.key, block.rows["key_number"].to_numpy(), "right")
        opens[gone] = True
        first_point, history = np.flatnonzero(opens), np.cumsum(opens) - 1
        stop = np.minimum(gone, _pushed_out(block, lasts, window))
        copies = (np.append(-1, history)[stop] - history[block.start] + 1).clip(0)
        row, event_history = np.repeat(np.arange(len(copies)), copies), spans(history[block.start], copies)
        order = np.argsort(event_history, kind="stable")
        row, event_history = row[order], event_history[order]
        seen = np.bincount(np.maximum(block.start[row], first_point[event_history]), minlength=points).cumsum()
        offsets = np.searchsorted(event_history, np.arange(len(first_point)))
        return cls(row, event_history, offsets, history[block.point_of_query], seen[block.point_of_query])


def _pushed_out(block: Block, lasts: np.ndarray, window: int) -> Indices:
    """Return for each row the first point before which a whole window of lasting rows has followed it."""
    key, lasting = block.rows["key_number"].to_numpy(), np.flatnonzero(lasts)
    follower = np.append(lasting, len(key))[np.minimum(np.cumsum(lasts) + (window - 1), len(lasting))]
    return np.where(np.append(key, -1)[follower] == key, np.append(block.start, 0)[follower], len(block.key))
