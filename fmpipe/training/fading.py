"""Letting old labels count for less, and choosing how fast they fade.

The choice is made by small boosted models, since a training of the job's own model for each would take too long.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.inference.bundle import Manifest
from fmpipe.inference.trees import boosting_set, load_lightgbm, starting_point, tree_threads
from fmpipe.job.data_spec import DataSpec
from fmpipe.targets.objective import ValueObjective
from fmpipe.training.blending import groups_of, standard_error

_FASTEST, _FIRST, _SLOWEST = 5, (15, 60), 180
"""The half-lives that are tried, in days: two first, and then one beyond the better."""
_THINNED_BELOW, _ROWS_AT_ONCE = 0.25, 1 << 18
_MANY_ROWS, _USUAL_PER_OTHER = 100_000, 4
_MOST_CELLS, _MOST_ROWS, _LEAST_ROWS, _MOST_OUTPUTS = 4_000_000, 40_000, 100, 20
_CLEAR_GAIN, _LEAST_GAIN = 2.5, 0.005
"""Fading must gain this many standard errors, and this share of the error."""


def reweighted(arrays: Arrays, factors: Floats) -> Arrays:
    """Return the arrays with each training weight times its factor. Light rows are sampled, to save time."""
    rows, random = arrays.rows("train"), np.random.default_rng(0)
    split, weight = arrays.split.copy(), arrays.weight.copy()
    for start in range(0, len(rows), _ROWS_AT_ONCE):  # all at once would be the peak of a large training's memory
        part, factor = rows[start : start + _ROWS_AT_ONCE], factors[start : start + _ROWS_AT_ONCE]
        chance = (factor / _THINNED_BELOW).clip(max=1.0)
        kept = random.random(len(part)) < chance
        split[part[~kept]] = -1
        weight[part[kept]] *= factor[kept] / chance[kept]
    return replace(arrays, split=split, weight=weight)


def fading(days: Indices, half_life: int | None) -> Floats:
    return 0.5 ** ((days.max() - days) / half_life) if half_life else np.broadcast_to(1.0, len(days))


def as_learned(manifest: Manifest, arrays: Arrays) -> Arrays:
    """Return the arrays with the training queries and weights that a model learns from."""
    if half_life := manifest.learned.half_life:
        arrays = reweighted(arrays, fading(arrays.day[arrays.rows("train")].astype(np.int64), half_life))
    return with_fewer_usual(manifest.spec, arrays)


def with_fewer_usual(spec: DataSpec, arrays: Arrays) -> Arrays:
    """Of a forecast's many queries with the usual label, keep a sample. Weights make up for the others."""
    labels = arrays.label[rows := arrays.rows("train")]
    if not spec.target.sql or labels.ndim > 1 or len(rows) < _MANY_ROWS:
        return arrays
    values, counts = np.unique(labels, return_counts=True)
    chance = max(_USUAL_PER_OTHER * (len(rows) - counts.max()) / counts.max(), _MANY_ROWS / 2 / counts.max())
    if chance >= 1:
        return arrays
    usual, split, weight = rows[labels == values[counts.argmax()]], arrays.split.copy(), arrays.weight.copy()
    split[usual[np.random.default_rng(2).random(len(usual)) >= chance]] = -1
    weight[usual] /= chance
    return replace(arrays, split=split, weight=weight)


