"""The interface of an objective: what a kind of label needs besides a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from fmpipe.features.arrays import SPLITS, Arrays, Floats, Indices, Predictions, Truth
from fmpipe.features.encoding import Encoding
from fmpipe.inference.members import RulePredictor
from fmpipe.inference.predictor import Predictor, ValuePredictor
from fmpipe.inference.rules import CalibratedRule, calibrated_rules
from fmpipe.job import Target
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import Section
from fmpipe.models.network import Network
from fmpipe.results import Metrics

if TYPE_CHECKING:
    import pyarrow as pa

    from fmpipe.reports.scores import ScoreView

_LEVEL_STEPS, _MOST_SERIES = 20, 8


@dataclass(frozen=True)
class Setup:
    """What an objective depends on besides the labels."""

    unit_range: bool = False
    """Whether the network's raw outputs lie between 0 and 1."""
    loss: str = "auto"
    has_run_rate: bool = False
    start_at_base_rate: bool = True
    """Whether an untrained network predicts the classes' shares, or the same for each."""


class Objective(BaseModel, ABC):
    """How a network learns a label, and how its predictions are measured. Bundles store the fields."""

    model_config = ConfigDict(frozen=True)

    criterion: ClassVar[str]
    """The metric that picks checkpoints and champions. `as_loss` knows whether it should be low or high."""
    loss_name: ClassVar[str] = "log_loss"
    """What training minimises."""
    predicts_amounts: ClassVar[bool] = False
    """Whether predictions are in the label's units, and not probabilities."""

    rule_class: ClassVar[type[RulePredictor]]

    kind: str
    """Its name in `OBJECTIVES`."""

    @classmethod
    def fit(cls, target: Target, arrays: Arrays, setup: Setup) -> "Objective":
        """Fit to the training labels. One that consists of others is put together from those instead."""
        raise NotImplementedError

    def with_head(
        self, encoder: Callable[[int], Network], settings: Section, encoding: Encoding, spec: DataSpec
    ) -> Network:
        """Return the network to train. `encoder` makes the job's model, with that many outputs for each query."""
        return encoder(self.outputs)

    @abstractmethod
    def predictor(self, network: Network, window: int, encoding: Encoding) -> Predictor: ...

    @abstractmethod
    def fit_rules(self, encoding: Encoding, arrays: Arrays) -> dict[str, RulePredictor]:
        """Return by name the rules that a model is compared with."""

    def further_inputs(self, encoding: Encoding, spec: DataSpec) -> list[str]:
        """Return the names of what its head reads, which its predictor can withhold."""
        return []

    @abstractmethod
    def view(self) -> "ScoreView":
        """Return its part of the reports. Import that here, since scoring does without matplotlib."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers a query's prediction has."""

    @abstractmethod
    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        """Return each query's training loss from the network's outputs: (Q, ...), (Q,) -> (Q,)."""

    def from_run_rate(self, raw: Tensor, run_rate: Tensor) -> Tensor:
        """Return the raw outputs of a model that predicts relative to each query's run rate, if this one does."""
        return raw

    @abstractmethod
    def row_errors(self, predictions: Predictions, truth: Truth) -> Floats:
        """Return a number for each row. The criterion rises with their mean."""

    def can_judge(self, truth: Truth) -> bool:
        """Whether these labels can tell a better model from a worse one."""
        return bool(np.ptp(truth.label))

    def error(self, predictions: Predictions, truth: Truth) -> float:
        """Return the value of the criterion."""
        return float(np.average(self.row_errors(predictions, truth), weights=truth.weight))

    @abstractmethod
    def metrics(self, predictions: Predictions, truth: Truth) -> Metrics:
        """Return all metrics by name, except those that these labels leave undefined."""

    def rival_metrics(self, predictions: Predictions, truth: Truth) -> Metrics:
        """Return the metrics of someone else's scores."""
        return self.metrics(predictions, truth)

    def resampled_metrics(self, predictions: Predictions, truth: Truth) -> dict[str, Callable[[Floats], float]]:
        """Return the metrics that get confidence intervals, each as a function of how often every row is drawn."""
        return {self.criterion: lambda draws: self.error(predictions, replace(truth, weight=truth.weight * draws))}

    @abstractmethod
    def constant_predictions(self, arrays: Arrays, rows: Indices) -> Predictions:
        """Return the best prediction that is the same for all queries."""

    def scores(self, predictions: Predictions) -> Floats:
        """Return all scores in the predictions."""
        return predictions

    def score_names(self, classes: list[str]) -> list[str]:
        """Return the columns of the score table from `score` on."""
        return ["score"]

    def scores_and_hits(self, predictions: Predictions, truth: Truth) -> tuple[Floats, Floats]:
        """Return one score per row, and the outcome that it stands for."""
        return predictions[:, 0], truth.label

    def label_column(self, predictions: Predictions, truth: Truth, classes: list[str]) -> Any:
        """Return the outcome of each of the `score_rows`."""
        return truth.label

    @abstractmethod
    def score_rows(
        self, predictions: Predictions, arrays: Arrays, classes: list[str]
    ) -> tuple[Indices, dict[str, Any]]:
        """Return rows of the score table: the prediction that each is from, and their columns after the key."""

    @abstractmethod
    def from_score_rows(
        self, rows: "pa.Table", source: Indices, arrays: Arrays, classes: list[str]
    ) -> Predictions | None:
        """Undo `score_rows`. `source` has each row's prediction. Return None if the rows are of other classes."""


