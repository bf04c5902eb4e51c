"""How sure a metric is. Rows of one entity are alike, so whole entities are resampled."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fmpipe.batches.arrays import Floats, Truth
from fmpipe.objectives.objective import Objective

RESAMPLES = 200


def resampled(truth: Truth) -> Iterator[Floats]:
    """How often each row is drawn, per resample. The draws are the same on every call, so models can be paired."""
    names, entity = np.unique(truth.entity, return_inverse=True)
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        draws = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))[entity]
        if draws @ truth.weight > 0:
            yield draws.astype(np.float64)


def errors(objective: Objective, predictions: Floats, truth: Truth) -> Floats:
    """The task's criterion in each resample."""
    return np.array(
        [objective.error(predictions, replace(truth, weight=truth.weight * each)) for each in resampled(truth)]
    )


def intervals(objective: Objective, predictions: Floats, truth: Truth) -> dict[str, tuple[float, float]]:
    """The central 95% of the criterion, and for a binary label of AUC."""
    found = {objective.criterion: errors(objective, predictions, truth)}
    if objective.kind == "binary" and np.ptp(truth.label):
        found["auc"] = np.array(list(map(_auc_of(predictions[:, 0], truth.label), resampled(truth))))
    return {name: tuple(np.nanpercentile(values, [2.5, 97.5]).tolist()) for name, values in found.items()}


def _auc_of(scores: Floats, labels: Floats) -> Callable[[Floats], float]:
    """AUC as a function of how often each row counts. The scores are sorted once."""
    level = np.unique(scores, return_inverse=True)[1]

    def auc(draws: Floats) -> float:
        positive, negative = np.bincount(level, draws * labels), np.bincount(level, draws * (1 - labels))
        pairs = positive.sum() * negative.sum()
        return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else np.nan

    return auc
