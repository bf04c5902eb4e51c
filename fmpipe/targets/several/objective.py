"""Learning several forecasts with one network, whose outputs are those of each head in turn."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from pydantic import SerializeAsAny, field_validator
from torch import Tensor

from fmpipe.features.arrays import Arrays, Floats, Indices, Truth
from fmpipe.features.encoding import Encoding
from fmpipe.inference.members import RulePredictor
from fmpipe.inference.predictor import Predictor, ValuePredictor
from fmpipe.job.targets import column_of
from fmpipe.models.network import Network
from fmpipe.results import RELATIVE_LOSS, Metrics
from fmpipe.targets.objective import Objective, ValueObjective

if TYPE_CHECKING:
    import pyarrow as pa

    from fmpipe.reports.scores import ScoreView


class Several(Objective):
    """Labels and run rates have a column for each head. A masked label is NaN.

    Its criterion is the mean over the heads of their error, as a share of that of a constant prediction.
    """

    criterion = RELATIVE_LOSS
    loss_name = "the sum of the targets' losses"
    rule_class: ClassVar[type[RulePredictor]] = ValueObjective.rule_class

    kind: str = "several"
    heads: dict[str, SerializeAsAny[ValueObjective]]
    classes: dict[str, list[str]]

    @field_validator("heads", mode="before")
    @classmethod
    def _by_kind(cls, stored: dict[str, Any]) -> Any:
        from fmpipe.targets.catalog import stored_objective  # which lists this class too

        return {name: stored_objective(own) for name, own in stored.items()}

    @property
    def places(self) -> list[slice]:
        """The outputs of each head."""
        ends = accumulate((head.outputs for head in self.heads.values()), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def outputs(self) -> int:
        return self.places[-1].stop

    def predictor(self, network: Network, window: int, encoding: Encoding) -> Predictor:
        return ValuePredictor(network, self, window if network.reads_history else 0)

    def fit_rules(self, encoding: Encoding, arrays: Arrays) -> dict[str, RulePredictor]:
        """Only its heads have any."""
        return {}

    def view(self) -> "ScoreView":
        raise NotImplementedError("reports show each head by itself")

    def from_run_rate(self, raw: Tensor, run_rate: Tensor) -> Tensor:
        return torch.cat([head.from_run_rate(raw[:, place], run_rate[:, n]) for n, head, place in self._each()], dim=1)

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        known, filled = labels.isfinite(), labels.nan_to_num()
        each = [head.losses(raw[:, place], filled[:, n]) for n, head, place in self._each()]
        return (torch.stack(each, dim=1) * known).sum(dim=1)

    def predictions(self, raw: Tensor) -> Floats:
        return np.hstack([head.predictions(raw[:, place]) for _, head, place in self._each()])

    def constant_predictions(self, arrays: Arrays, rows: Indices) -> Floats:
        return np.hstack([head.constant_predictions(arrays, rows) for head in self.heads.values()])

    def row_errors(self, predictions: Floats, truth: Truth) -> Floats:
        raise NotImplementedError("only a head has an error for each row")

    def error(self, predictions: Floats, truth: Truth) -> float:
        shares = []
        for n, head, place in self._each():
            rows = np.flatnonzero(np.isfinite(truth.label[:, n]) & (truth.weight > 0))
            own = replace(truth, label=truth.label[:, n]).part(rows)
            if len(rows) and (constant := head.error(np.tile(head.constant, (len(rows), 1)), own)):
                shares.append(head.error(predictions[rows, place], own) / constant)
        return float(np.mean(shares or [1.0]))

    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        return {self.criterion: self.error(predictions, truth)}

    def score_names(self, classes: list[str]) -> list[str]:
        heads = self.heads.items()
        return [column_of(name, each) for name, head in heads for each in head.score_names(self.classes[name])]

    def score_rows(self, predictions: Floats, arrays: Arrays, classes: list[str]) -> tuple[Indices, dict[str, Any]]:
        columns = {
            column_of(name, column): cells
            for (name, head), place in zip(self.heads.items(), self.places, strict=True)
            for column, cells in head.score_columns(predictions[:, place], self.classes[name]).items()
        }
        return np.arange(len(predictions)), columns

    def from_score_rows(self, rows: "pa.Table", source: Indices, arrays: Arrays, classes: list[str]) -> None:
        """Each head reads its own columns."""

    def _each(self) -> Iterator[tuple[int, ValueObjective, slice]]:
        return zip(range(len(self.heads)), self.heads.values(), self.places, strict=True)