class ValueObjective(Objective):
    """For a label that is one class or number. Trees and calibrated rules can predict it too.

    A prediction is `link(offset + scale * raw)`. The offset makes an untrained network predict the constant.
    """

    rule_class = CalibratedRule

    constant: list[float]
    """The best prediction without features: the training labels' mean, or their class shares."""
    offset: list[float]
    scale: float = 1.0

    @classmethod
    def fit(cls, target: Target, arrays: Arrays, setup: Setup) -> "ValueObjective":
        learned = (arrays.split == SPLITS.index("train")) & (arrays.weight > 0)
        setup = replace(setup, has_run_rate=bool(arrays.run_rate[learned].any()))
        return cls.of_labels(arrays.label[learned], arrays.weight[learned].astype(np.float64), setup)

    @classmethod
    def of_labels(cls, labels: Floats, weights: Floats, setup: Setup) -> "ValueObjective":
        """For one that needs nothing else of the target or the arrays."""
        raise NotImplementedError

    def predictor(self, network: Network, window: int, encoding: Encoding) -> Predictor:
        return ValuePredictor(network, self, window if network.reads_history else 0)

    def fit_rules(self, encoding: Encoding, arrays: Arrays) -> dict[str, RulePredictor]:
        return calibrated_rules(encoding, self, arrays)

    def view(self) -> "ScoreView":
        from fmpipe.reports.scores import ValueView

        return ValueView(self)

    def score_names(self, classes: list[str]) -> list[str]:
        return list(self.score_columns(np.zeros((1, self.outputs)), classes))

    @property
    def outputs(self) -> int:
        return len(self.constant)

    @abstractmethod
    def link(self, shifted: Tensor) -> Tensor:
        """Turn scaled and shifted outputs into predictions: (Q, outputs) -> (Q, outputs)."""

    @abstractmethod
    def boosting(self, labels: Floats) -> tuple[dict[str, Any], Floats]:
        """Return LightGBM's parameters for this loss, and the labels for it. Trees learn `offset + scale * raw`.

        There is a label for each row of `tree_table`, or NaN for one that teaches nothing.
        """

    def tree_table(self, table: np.ndarray) -> np.ndarray:
        """Return what trees read: the queries' rows, or a row for each query and output."""
        return table

    @abstractmethod
    def moved(self, predictions: Floats, level: Floats) -> Floats:
        """Return the predictions with `level` (outputs,) added on the scale of the link."""

    def level_of(self, predictions: Floats, truth: Truth) -> Floats:
        """Return the level at which the predictions have the labels' total."""
        level, actual = np.zeros(self.outputs), truth.weight @ self.as_predictions(truth.label)
        for _ in range(_LEVEL_STEPS):
            predicted, prior = truth.weight @ self.moved(predictions, level), truth.weight.mean() * max(self.constant)
            level += np.log((actual.clip(0) + prior) / (predicted + prior))
        return level

    def as_predictions(self, labels: Floats) -> Floats:
        """Return the predictions (Q, outputs) that would be exactly right, with NaN where that is not known yet."""
        return labels[:, None]

    def in_order(self, predictions: Floats) -> Floats:
        """Return predictions whose outputs were estimated one by one, so that they do not contradict each other."""
        return predictions

    def scored_output(self, predictions: Floats) -> Indices:
        """Return for each query the position of the output that is its `score`."""
        return predictions.argmax(axis=1)

    def series(self, predictions: Floats, truth: Truth, classes: list[str]) -> dict[str, tuple[Floats, Floats]]:
        """Return by name the scores and outcomes that charts show: one pair, or one for each large class."""
        if self.outputs == 1:
            return {"": (predictions[:, 0], truth.label)}
        largest = np.argsort(self.constant)[::-1][:_MOST_SERIES]
        return {classes[n]: (predictions[:, n], (truth.label == n) * 1.0) for n in largest}

    def predictions(self, raw: Tensor) -> Floats:
        return self.link(self.shifted(raw)).numpy()

    def shifted(self, raw: Tensor) -> Tensor:
        return raw.cpu().double() * self.scale + torch.tensor(self.offset, dtype=torch.float64)

    def constant_predictions(self, arrays: Arrays, rows: Indices) -> Floats:
        return np.tile(self.constant, (len(rows), 1))

    def score_rows(self, predictions: Floats, arrays: Arrays, classes: list[str]) -> tuple[Indices, dict[str, Any]]:
        return np.arange(len(predictions)), self.score_columns(predictions, classes)

    def from_score_rows(self, rows: "pa.Table", source: Indices, arrays: Arrays, classes: list[str]) -> Floats | None:
        predictions, own = self.read_scores(rows)
        return predictions[np.unique(source, return_index=True)[1]] if own == classes else None

    def score_columns(self, predictions: Floats, classes: list[str]) -> dict[str, Any]:
        """Return the columns of the score table, as NumPy or Arrow arrays."""
        return {"score": predictions[:, 0]}

    def read_scores(self, scores: "pa.Table") -> tuple[Floats, list[str]]:
        """Return the predictions and the classes from which `score_columns` made this table."""
        return scores["score"].to_numpy()[:, None], []

    def output_to_rank_by(self, classes: list[str], rank_by: str | None) -> int:
        """Return the position of the output that candidates are ranked by."""
        return 0


@lru_cache(maxsize=8)
def on_device(numbers: tuple[float, ...], device: torch.device) -> Tensor:
    """Copy the numbers to the device only once, since a step that waits for the host cannot be a CUDA graph."""
    return torch.tensor(numbers, device=device)
