"""Where a plan's queries and events go in a batch. This takes time per shared window and query, not per step."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fmpipe.batches.plans import Plan
from fmpipe.features.arrays import Arrays, Indices, spans


class Shape(NamedTuple):
    queries: int = 0
    events: int = 0
    shared_windows: int = 0
    steps: int = 1
    readers: int = 0

    def holding(self, other: "Shape") -> "Shape":
        """Return a shape that also holds `other`. An axis that grows gets spare room, so that it rarely grows again."""
        return Shape(
            *(own if own >= needed else needed + needed // 16 for own, needed in zip(self, other, strict=True))
        )


NO_PADDING = Shape()


@dataclass(frozen=True)
class Layout:
    """The indices that gather a batch.

    A shared window's first step has a row of its own. Its other steps are consecutive among the shared events.
    """

    rows: Tensor  # (Q,) the queries
    events: Tensor  # (B + E,) each shared window's first event, then the shared events
    second: Tensor  # (B,) where in `events` each shared window goes on
    place: Tensor  # (T,) 0, 1, ...
    readers: Tensor  # (B, K)
    reader_position: Tensor  # (Q,)
    seen: Tensor  # (Q,)
    share: Tensor  # (Q,) each query's part in the loss; 0 for a filler

    @property
    def shape(self) -> Shape:
        shared_windows = len(self.second)
        return Shape(
            len(self.rows), len(self.events) - shared_windows, shared_windows, len(self.place), self.readers.shape[1]
        )

    @classmethod
    def of(cls, arrays: Arrays, plan: Plan, least: Shape = NO_PADDING) -> Self:
        """Lay out a plan, padded to the `least` shape with unread shared windows and copies of the first query."""
        share = np.full(len(plan.rows), plan.weight / len(plan.rows), np.float32)
        parts = {"rows": _filled(plan.rows, least.queries, plan.rows[0]), "share": _filled(share, least.queries)}
        parts |= _shared_windows(arrays, plan, least) if len(plan.readers) else _NO_SHARED_WINDOWS
        return cls(**{name: torch.from_numpy(part) for name, part in parts.items()})


_NO_SHARED_WINDOWS = dict.fromkeys(["events", "second", "reader_position", "seen"], np.zeros(0, np.int64)) | {
    "place": np.arange(1),
    "readers": np.zeros((0, 0), np.int64),
}


def _shared_windows(arrays: Arrays, plan: Plan, least: Shape) -> dict[str, Indices]:
    seen = arrays.end[plan.rows] - np.repeat(plan.start, plan.readers)
    length = seen[np.cumsum(plan.readers) - 1]
    shared, second = _union(plan.start + 1, np.maximum(length - 1, 0))
    shared_windows = max(len(length), least.shared_windows)
    readers = np.zeros((shared_windows, max(plan.readers.max(), least.readers)), np.int64)
    reader_position = spans(np.arange(len(length)) * readers.shape[1], plan.readers)
    readers.flat[reader_position] = np.arange(len(reader_position))
    return {
        "events": np.concatenate(
            [_filled(np.where(length > 0, plan.start, 0), shared_windows), _filled(shared, least.events)]
        ),
        "second": shared_windows + _filled(second, shared_windows),
        "place": np.arange(max(length.max(), least.steps)),
        "readers": readers,
        "reader_position": _filled(reader_position, least.queries),
        "seen": _filled(seen, least.queries, seen[0]),
    }


def _union(start: Indices, length: Indices) -> tuple[Indices, Indices]:
    """Return the numbers in any of the ranges, ascending, and the position of each range's start among them."""
    order = np.argsort(start, kind="stable")
    start, covered = start[order], np.maximum.accumulate((start + length)[order])
    fresh = np.maximum(start, np.concatenate([[0], covered[:-1]]))
    added = covered - fresh
    position = np.empty_like(start)
    position[order] = np.cumsum(added) - added - (fresh - start)
    return spans(fresh, added), position


def _filled(values: NDArray[Any], least: int, filler: int = 0) -> NDArray[Any]:
    if len(values) >= least:
        return values
    return np.concatenate([values, np.full(least - len(values), filler, values.dtype)])
