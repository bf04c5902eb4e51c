"""Quality over a whole split. Sample weights count in every metric but those of ranking: AUC, group AUC and NDCG."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional import classification, regression

from fmpipe.batches.arrays import Floats, Truth
from fmpipe.objectives.objective import Objective
from fmpipe.objectives.ranking_metrics import group_auc, ndcg
from fmpipe.results import Metrics

CALIBRATION_BINS = 10


def measure(objective: Objective, predictions: Floats, truth: Truth) -> Metrics:
    """(Q, outputs) -> metrics by name. One that these labels leave undefined is left out."""
    found: dict[str, Tensor | float | None] = {}
    if objective.kind == "binary" and np.ptp(truth.label):
        found["auc"] = classification.binary_auroc(torch.tensor(predictions[:, 0]), torch.tensor(truth.label).long())
    found[objective.criterion] = objective.error(predictions, truth)
    found |= _amounts(predictions[:, 0], truth) if objective.kind == "regression" else _classes(predictions, truth)
    if objective.kind != "multiclass" and (grouped := truth.group >= 0).any():
        scores, labels = predictions[grouped, 0], truth.label[grouped]
        group = np.unique(truth.group[grouped], return_inverse=True)[1]
        found["group_auc"] = group_auc(scores, labels, group) if objective.kind == "binary" else None
        found["ndcg"] = ndcg(scores, labels, group) if labels.min() >= 0 else None
    return {name: float(value) for name, value in found.items() if value is not None}


def _classes(predictions: Floats, truth: Truth) -> dict[str, float]:
    if predictions.shape[1] == 1:
        right = (predictions[:, 0] > 0.5) == truth.label
        claimed, happened = predictions[:, 0], truth.label
    else:
        right = predictions.argmax(axis=1) == truth.label
        claimed, happened = predictions.max(axis=1), right.astype(np.float64)
    # Bins hold equal shares of the rows: with equal widths, all of a rare label's scores would fall into one.
    bins = np.searchsorted(np.quantile(claimed, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]), claimed)
    return {
        "accuracy": float(np.average(right, weights=truth.weight)),
        "calibration_error": np.abs(np.bincount(bins, (claimed - happened) * truth.weight)).sum() / truth.weight.sum(),
    }


def _amounts(predicted: Floats, truth: Truth) -> dict[str, Tensor | float]:
    """torchmetrics takes no weights, so they scale its inputs."""
    weight = torch.tensor(truth.weight / truth.weight.mean())
    ours, theirs = torch.tensor(predicted), torch.tensor(truth.label)
    found: dict[str, Tensor | float] = {"mae": regression.mean_absolute_error(ours * weight, theirs * weight)}
    if variance := (weight * (theirs - (theirs * weight).mean()) ** 2).mean() * bool(np.ptp(truth.label)):
        found["r2"] = 1 - regression.mean_squared_error(ours * weight.sqrt(), theirs * weight.sqrt()) / variance
    return found