def choose_half_life(
    manifest: Manifest, arrays: Arrays, earlier: Indices, later: Indices, usual: int | None = None
) -> tuple[int | None, int]:
    """Return the `usual` half-life, unless under another the `earlier` rows predict the `later` ones clearly better.

    None is no fading. Also return how many rounds of boosting that took, in the steps of a model's own trees.
    """
    objective, days = manifest.objective, int(np.ptp(arrays.day[earlier])) if len(earlier) else 0
    can_choose = min(len(earlier) // 5, len(later)) >= _LEAST_ROWS and days > 2 * _FIRST[0]
    if not (can_choose and isinstance(objective, ValueObjective) and objective.outputs <= _MOST_OUTPUTS):
        return usual, 0
    trial = _Trial(manifest, arrays, earlier, later)
    errors = {half_life: trial.errors(half_life) for half_life in dict.fromkeys([None, usual, *_FIRST])}
    plain, fast, slow = (errors[half_life].sum() for half_life in (None, *_FIRST))
    further = _FASTEST if fast < min(slow, plain) else _SLOWEST if slow < plain and days > 3 * _SLOWEST else None
    if further not in errors:
        errors[further] = trial.errors(further)
    least = manifest.spec.target.waits(-1).days / 2  # under a faster one, the last horizon's labels would not count
    clear = [
        each
        for each in errors
        if (each or least) >= least and trial.is_clear_gain(errors[usual] - errors[each], errors[usual])
    ]
    best = min(clear, key=lambda half_life: errors[half_life].sum(), default=usual)
    return best, trial.rounds[best]


def next_slower(half_life: int | None) -> int | None:
    return next((each for each in (*_FIRST, _SLOWEST) if half_life and each > half_life), None)


class _Trial:
    """Boosting on one sample of rows, under several weights."""

    _SHRINKAGE, _OWN_SHRINKAGE = 0.2, 0.05

    def __init__(self, manifest: Manifest, arrays: Arrays, earlier: Indices, later: Indices) -> None:
        self.objective, self.arrays, self.rounds = manifest.value_objective, arrays, dict[int | None, int]()
        inputs, random = manifest.tree_inputs, np.random.default_rng(0)
        width = inputs.table(arrays, earlier[:0]).shape[1] + self.objective.outputs
        most = min(_MOST_ROWS, _MOST_CELLS // width)
        self.earlier, self.later = (
            np.sort(random.choice(rows, min(len(rows), size), replace=False))
            for rows, size in ((earlier, most), (later, most // 3))
        )
        self.table = inputs.table(arrays, self.later)
        self.parameters: dict[str, Any] = self.objective.boosting(arrays.label[:0])[0] | {
            "num_leaves": 15,
            "learning_rate": self._SHRINKAGE,
            "feature_fraction": 0.5,
            "lambda_l2": 10.0,
            "max_bin": 31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": tree_threads(),
            "verbosity": -1,
        }
        columns = {"categorical_feature": inputs.categorical, "params": self.parameters}
        self.source, found = boosting_set(self.objective, arrays, self.earlier, inputs.table(arrays, self.earlier))
        self.train = load_lightgbm().Dataset(**columns, **found, weight=arrays.weight[self.earlier[self.source]])
        source, found = boosting_set(self.objective, arrays, self.later, self.table)
        self.valid = self.train.create_valid(**found, weight=arrays.weight[self.later[source]])

    def errors(self, half_life: int | None) -> Floats:
        """Return the weighted error of each later row."""
        arrays, lightgbm = self.arrays, load_lightgbm()
        weight = arrays.weight[self.earlier] * fading(arrays.day[self.earlier].astype(np.int64), half_life)
        self.train.set_weight(weight[self.source] * weight.sum() / (weight**2).sum())  # in effective rows
        stopping = [lightgbm.early_stopping(8, verbose=False)]
        booster = lightgbm.train(self.parameters, self.train, 80, [self.valid], callbacks=stopping)
        self.rounds[half_life] = round(booster.best_iteration * self._SHRINKAGE / self._OWN_SHRINKAGE)
        table = self.objective.tree_table(self.table)
        raw = np.reshape(booster.predict(table, raw_score=True, num_threads=tree_threads()), (len(self.later), -1))
        predictions = self.objective.link(torch.from_numpy(starting_point(self.objective, arrays, self.later) + raw))
        truth = arrays.truth(self.later)
        return self.objective.row_errors(predictions.numpy(), truth) * truth.weight

    def is_clear_gain(self, gains: Floats, errors: Floats) -> bool:
        noise = standard_error(gains, groups_of(self.arrays, self.later))
        return bool(gains.sum() > max(_CLEAR_GAIN * noise, _LEAST_GAIN * errors.sum()))
