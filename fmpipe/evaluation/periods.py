"""What a backtest finds in one period, and the tables that a manager reads from several."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from fmpipe.evaluation import bootstrap
from fmpipe.evaluation.breakdowns import segments_of
from fmpipe.evaluation.evaluate import model_metrics, rule_metrics
from fmpipe.evaluation.gate import ComparedModel
from fmpipe.features.arrays import Arrays, Floats, Indices, Predictions, Truth
from fmpipe.features.segments import Segments
from fmpipe.inference.bundle import Bundle
from fmpipe.results import Fold, Rival, best_of, gain
from fmpipe.targets.objective import Objective

RivalScores = tuple[Indices, Predictions]
"""The queries that someone else has scored, and their predictions."""


@dataclass(frozen=True)
class Period:
    """A fold's model on its own period."""

    fold: Fold
    objective: Objective
    classes: list[str]
    rows: Indices
    day: Indices
    truth: Truth
    predictions: Predictions
    of_rule: Predictions
    """The predictions of the period's best rule, or of the constant if there is no rule."""
    gain_interval: tuple[float, float]
    """Of the share by which the model's criterion is better than that rule's."""
    segments: Segments
    resampled: list[Floats]
    """The model's criterion in each resample of its own period, and then of each later one."""


def measure_period(
    bundle: Bundle, arrays: Arrays, periods: list[tuple[date, date]], theirs: RivalScores | None, columns: list[str]
) -> Period | None:
    """Measure a model on the first of `periods`, and its error on the later ones. None if the first has no label."""
    manifest, objective = bundle.manifest, bundle.manifest.objective
    rows, *later = (np.flatnonzero(_within(arrays, *each)) for each in periods)
    if not len(rows):
        return None
    predictions, truth = bundle.predict(arrays, rows), arrays.truth(rows)
    rules = rule_metrics(manifest, arrays, rows)
    best = best_of(objective.criterion, rules)
    of_rule = manifest.rules[best].predict(arrays, rows) if best else objective.constant_predictions(arrays, rows)
    ours, rival = (bootstrap.errors(objective, each, truth) for each in (predictions, of_rule))
    aged = [(bundle.predict(arrays, own), arrays.truth(own)) for own in later if len(own)]
    fold = Fold(
        first_day=periods[0][0],
        last_day=periods[0][1],
        rows=len(rows),
        metrics=model_metrics(bundle, arrays, rows, predictions),
        intervals=bootstrap.intervals(objective, predictions, truth),
        rules=rules,
        against=theirs and _rival(objective, theirs, rows, predictions, truth),
        later=[objective.error(*each) for each in aged],
    )
    low, high = np.percentile(gain(objective.criterion, ours, rival), [2.5, 97.5])
    parts = segments_of(ComparedModel(bundle, arrays, rows), columns)
    day, classes = arrays.day[rows].astype(np.int64), manifest.encoding.classes
    resampled = [ours, *(bootstrap.errors(objective, *each) for each in aged)]
    return Period(fold, objective, classes, rows, day, truth, predictions, of_rule, (low, high), parts, resampled)


def _within(arrays: Arrays, first: date, last: date) -> np.ndarray:
    return (arrays.day >= first.toordinal()) & (arrays.day <= last.toordinal()) & (arrays.weight > 0)


def _rival(objective: Objective, theirs: RivalScores, rows: Indices, ours: Predictions, truth: Truth) -> Rival | None:
    common, own, other = np.intersect1d(rows, theirs[0], return_indices=True)
    if not len(common):
        return None
    both, truth = (ours[own], theirs[1][other]), truth.part(own)
    model, metrics = objective.metrics(both[0], truth), objective.rival_metrics(both[1], truth)
    measures = [objective.resampled_metrics(each, truth) for each in both]
    if not (name := next((name for name in measures[0] if name in metrics), None)):
        return Rival(rows=len(common), metrics=metrics, model=model)
    gains = [gain(name, measures[0][name](draws), measures[1][name](draws)) for draws in bootstrap.resampled(truth)]
    interval = np.nanpercentile(gains, [2.5, 97.5]).tolist()
    return Rival(rows=len(common), metrics=metrics, model=model, compared_by=name, gain_interval=interval)
