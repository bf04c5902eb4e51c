"""A yes-or-no label, learned by log loss."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from fmpipe.features.arrays import Floats, Truth
from fmpipe.results import Metrics
from fmpipe.targets.metrics import (
    auc,
    calibration_error,
    defined,
    group_auc,
    log_losses,
    ndcg,
    total_ratio,
    weighted_auc,
    within_groups,
)
from fmpipe.targets.objective import Setup, ValueObjective

if TYPE_CHECKING:
    import pyarrow as pa


class Binary(ValueObjective):
    criterion = "log_loss"

    @classmethod
    def of_labels(cls, labels: Floats, weights: Floats, setup: Setup) -> ValueObjective:
        mean = float(np.average(labels, weights=weights))
        return cls(kind="binary", constant=[mean], offset=[np.log(mean / (1 - mean)) * setup.start_at_base_rate])

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(raw[:, 0] + self.offset[0], labels.float(), reduction="none")

    def link(self, shifted: Tensor) -> Tensor:
        return shifted.sigmoid()

    def moved(self, predictions: Floats, level: Floats) -> Floats:
        raised = predictions * np.exp(level)
        return raised / (raised + 1 - predictions)

    def row_errors(self, predictions: Floats, truth: Truth) -> Floats:
        return log_losses(np.hstack([1 - predictions, predictions]), truth.label)

    def boosting(self, labels: Floats) -> tuple[dict[str, Any], Floats]:
        return {"objective": "binary"}, labels

    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        scores = predictions[:, 0]
        return defined(
            auc=auc(scores, truth),
            log_loss=self.error(predictions, truth),
            accuracy=np.average((scores > 0.5) == truth.label, weights=truth.weight),
            calibration_error=calibration_error(scores, truth.label, truth.weight),
            total_ratio=total_ratio(scores, truth.label, truth.weight),
            group_auc=within_groups(group_auc, scores, truth),
            ndcg=within_groups(ndcg, scores, truth),
        )

    def rival_metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        """A score that is no probability, such as points from 0 to 100, is judged by its order alone."""
        if predictions.min() >= 0 and predictions.max() <= 1:
            return self.metrics(predictions, truth)
        ranks = (np.unique(predictions, return_inverse=True)[1].reshape(predictions.shape) + 1) / (len(predictions) + 1)
        return {name: own for name, own in self.metrics(ranks, truth).items() if name in ("auc", "group_auc", "ndcg")}

    def resampled_metrics(self, predictions: Floats, truth: Truth) -> dict[str, Callable[[Floats], float]]:
        found = super().resampled_metrics(predictions, truth)
        of_weights = weighted_auc(predictions[:, 0], truth.label)
        return found | {"auc": lambda draws: of_weights(draws * truth.weight)} if np.ptp(truth.label) else found

    def read_scores(self, scores: "pa.Table") -> tuple[Floats, list[str]]:
        return super().read_scores(scores)[0], ["false", "true"]
