"""Confidence intervals of metrics. Whole entities are resampled, since the rows of one entity are alike."""

from collections.abc import Iterator

import numpy as np

from fmpipe.features.arrays import Floats, Indices, Predictions, Truth
from fmpipe.targets.objective import Objective

RESAMPLES = 200


def resampled(truth: Truth, among: Indices | None = None) -> Iterator[Floats]:
    """Yield, for each resample, how often each row is drawn. Every call draws the same, so models can be paired.

    Entities are drawn from `among`, by default the rows' own.
    """
    names = np.unique(truth.entity if among is None else among)
    entity = np.searchsorted(names, truth.entity)
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        draws = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))[entity]
        if draws @ truth.weight > 0:
            yield draws.astype(np.float64)


def errors(objective: Objective, predictions: Predictions, truth: Truth, among: Indices | None = None) -> Floats:
    """Return the objective's criterion in each resample."""
    return np.array(
        list(map(objective.resampled_metrics(predictions, truth)[objective.criterion], resampled(truth, among)))
    )


def intervals(objective: Objective, predictions: Predictions, truth: Truth) -> dict[str, tuple[float, float]]:
    """Return the central 95% interval of each metric that the objective resamples."""
    return {
        name: tuple(np.nanpercentile(list(map(metric, resampled(truth))), [2.5, 97.5]).tolist())
        for name, metric in objective.resampled_metrics(predictions, truth).items()
    }
