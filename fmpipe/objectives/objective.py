"""The interface of an objective: what a kind of label needs besides a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class Setup:
    """What an objective depends on besides the labels."""

    unit_range: bool = False
    """Whether the network's raw outputs lie between 0 and 1."""
    loss: str = "auto"
    has_run_rate: bool = False


class Objective(BaseModel, ABC):
    """A prediction is `link(offset + scale * raw)`. The offset makes an untrained network predict the constant.

    The fields are stored in bundles.
    """

    model_config = ConfigDict(frozen=True)

    criterion: ClassVar[str]
    """The metric that picks checkpoints and champions. Lower is better."""
    loss_name: ClassVar[str] = "log_loss"
    """What training minimises."""
    predicts_amounts: ClassVar[bool] = False
    """Whether predictions are in the label's units, and not probabilities."""

    kind: Kind
    constant: list[float]
    """The best prediction without features: the training labels' mean, or their class shares."""
    offset: list[float]
    scale: float = 1.0

    @classmethod
    @abstractmethod
    def fit(cls, labels: Floats, weights: Floats, setup: Setup) -> "Objective":
        """Fit to the training labels."""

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
    def row_errors(self, predictions: Floats, labels: Floats) -> Floats:
        """Return each row's error. The criterion rises with their mean."""

    @abstractmethod
    def boosting(self, labels: Floats) -> tuple[dict[str, Any], Floats]:
        """Return LightGBM's parameters for this loss, and the labels for it. Trees learn `offset + scale * raw`."""

    def error(self, predictions: Floats, truth: Truth) -> float:
        """Return the value of the criterion."""
        return float(np.average(self.row_errors(predictions, truth.label), weights=truth.weight))

    def as_predictions(self, labels: Floats) -> Floats:
        """Return the predictions (Q, outputs) that would be exactly right."""
        return labels[:, None]

    def from_run_rate(self, raw: Tensor, run_rate: Tensor) -> Tensor:
        """Return the raw outputs of a model that predicts relative to each query's run rate, if this one does."""
        return raw

    @abstractmethod
    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        """Return all metrics by name, except those that these labels leave undefined."""

    def predictions(self, raw: Tensor) -> Floats:
        return self.link(self.shifted(raw)).numpy()

    def shifted(self, raw: Tensor) -> Tensor:
        return raw.cpu().double() * self.scale + torch.tensor(self.offset, dtype=torch.float64)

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
