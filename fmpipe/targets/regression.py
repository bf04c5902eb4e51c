"""A number, learned by squared error or, if the numbers are skewed, by Tweedie's loss."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from fmpipe.features.arrays import Floats, Truth
from fmpipe.results import Metrics
from fmpipe.runtime.errors import UserError
from fmpipe.targets.metrics import defined, mae_and_r2, ndcg, total_ratio, within_groups
from fmpipe.targets.objective import Setup, ValueObjective

_SKEWED, _FEW_NEGATIVE = 1.5, 0.1
"""Amounts count as skewed if their standard deviation is this many times their mean, and the negative ones, such as
refunds, take away at most this share of the others' sum."""

_POWER = 1.2
"""Of Tweedie's loss. Near 1, large amounts count nearly as much as they do in the total."""

_LEAST_RATE = 0.25
"""Added to each run rate, as a share of the mean label, so that a quiet entity can still be predicted an amount."""
_ABOVE_LARGEST = 10
"""With a run rate, a prediction may be this many times the largest training label."""

_UNIT_MARGIN = 0.05
"""How far scaled labels stay from 0 and 1, which a sigmoid never reaches."""


class Regression(ValueObjective):
    criterion = "rmse"
    loss_name = "squared"
    predicts_amounts = True

    uses_run_rate: bool = False

    @classmethod
    def of_labels(cls, labels: Floats, weights: Floats, setup: Setup) -> ValueObjective:
        mean, positive = (float(np.average(each, weights=weights)) for each in (labels, labels.clip(0)))
        if setup.unit_range:
            if setup.loss == "tweedie":
                raise UserError("train.loss: this model learns by squared error alone. Remove the key.")
            scale = float(np.ptp(labels)) / (1 - 2 * _UNIT_MARGIN)
            return cls(kind="regression", constant=[mean], offset=[labels.min() - _UNIT_MARGIN * scale], scale=scale)
        common: dict[str, Any] = {"kind": "regression", "constant": [mean], "uses_run_rate": setup.has_run_rate}
        is_skewed = mean > (1 - _FEW_NEGATIVE) * positive and labels.std() > _SKEWED * mean
        if setup.loss == "squared" or (setup.loss == "auto" and not is_skewed):
            return cls(**common, offset=[mean], scale=float(labels.std()))
        if mean <= 0:
            raise UserError(
                f"train.loss: Tweedie's loss needs amounts, and the labels' mean is {mean:.4g}. Use 'squared'."
            )
        ceiling = np.log(labels.max() * (_ABOVE_LARGEST if setup.has_run_rate else 1))
        common["kind"] = "tweedie"
        return Tweedie(**common, offset=[np.log(mean)], ceiling=ceiling, net_share=mean / positive)

    def from_run_rate(self, raw: Tensor, run_rate: Tensor) -> Tensor:
        return raw + ((run_rate - self.constant[0]) / self.scale)[:, None] if self.uses_run_rate else raw

    def units(self, run_rate: Floats) -> Floats:
        """Return the size of each query's usual label, in which its quantiles are learned."""
        return np.full(len(run_rate), self.scale)

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        return functional.mse_loss(raw[:, 0], ((labels - self.offset[0]) / self.scale).float(), reduction="none")

    def link(self, shifted: Tensor) -> Tensor:
        return shifted

    def moved(self, predictions: Floats, level: Floats) -> Floats:
        return predictions + level

    def level_of(self, predictions: Floats, truth: Truth) -> Floats:
        return np.average(truth.label[:, None] - predictions, axis=0, weights=truth.weight)

    def row_errors(self, predictions: Floats, truth: Truth) -> Floats:
        return (predictions[:, 0] - truth.label) ** 2

    def error(self, predictions: Floats, truth: Truth) -> float:
        return float(np.sqrt(super().error(predictions, truth)))

    def boosting(self, labels: Floats) -> tuple[dict[str, Any], Floats]:
        return {"objective": "l2"}, labels

    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        scores = predictions[:, 0]
        mae, r2 = mae_and_r2(scores, truth)
        return defined(
            rmse=self.error(predictions, truth),
            mae=mae,
            r2=r2,
            total_ratio=total_ratio(scores, truth.label, truth.weight),
            ndcg=within_groups(ndcg, scores, truth),
        )


class Tweedie(Regression):
    """For skewed amounts. The link is exp, so no prediction is negative."""

    loss_name = "tweedie"

    ceiling: float
    """The log of a number that no prediction exceeds."""
    net_share: float = 1.0
    """Negative labels are learned as 0, and the others times this, so that the total stays the same."""

    def from_run_rate(self, raw: Tensor, run_rate: Tensor) -> Tensor:
        return raw + (run_rate / self.constant[0] + _LEAST_RATE).log()[:, None] if self.uses_run_rate else raw

    def units(self, run_rate: Floats) -> Floats:
        mean = self.constant[0]
        return run_rate + _LEAST_RATE * mean if self.uses_run_rate else np.full(len(run_rate), mean)

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        """Return Tweedie's loss, which is least where the prediction is the mean."""
        raw, amounts = raw[:, 0], (labels.clamp(min=0) * (self.net_share / self.constant[0])).float()
        return amounts * ((1 - _POWER) * raw).exp() / (_POWER - 1) + ((2 - _POWER) * raw).exp() / (2 - _POWER)

    def boosting(self, labels: Floats) -> tuple[dict[str, Any], Floats]:
        return {"objective": "tweedie", "tweedie_variance_power": _POWER}, labels.clip(0) * self.net_share

    def link(self, shifted: Tensor) -> Tensor:
        return shifted.clamp(max=self.ceiling).exp()

    def moved(self, predictions: Floats, level: Floats) -> Floats:
        return predictions * np.exp(level)

    def level_of(self, predictions: Floats, truth: Truth) -> Floats:
        return ValueObjective.level_of(self, predictions, truth)
