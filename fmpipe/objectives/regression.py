"""A number, learned by squared error or, if the numbers are skewed, by Tweedie's loss."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from fmpipe.batches.arrays import Floats, Truth
from fmpipe.objectives.metrics import defined, mae_and_r2, within_groups
from fmpipe.objectives.objective import Objective
from fmpipe.objectives.ranking_metrics import ndcg
from fmpipe.results import Metrics

_SKEWED = 1.5
"""Amounts count as skewed if none is negative and their standard deviation is this many times their mean."""

_UNIT_MARGIN = 0.05
"""How far scaled labels stay from 0 and 1, which a sigmoid never reaches."""


class Regression(Objective):
    criterion = "rmse"
    predicts_amounts = True

    @classmethod
    def fit(cls, labels: Floats, weights: Floats, unit_range: bool) -> Objective:
        mean = float(np.average(labels, weights=weights))
        if unit_range:
            scale = float(np.ptp(labels)) / (1 - 2 * _UNIT_MARGIN)
            return cls(kind="regression", constant=[mean], offset=[labels.min() - _UNIT_MARGIN * scale], scale=scale)
        if labels.min() >= 0 and labels.std() > _SKEWED * mean:
            return Tweedie(kind="regression", constant=[mean], offset=[np.log(mean)], ceiling=np.log(labels.max()))
        return cls(kind="regression", constant=[mean], offset=[mean], scale=float(labels.std()))

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        return functional.mse_loss(raw[:, 0], ((labels - self.offset[0]) / self.scale).float(), reduction="none")

    def link(self, shifted: Tensor) -> Tensor:
        return shifted

    def error(self, predictions: Floats, truth: Truth) -> float:
        return float(np.sqrt(np.average((predictions[:, 0] - truth.label) ** 2, weights=truth.weight)))

    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        scores = predictions[:, 0]
        mae, r2 = mae_and_r2(scores, truth)
        return defined(rmse=self.error(predictions, truth), mae=mae, r2=r2, ndcg=within_groups(ndcg, scores, truth))


class Tweedie(Regression):
    """For skewed amounts. The link is exp, so no prediction is negative."""

    ceiling: float
    """The log of the largest training label, which no prediction exceeds."""

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        """Return Tweedie's loss with power 1.5, which is least where the prediction is the mean."""
        raw = raw[:, 0]
        return 2 * ((labels / self.constant[0]).float() * (-raw / 2).exp() + (raw / 2).exp())

    def link(self, shifted: Tensor) -> Tensor:
        return shifted.clamp(max=self.ceiling).exp()
