"""Gathering a plan's rows into tensors.

Axes: B shared windows of up to T steps, each read by up to K queries; Q queries and E distinct events in all; F slots;
M summaries.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from fmpipe.batches.layout import Layout
from fmpipe.features.arrays import Arrays
from fmpipe.features.encoding import GAP, NULL, PADDING, UNSEEN

FARTHEST = 5.0
"""How many training deviations a network may see a summary lie from its training mean."""


@dataclass(frozen=True)
class SharedWindows:
    """Vectors (B, T, C), kept as the distinct ones and the place of each step among those."""

    distinct: Tensor  # (E, C)
    steps: Tensor  # (B, T)

    @property
    def overlap(self) -> bool:
        """Whether work on the distinct vectors is much less than work on the steps."""
        return 2 * len(self.distinct) < self.steps.numel()

    def whole(self) -> Tensor:
        return self.map(lambda vectors: vectors)

    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        return function(self.distinct).index_select(0, self.steps.flatten()).unflatten(0, self.steps.shape)


@dataclass(frozen=True, kw_only=True)
class Batch:
    index: Tensor  # (Q + E, F) the queries' fields, then each distinct event's
    value: Tensor  # (Q + E, F)
    summary: Tensor  # (Q, M)
    run_rate: Tensor  # (Q,)
    label: Tensor  # (Q,)
    weight: Tensor  # (Q,) of each query's loss in their sum
    steps: Tensor  # (B, T) each step's row in `index`; any row past a shared window's end
    readers: Tensor  # (B, K) each reader's row in `index`; any query past the last reader
    reader_position: Tensor  # (Q,) each query's place in the flattened (B, K)
    seen: Tensor  # (Q,) how many steps of its shared window each query sees

    @property
    def queries(self) -> int:
        return len(self.label)

    @property
    def shared_window(self) -> Tensor:
        """The shared window that each query reads: (Q,)."""
        return self.reader_position // self.readers.shape[1]

    def withholding(self, slots: Tensor, unseen: Tensor) -> Self:
        """Return this batch with the `unseen` rows (F,) wherever `slots` (..., F) is true. Padding stays padding."""
        index = torch.where(slots & (self.index != PADDING), unseen, self.index)
        return replace(self, index=index, value=self.value * (index != PADDING))

    def by_shared_window(self, x: Tensor) -> Tensor:
        """Arrange values per query by shared window and reader: (Q, ...) -> (B, K, ...)."""
        return x.index_select(0, self.readers.flatten()).unflatten(0, self.readers.shape)

    def by_query(self, x: Tensor) -> Tensor:
        """Undo `by_shared_window`: (B, K, ...) -> (Q, ...)."""
        return x.flatten(0, 1).index_select(0, self.reader_position)

    def padded(self, window: int) -> tuple[Tensor, Tensor]:
        """Return index and value (Q, window + 1, F), with each query as the last step of its own left-padded window."""
        step = self.seen[:, None] + torch.arange(-window, 0, device=self.seen.device)
        own = torch.arange(self.queries, device=step.device)[:, None]
        rows = torch.cat([self.steps[self.shared_window[:, None], step.clamp(min=0)], own], dim=1)
        empty = functional.pad(step < 0, (0, 1))[..., None]
        return self.index[rows].masked_fill(empty, PADDING), self.value[rows].masked_fill(empty, 0.0)


@dataclass(frozen=True)
class Tables:
    """The arrays that batches are gathered from, as tensors."""

    event_index: Tensor
    event_value: Tensor
    scaled: Tensor
    query_index: Tensor
    query_value: Tensor
    summary: Tensor
    run_rate: Tensor
    label: Tensor
    weight: Tensor
    unseen: Tensor

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        """Wrap the arrays as tensors, without copying them."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # they are read-only, and only read
            return cls(*(torch.from_numpy(getattr(arrays, field.name)) for field in fields(cls)))

    def gather(self, layout: Layout) -> Batch:
        queries, shared_windows = len(layout.rows), len(layout.second)
        index = _rows(self.query_index, self.event_index, layout).long()
        value = (
            (index != PADDING).float().index_copy_(1, self.scaled, _rows(self.query_value, self.event_value, layout))
        )
        # A context's first step must not tell of the event before it, so it is a variant of its event with a null gap.
        index[queries : queries + shared_windows, GAP] = self.unseen[GAP] + (NULL - UNSEEN)
        steps = (layout.second[:, None] + (layout.place + (queries - 1))).clamp_(max=len(index) - 1)
        steps[:, 0] = torch.arange(queries, queries + shared_windows, device=steps.device).clamp_(max=len(index) - 1)
        return Batch(
            index=index,
            value=value,
            summary=self.summary.index_select(0, layout.rows).nan_to_num_().clamp_(-FARTHEST, FARTHEST),
            run_rate=self.run_rate.index_select(0, layout.rows),
            label=self.label.index_select(0, layout.rows),
            weight=self.weight.index_select(0, layout.rows) * layout.share,
            steps=steps,
            readers=layout.readers,
            reader_position=layout.reader_position,
            seen=layout.seen,
        )


def _rows(of_queries: Tensor, of_events: Tensor, layout: Layout) -> Tensor:
    own = of_queries.index_select(0, layout.rows)
    return torch.cat([own, of_events.index_select(0, layout.events)]) if len(of_events) and len(layout.events) else own
