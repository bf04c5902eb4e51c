"""The report of a trained model."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from fmpipe.batches.arrays import Floats
from fmpipe.evaluation.evaluate import Evaluation
from fmpipe.objectives.objective import Objective
from fmpipe.reports.page import Chart, page
from fmpipe.reports.views import metric_grid
from fmpipe.training.loop import ValidationPoint

_GUIDE = {"color": "grey", "linestyle": ":"}
_MOST_CLASSES, _MOST_COLUMNS, _POINTS = 8, 15, 200

Series = dict[str, tuple[Floats, Floats]]
"""Scores and labels by name: one pair, or one per class."""


def model_report(
    title: str,
    objective: Objective,
    classes: list[str],
    points: list[ValidationPoint],
    found: Evaluation,
    labels: Floats,
    notes: list[str],
) -> str:
    predictions = found.test_predictions
    series: Series = {"": (predictions[:, 0], labels)}
    if objective.outputs > 1:
        largest = np.argsort(objective.constant)[::-1][:_MOST_CLASSES]
        series = {f" {classes[n]}": (predictions[:, n], (labels == n) * 1.0) for n in largest}
    residuals = Chart(
        "Residuals", "Label minus score on the test split, without the outer 1%.", partial(_residuals, series)
    )
    roc = Chart("ROC", "On the test split. The dotted line is chance.", partial(_roc, series))
    charts = [
        Chart(
            "Learning curves",
            "The checkpoint with the best validation result is kept.",
            partial(_curves, points, objective),
        ),
        residuals if objective.predicts_amounts else roc,
        Chart(
            "Calibration",
            "Tenths of the test split by score. On the dotted line, scores are right on average.",
            partial(_calibration, series),
        ),
        Chart(
            "Lift",
            "The mean label among the highest scores of the test split, against that of all rows.",
            partial(_lift, series, objective),
        ),
        Chart(
            "Importance",
            f"How much the validation {objective.criterion} rises without each column.",
            partial(_importance, found),
        ),
    ]
    return page(title, [metric_grid(found.metrics, found.baseline), *notes], charts)


def _curves(points: list[ValidationPoint], objective: Objective, axes: Axes) -> None:
    for n, curve in enumerate(dict.fromkeys(point.curve for point in points if "first_stage" not in point.curve)):
        own = [point for point in points if point.curve == curve]
        epochs, once = [point.epoch for point in own], "_" * bool(n)
        axes.plot(epochs, [point.valid[objective.criterion] for point in own], "C0.-", label=once + "validation")
        if not objective.predicts_amounts:  # whose training loss is in other units
            axes.plot(epochs, [point.train_loss for point in own], "C1.-", label=once + "training")
    axes.set(xlabel="epoch", ylabel=objective.criterion)


def _from_the_top(scores: Floats, labels: Floats) -> tuple[Floats, Floats]:
    """Return the number of rows and the sum of their labels at about 200 depths of the ranking by score."""
    depths = np.unique(np.linspace(1, len(scores), _POINTS).astype(int))
    return depths.astype(np.float64), labels[np.argsort(-scores)].cumsum()[depths - 1]


def _roc(series: Series, axes: Axes) -> None:
    for name, pair in series.items():
        rows, hits = _from_the_top(*pair)
        axes.plot((rows - hits) / max(rows[-1] - hits[-1], 1), hits / max(hits[-1], 1), label=name)
    axes.plot([0, 1], [0, 1], **_GUIDE)  # type: ignore[arg-type]
    axes.set(xlabel="false positive rate", ylabel="true positive rate")


def _residuals(series: Series, axes: Axes) -> None:
    errors = series[""][1] - series[""][0]
    axes.hist(errors, bins=50, range=tuple(np.percentile(errors, [0.5, 99.5])))
    axes.set(xlabel="label - score", ylabel="rows")


def _calibration(series: Series, axes: Axes) -> None:
    for name, (scores, labels) in series.items():
        tenths = np.array_split(np.argsort(scores), min(10, len(scores)))
        means = [scores[rows].mean() for rows in tenths]
        axes.plot(means, [labels[rows].mean() for rows in tenths], ".-", label=name)
        axes.plot(means, means, **_GUIDE)  # type: ignore[arg-type]
    axes.set(xlabel="mean score", ylabel="mean label")


def _lift(series: Series, objective: Objective, axes: Axes) -> None:
    """Draw lift. For amounts it is a difference and not a ratio, since their mean can be zero."""
    for name, pair in series.items():
        rows, total = _from_the_top(*pair)
        means = total / rows
        lift = means - means[-1] if objective.predicts_amounts else means / (means[-1] or 1)
        axes.plot(100 * rows[2:] / rows[-1], lift[2:], label=name)
    axes.set(xlabel="top % by score", ylabel="above the mean" if objective.predicts_amounts else "times the mean")


def _importance(found: Evaluation, axes: Axes) -> None:
    top = list(found.drift.importance.items())[:_MOST_COLUMNS][::-1]
    axes.barh(range(len(top)), [rise for _, rise in top], tick_label=[name[:30] for name, _ in top])
    axes.locator_params(axis="x", nbins=4)
