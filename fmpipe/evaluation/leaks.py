"""Finding a field that gives the label away."""

import numpy as np

from fmpipe.batches.arrays import Arrays, Floats, Indices
from fmpipe.batches.encoding import Encoding, Level
from fmpipe.job.values import Kind
from fmpipe.objectives.ranking_metrics import group_auc, mid_ranks

NEARLY_PERFECT = 0.97
"""Of AUC, or for regression of rank correlation. It is measured after training, so memorised ids cannot reach it."""

_MOST_ROWS, _LEAST_PER_CLASS, _MOST_CLASSES = 100_000, 5, 10


def leak_warnings(kind: Kind, encoding: Encoding, arrays: Arrays) -> list[str]:
    """One line per column that a query can see and that alone predicts the label almost perfectly."""
    train = arrays.sample("train", _MOST_ROWS)
    later = np.concatenate([arrays.sample(split, _MOST_ROWS // 4) for split in ("valid", "test")])
    rows = np.concatenate([train, later])
    aims = _aims(kind, arrays.label[rows], len(train))
    strengths: dict[str, float] = {}
    for field, place in zip(encoding.fields, encoding.places, strict=True):
        if aims and field.in_query and field.from_user:
            index, value = (
                arrays.query_index[rows, place].astype(np.int64),
                arrays.query_value[rows, place].astype(np.float64),
            )
            guesses = [
                value[:, 0] if isinstance(field, Level) else _means(index, value, aim, len(train)) for aim in aims
            ]
            found = [
                _strength(kind, guess[len(train) :], aim[len(train) :])
                for guess, aim in zip(guesses, aims, strict=True)
            ]
            strength = float(np.average(found, weights=[aim.mean() for aim in aims]))
            strengths[field.name] = max(strength, strengths.get(field.name, 0.0))
    measure = "rank correlation" if kind == "regression" else "AUC"
    return [
        f"'{name}' alone predicts the label almost perfectly ({measure} {strength:.3f}), which suggests a leak. If it "
        "is known only afterwards, list it in features.outcomes."
        for name, strength in strengths.items()
        if strength > NEARLY_PERFECT
    ]


def _aims(kind: Kind, labels: Floats, train: int) -> list[Floats]:
    """The labels' ranks, or a 0-or-1 column for each of the larger classes that the later rows can judge."""
    if kind == "regression":
        return [_ranks(labels)] if len(labels) - train >= 4 * _LEAST_PER_CLASS else []
    classes, counts = np.unique(labels[train:], return_counts=True)
    enough = np.minimum(counts, counts.sum() - counts) >= _LEAST_PER_CLASS
    return [(labels == name) * 1.0 for name in classes[enough][np.argsort(-counts[enough])][:_MOST_CLASSES]]


def _means(index: Indices, value: Floats, aim: Floats, train: int) -> Floats:
    """For each row, the mean aim of the training rows with its values."""
    size, seen, overall = index.max() + 1, index[:train].ravel(), aim[:train].mean()
    totals = np.bincount(seen, np.repeat(aim[:train], index.shape[1]), size) + overall
    return ((totals / (np.bincount(seen, minlength=size) + 1))[index] * value).sum(axis=1)


def _strength(kind: Kind, guess: Floats, aim: Floats) -> float:
    if kind == "regression":
        return abs(np.corrcoef(_ranks(guess), aim)[0, 1]) if np.ptp(guess) and np.ptp(aim) else 0.0
    auc = group_auc(guess, aim, np.zeros(len(aim), np.int64)) or 0.0
    return max(auc, 1 - auc)


def _ranks(values: Floats) -> Floats:
    return mid_ranks(values, np.zeros(len(values), np.int64))
