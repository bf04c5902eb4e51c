"""What a kind of target needs beside a network: the loss, and the link from raw outputs to predictions."""

from functools import lru_cache
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor
from torch.nn import functional

from fmpipe.batches.arrays import SPLITS, Arrays, Floats, Truth
from fmpipe.job.values import Kind

LEAST_PROBABILITY = 1e-15

_SKEWED = 1.5
"""Amounts count as skewed if none is negative and their deviation is this many times their mean."""

_UNIT_MARGIN = 0.05
"""How far labels stay from the ends of (0, 1), which a sigmoid never reaches."""


class Objective(BaseModel):
    """A prediction is `link(offset + scale * raw)`. The offset makes an untrained network predict the constant."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    constant: list[float]
    """The best prediction without features: the training labels' mean, or their class shares."""
    offset: list[float]
    scale: float = 1.0
    ceiling: float | None = None
    """Set for skewed amounts, whose link is exp: the log of the largest training label."""

    @classmethod
    def fit(cls, kind: Kind, arrays: Arrays, *, unit_range: bool = False) -> Self:
        """To the training labels."""
        learned = (arrays.split == SPLITS.index("train")) & (arrays.weight > 0)
        labels, weights = arrays.label[learned], arrays.weight[learned].astype(np.float64)
        if kind == "multiclass":
            shares = np.bincount(labels.astype(np.int64), weights) / weights.sum()
            return cls(kind=kind, constant=shares.tolist(), offset=np.log(shares).tolist())
        mean = float(np.average(labels, weights=weights))
        if kind == "binary":
            return cls(kind=kind, constant=[mean], offset=[np.log(mean / (1 - mean))])
        if unit_range:
            scale = float(np.ptp(labels)) / (1 - 2 * _UNIT_MARGIN)
            return cls(kind=kind, constant=[mean], offset=[labels.min() - _UNIT_MARGIN * scale], scale=scale)
        if labels.min() >= 0 and labels.std() > _SKEWED * mean:
            return cls(kind=kind, constant=[mean], offset=[np.log(mean)], ceiling=np.log(labels.max()))
        return cls(kind=kind, constant=[mean], offset=[mean], scale=float(labels.std()))

    @property
    def outputs(self) -> int:
        return len(self.constant)

    @property
    def criterion(self) -> str:
        """The metric that picks checkpoints and champions. Lower is better."""
        return "rmse" if self.kind == "regression" else "log_loss"

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        """(Q, outputs), (Q,) -> (Q,)"""
        if self.kind == "multiclass":  # a class past the last has only rows without weight
            logits = raw + _constant(tuple(self.offset), raw.device)
            return functional.cross_entropy(logits, labels.long().clamp(max=self.outputs - 1), reduction="none")
        raw, offset = raw[:, 0], self.offset[0]
        if self.kind == "binary":
            return functional.binary_cross_entropy_with_logits(raw + offset, labels.float(), reduction="none")
        if self.ceiling is not None:  # Tweedie's, with power 1.5: least where exp(raw) is the mean
            return 2 * ((labels / self.constant[0]).float() * (-raw / 2).exp() + (raw / 2).exp())
        return functional.mse_loss(raw, ((labels - offset) / self.scale).float(), reduction="none")

    def link(self, raw: Tensor) -> Floats:
        """(Q, outputs) -> (Q, outputs) probabilities, or values in the label's units"""
        shifted = raw.cpu().double() * self.scale + torch.tensor(self.offset, dtype=torch.float64)
        if self.kind == "regression":
            return (shifted if self.ceiling is None else shifted.clamp(max=self.ceiling).exp()).numpy()
        return (shifted.sigmoid() if self.kind == "binary" else shifted.softmax(dim=1)).numpy()

    def error(self, predictions: Floats, truth: Truth) -> float:
        """The criterion. A class that training never saw has no probability."""
        if self.kind == "regression":
            return float(np.sqrt(np.average((predictions[:, 0] - truth.label) ** 2, weights=truth.weight)))
        shares = [1 - predictions, predictions] if self.kind == "binary" else [predictions, predictions[:, :1] * 0]
        given = np.hstack(shares)[np.arange(len(predictions)), truth.label.astype(np.int64)]
        return float(np.average(-np.log(given.clip(LEAST_PROBABILITY)), weights=truth.weight))

    def constant_predictions(self, rows: int) -> Floats:
        return np.tile(self.constant, (rows, 1))


@lru_cache(maxsize=8)
def _constant(numbers: tuple[float, ...], device: torch.device) -> Tensor:
    """Copied to the device once, since a step that waits for the host cannot be a CUDA graph."""
    return torch.tensor(numbers, device=device)
