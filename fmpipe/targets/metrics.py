"""The metrics of scores, of their order within groups, and of lists."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fmpipe.features.arrays import Floats, Indices, Sets, Truth
from fmpipe.results import Metrics

LEAST_PROBABILITY = 1e-15
CALIBRATION_BINS = 10


def defined(**metrics: Any) -> Metrics:
    """Return the metrics that are not None, as floats."""
    return {name: float(value) for name, value in metrics.items() if value is not None}


def rounding_margin(scores: Floats) -> Floats:
    """Return the distance within which another score counts as equal.

    The last digits of a score depend on the processor, and on the row's place in its batch.
    """
    return 1e-5 * np.abs(scores)


def log_losses(probabilities: Floats, labels: Floats) -> Floats:
    """Return the negative log of each label's probability, given one column per class."""
    return -np.log(probabilities[np.arange(len(probabilities)), labels.astype(np.int64)].clip(LEAST_PROBABILITY))


def range_metrics(quantiles: Floats, shares: list[float], names: list[str], truth: Truth) -> Metrics:
    """Return the mean pinball loss, the share of labels within the outer quantiles, and that up to each."""
    above = truth.label[:, None] - quantiles
    by_row = {
        "pinball": np.maximum(above * shares, above * np.subtract(shares, 1)).mean(axis=1),
        "coverage": (above[:, -1] <= 0) & ((above[:, 0] >= 0) | (len(shares) == 1)),
        **{f"below_{name}": own <= 0 for name, own in zip(names, above.T, strict=True)},
    }
    return {name: float(np.average(values, weights=truth.weight)) for name, values in by_row.items()}


def auc(scores: Floats, truth: Truth) -> float | None:
    return weighted_auc(scores, truth.label)(truth.weight) if np.ptp(truth.label[truth.weight > 0]) else None


def weighted_auc(scores: Floats, labels: Floats) -> Callable[[Floats], float]:
    """Return AUC as a function of how often each row counts, so that resampling sorts the scores only once."""
    level = np.unique(scores, return_inverse=True)[1]

    def of_draws(draws: Floats) -> float:
        positive, negative = np.bincount(level, draws * labels), np.bincount(level, draws * (1 - labels))
        pairs = positive.sum() * negative.sum()
        return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else np.nan

    return of_draws


def calibration_error(predicted: Floats, actual: Floats, weight: Floats) -> float:
    """Return the mean gap between predicted and actual rates, over bins that hold equal shares of the rows.

    With bins of equal width, all scores of a rare label would fall into one.
    """
    bins = np.searchsorted(np.quantile(predicted, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]), predicted)
    return float(np.abs(np.bincount(bins, (predicted - actual) * weight)).sum() / weight.sum())


def mae_and_r2(predicted: Floats, truth: Truth) -> tuple[float, float | None]:
    """R² is None if the labels are all equal."""
    mean, errors = partial(np.average, weights=truth.weight), predicted - truth.label
    variance = mean((truth.label - mean(truth.label)) ** 2) * bool(np.ptp(truth.label))
    return float(mean(np.abs(errors))), float(1 - mean(errors**2) / variance) if variance else None


def within_groups(
    metric: Callable[[Floats, Floats, Indices], float | None], scores: Floats, truth: Truth
) -> float | None:
    """Apply a ranking metric to the rows that have a group. Return None if none has, or if a label is negative."""
    grouped = truth.group >= 0
    if not grouped.any() or truth.label[grouped].min() < 0:
        return None
    return metric(scores[grouped], truth.label[grouped], np.unique(truth.group[grouped], return_inverse=True)[1])


NDCG_DEPTH = 10


def mid_ranks(scores: Floats, group: Indices) -> Floats:
    """Return each score's rank in its group, from 1 for the lowest. Equal scores share the mean of their ranks."""
    order, rank, tie = _sorted(scores, group)
    ranks = np.empty(len(scores))
    ranks[order] = _tie_means(rank.astype(np.float64) + 1, tie)
    return ranks


def group_auc(scores: Floats, labels: Floats, group: Indices) -> float | None:
    """Return the mean AUC of the groups that have both classes, weighted by size. Groups are numbered from 0."""
    size, positive = np.bincount(group), np.bincount(group, labels)
    pairs = positive * (size - positive)
    wins = np.bincount(group, mid_ranks(scores, group) * labels) - positive * (positive + 1) / 2
    mixed = pairs > 0
    return float(np.average(wins[mixed] / pairs[mixed], weights=size[mixed])) if mixed.any() else None


def ndcg(scores: Floats, gains: Floats, group: Indices) -> float | None:
    """Return the mean NDCG at depth 10 of the groups with a gain and several rows. Ties share their discounts."""

    def discounted(by: Floats) -> Floats:
        order, rank, tie = _sorted(-by, group)
        discounts = _tie_means((rank < NDCG_DEPTH) / np.log2(rank + 2), tie)
        return np.bincount(group[order], gains[order] * discounts).astype(np.float64)

    best = discounted(gains)
    counted = (best > 0) & (np.bincount(group) > 1)
    return float(np.mean(discounted(scores)[counted] / best[counted])) if counted.any() else None


def _sorted(scores: Floats, group: Indices) -> tuple[Indices, Indices, Indices]:
    """Return the order by group and score and, in that order, each row's place in its group and its run of ties."""
    order = np.lexsort((scores, group))
    scores, group = scores[order], group[order]
    opens = np.concatenate([[False], (scores[1:] != scores[:-1]) | (group[1:] != group[:-1])])
    return order, np.arange(len(order)) - np.searchsorted(group, group), np.cumsum(opens)


def _tie_means(values: Floats, tie: Indices) -> Floats:
    return (np.bincount(tie, values) / np.bincount(tie))[tie]


def total_ratio(scores: Floats, labels: Floats, weights: Floats) -> float | None:
    """Return the predicted total over the actual one."""
    return float(scores @ weights / actual) if (actual := labels @ weights) else None


def list_metrics(listed: Indices, label_items: Sets, choices: int) -> Metrics:
    """Return the means over the lists of recall, NDCG and MAP, and the share of the `choices` that are in some list."""
    means = {name: float(own.mean()) for name, own in metrics_by_list(listed, label_items).items()}
    return means | {"coverage": min(len(np.unique(listed[listed >= 0])) / max(choices, 1), 1.0)}


def metrics_by_list(listed: Indices, label_items: Sets) -> dict[str, Floats]:
    hits, sizes = label_items.hold(listed), label_items.sizes
    ranks = np.arange(1, hits.shape[1] + 1)
    discounts, possible = 1 / np.log2(ranks + 1), np.minimum(sizes, len(ranks))
    return {
        "recall": hits.sum(axis=1) / sizes,
        "ndcg": hits @ discounts / discounts.cumsum()[possible - 1],
        "map": (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / possible,
    }
