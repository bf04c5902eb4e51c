"""The interface of an objective: what a kind of label needs besides a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from fmpipe.batches.arrays import Floats, Truth
from fmpipe.job.values import Kind
from fmpipe.results import Metrics

if TYPE_CHECKING:
    import pyarrow as pa


class Objective(BaseModel, ABC):
    """A prediction is `link(offset + scale * raw)`. The offset makes an untrained network predict the constant.

    The fields are stored in bundles.
    """

    model_config = ConfigDict(frozen=True)

    criterion: ClassVar[str]
    """The metric that picks checkpoints and champions. Lower is better."""
    predicts_amounts: ClassVar[bool] = False
    """Whether predictions are in the label's units, and not probabilities."""

    kind: Kind
    constant: list[float]
    """The best prediction without features: the training labels' mean, or their class shares."""
    offset: list[float]
    scale: float = 1.0

    @classmethod
    @abstractmethod
    def fit(cls, labels: Floats, weights: Floats, unit_range: bool) -> "Objective":
        """Fit to the training labels. With `unit_range`, the network's raw outputs lie between 0 and 1."""

    @property
    def outputs(self) -> int:
        return len(self.constant)

    @abstractmethod
    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        """Return each query's training loss: (Q, outputs), (Q,) -> (Q,)."""

    @abstractmethod
    def link(self, shifted: Tensor) -> Tensor:
        """Turn scaled and shifted outputs into predictions: (Q, outputs) -> (Q, outputs)."""

    @abstractmethod
    def error(self, predictions: Floats, truth: Truth) -> float:
        """Return the value of the criterion."""

    @abstractmethod
    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        """Return all metrics by name, except those that these labels leave undefined."""

    def predictions(self, raw: Tensor) -> Floats:
        return self.link(raw.cpu().double() * self.scale + torch.tensor(self.offset, dtype=torch.float64)).numpy()

    def constant_predictions(self, rows: int) -> Floats:
        return np.tile(self.constant, (rows, 1))

    def resampled_metrics(self, predictions: Floats, truth: Truth) -> dict[str, Callable[[Floats], float]]:
        """Return the metrics that get confidence intervals, each as a function of how often every row is drawn."""
        return {self.criterion: lambda draws: self.error(predictions, replace(truth, weight=truth.weight * draws))}

    def score_columns(self, predictions: Floats, classes: list[str]) -> dict[str, Any]:
        """Return the columns of the score table, as NumPy or Arrow arrays."""
        return {"score": predictions[:, 0]}

    def read_scores(self, scores: "pa.Table") -> tuple[Floats, list[str]]:
        """Return the predictions and the classes from which `score_columns` made this table."""
        return scores["score"].to_numpy()[:, None], []

    def ranking_output(self, classes: list[str], rank_by: str | None) -> int:
        """Return the position of the output that candidates are ranked by."""
        return 0
