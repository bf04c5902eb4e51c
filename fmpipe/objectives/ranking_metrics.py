"""Ranking quality within groups. torchmetrics loops over groups in Python, which takes minutes for a million."""

import numpy as np

from fmpipe.batches.arrays import Floats, Indices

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
