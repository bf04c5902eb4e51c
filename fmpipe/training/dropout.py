"""Withholding values in training, so that the rows for unseen values are trained and no rare value is memorised."""

import numpy as np
import torch

from fmpipe.batches.arrays import Arrays, Indices
from fmpipe.batches.batch import Batch

_RARE = 2


class FieldDropout:
    """Withholds any slot at `rate`, and a value that training queries use n times at a further 2 / (2 + n)."""

    def __init__(self, arrays: Arrays, rows: Indices, rate: float, device: torch.device) -> None:
        size = int(max(arrays.query_index.max(), arrays.event_index.max(initial=0))) + 1
        counts = arrays.row_counts(rows, size)
        rare = np.where(counts > 0, _RARE / (_RARE + counts.clip(1)), 0)
        self.chance = torch.tensor(rate + (1 - rate) * rare, dtype=torch.float32, device=device) if rate else None
        self.unseen = torch.tensor(arrays.unseen, device=device)

    def __call__(self, batch: Batch) -> Batch:
        if self.chance is None:
            return batch
        return batch.withholding(torch.rand_like(batch.value) < self.chance.take(batch.index), self.unseen)
