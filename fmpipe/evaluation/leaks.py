"""Finding a feature that alone predicts the label, which suggests a leak."""

import numpy as np

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoding import Encoding, Level
from fmpipe.targets.metrics import group_auc, mid_ranks

NEARLY_PERFECT = 0.97
"""The AUC, or for regression the rank correlation, above which a feature is reported.

It is measured on the valid and test splits, so memorised ids cannot reach it.
"""

_MOST_ROWS, _LEAST_PER_CLASS, _MOST_CLASSES = 100_000, 5, 10


def leaking_features(encoding: Encoding, arrays: Arrays) -> dict[str, float]:
    """Return each column that a query can see and that alone predicts the label almost perfectly, with how well."""
    has_classes = bool(encoding.classes)
    train = arrays.sample("train", _MOST_ROWS)
    later = np.concatenate([arrays.sample(split, _MOST_ROWS // 4) for split in ("valid", "test")])
    rows = np.concatenate([train, later])
    targets = _targets(has_classes, arrays.label[rows], len(train))
    strengths: dict[str, float] = {}
    indices, values = arrays.query_fields(rows)
    for field, place in zip(encoding.fields, encoding.places, strict=True):
        if targets and field.in_query and field.from_user:
            index, value = indices[:, place].astype(np.int64), values[:, place].astype(np.float64)
            guesses = [
                value[:, 0] if isinstance(field, Level) else _means(index, value, target, len(train))
                for target in targets
            ]
            found = [
                _strength(has_classes, guess[len(train) :], target[len(train) :])
                for guess, target in zip(guesses, targets, strict=True)
            ]
            strength = float(np.average(found, weights=[target.mean() for target in targets]))
            strengths[field.name] = max(strength, strengths.get(field.name, 0.0))
    for position, derived in encoding.derived.items() if targets else ():
        guess = np.nan_to_num(arrays.summary[later, position].astype(np.float64))
        strengths[derived.owners[0]] = min(_strength(has_classes, guess, target[len(train) :]) for target in targets)
    return {name: strength for name, strength in strengths.items() if strength > NEARLY_PERFECT}


def leak_warnings(leaks: dict[str, float], encoding: Encoding) -> list[str]:
    measure = "AUC" if encoding.classes else "rank correlation"
    return [
        f"'{name}' alone predicts the label almost perfectly ({measure} {strength:.3f}), which suggests a leak. If it "
        "is known only afterwards, list it in features.outcomes."
        for name, strength in leaks.items()
    ]


def _targets(has_classes: bool, labels: Floats, train: int) -> list[Floats]:
    """Return the labels' ranks, or a 0-or-1 column for each large class with enough rows after training."""
    if not has_classes:
        return [_ranks(labels)] if len(labels) - train >= 4 * _LEAST_PER_CLASS else []
    classes, counts = np.unique(labels[train:], return_counts=True)
    enough = np.minimum(counts, counts.sum() - counts) >= _LEAST_PER_CLASS
    return [(labels == name) * 1.0 for name in classes[enough][np.argsort(-counts[enough])][:_MOST_CLASSES]]


def _means(index: Indices, value: Floats, target: Floats, train: int) -> Floats:
    """Return, for each row, the mean target of the training rows that share its values."""
    size, seen, overall = index.max() + 1, index[:train].ravel(), target[:train].mean()
    totals = np.bincount(seen, np.repeat(target[:train], index.shape[1]), size) + overall
    return ((totals / (np.bincount(seen, minlength=size) + 1))[index] * value).sum(axis=1)


def _strength(has_classes: bool, guess: Floats, target: Floats) -> float:
    if not has_classes:
        return abs(np.corrcoef(_ranks(guess), target)[0, 1]) if np.ptp(guess) and np.ptp(target) else 0.0
    auc = group_auc(guess, target, np.zeros(len(target), np.int64)) or 0.0
    return max(auc, 1 - auc)


def _ranks(values: Floats) -> Floats:
    return mid_ranks(values, np.zeros(len(values), np.int64))
