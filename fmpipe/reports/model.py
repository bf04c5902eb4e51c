"""The report of a trained model."""

from datetime import date
from functools import partial
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from fmpipe.evaluation.evaluate import Evaluation
from fmpipe.features.arrays import Floats, Truth
from fmpipe.inference.bundle import Manifest
from fmpipe.job.data_spec import DataSpec
from fmpipe.metric_order import best_of, gain
from fmpipe.reports.page import Bars, Chart, page
from fmpipe.reports.parts import Grid, Part, grid
from fmpipe.reports.shared_parts import (
    member_line,
    metric_grid,
    rule_parts,
)
from fmpipe.results import Rows
from fmpipe.targets.objective import Objective, ValueObjective
from fmpipe.targets.ranking.objective import Ranking
from fmpipe.training.loop import ValidationPoint

_GUIDE = {"color": "grey", "linestyle": ":"}
_MOST_CLASSES, _MOST_COLUMNS, _POINTS = 8, 15, 200
_MEANINGS = {
    "(gap)": "is the time from each event to the one before it",
    "(since last)": "is the time since the last event that the query sees",
    "(hour)": "is an event's hour of the day",
    "(weekday)": "is the day of the week",
    "(frequency)": "is the number of the entity's recent events",
    "(all events)": "is the number and the mean label of all entities' recent events",
    "(own items)": "is how often and how lately the entity has had each item",
    "(item counts)": "is how many entities have had each item lately",
}

Series = dict[str, tuple[Floats, Floats]]
"""Scores and labels by name: one pair, or one per class."""


def model_report(
    title: str, manifest: Manifest, points: list[ValidationPoint], found: Evaluation, truth: Truth, notes: list[Part]
) -> str:
    objective, predictions = manifest.objective, found.test_predictions
    about = "The checkpoint with the best validation result is kept."
    charts = [Chart("Learning curves", about, partial(_curves, points, objective))]
    if isinstance(objective, Ranking):
        charts.append(rank_chart(objective.hits(predictions, truth), "On the test split."))
    else:
        charts += _score_charts(manifest.value_objective, manifest.encoding.classes, predictions, truth.label)
    top = dict(list(found.drift.importance.items())[:_MOST_COLUMNS])
    meanings = _MEANINGS | {
        manifest.spec.target.column or "": "is the label of earlier events, never of the row itself"
    }
    importance = Bars(
        "Importance", f"How much worse the validation {objective.criterion} is without each column.", top, meanings
    )
    parts: list[Part] = [member_line(manifest.weights, objective.loss_name), metric_grid(found.metrics, found.baseline)]
    parts += [*rule_parts(found.rules, most=12), *notes]
    return page(title, _verdict(objective, found) + _against_rules(objective, found), parts, [*charts, importance])


def rank_chart(hits: NDArray[np.bool_], where: str) -> Chart:
    def draw(axes: Axes) -> None:
        axes.plot(np.arange(hits.shape[1]) + 1, 100 * hits.mean(axis=0), "o-")
        axes.set(xlabel="rank", ylabel="% of lists", ylim=(0, None))

    return Chart("Hit rate by rank", f"{where} How often the entity went on to have the item at each rank.", draw)


def _score_charts(objective: ValueObjective, classes: list[str], predictions: Floats, labels: Floats) -> list[Chart]:
    series: Series = {"": (predictions[:, 0], labels)}
    if objective.outputs > 1:
        largest = np.argsort(objective.constant)[::-1][:_MOST_CLASSES]
        series = {classes[n]: (predictions[:, n], (labels == n) * 1.0) for n in largest}
    residuals = Chart(
        "Residuals", "Label minus score on the test split, without the outer 1%.", partial(_residuals, series)
    )
    roc = Chart("ROC", "On the test split. The dotted line is chance.", partial(_roc, series))
    return [
        residuals if objective.predicts_amounts else roc,
        Chart(
            "Calibration",
            "Tenths of the test split by score. On the dotted line, scores are right on average.",
            partial(draw_calibration, series),
        ),
        Chart(
            "Lift",
            "The mean label among the highest scores of the test split, against that of all rows.",
            partial(_lift, series, objective),
        ),
    ]


def split_grid(spec: DataSpec, rows: Rows, first_day: date, last_day: date) -> Grid:
    """Return each split's number of queries and, if it is by time, its span."""
    counts, split = rows.model_dump(), spec.split
    if not (split.valid_from and split.test_from):
        return grid(["split", "queries"], ([name, f"{count:,}"] for name, count in counts.items()))
    starts = (time.astimezone(ZoneInfo(spec.events.timezone)) for time in (split.valid_from, split.test_from))
    spans = pairwise([first_day, *(f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for time in starts), last_day])
    lines = ([name, f"{count:,}", *span] for (name, count), span in zip(counts.items(), spans, strict=True))
    return grid(["split", "queries", "from", "until"], lines)


def _verdict(objective: Objective, found: Evaluation) -> str:
    name = objective.criterion
    ours, constant = found.metrics.test[name], found.baseline.test[name]
    figures = f"its {name} on the test split, which it never learned from, is {ours:.4g} against {constant:.4g}"
    if (lead := gain(name, ours, constant)) <= 0:
        return f"This model is no better than predicting the same for every row: {figures}."
    return f"This model is {lead:.1%} better than predicting the same for every row: {figures}."


def _against_rules(objective: Objective, found: Evaluation) -> str:
    name, rules = objective.criterion, {name: rule.test for name, rule in found.rules.items()}
    if not (best := best_of(name, rules)):
        return ""
    lead = gain(name, found.metrics.test[name], rules[best][name] or 1)
    return f" That is {abs(lead):.1%} {'better' if lead >= 0 else 'worse'} than the best one-line rule, {best}."


def _curves(points: list[ValidationPoint], objective: Objective, axes: Axes) -> None:
    for curve in dict.fromkeys(point.curve for point in points if "first_stage" not in point.curve):
        own = [point for point in points if point.curve == curve]
        epochs = [point.epoch for point in own]
        axes.plot(epochs, [point.valid[objective.criterion] for point in own], "C0.-", gid="validation")
        if objective.loss_name == objective.criterion:
            axes.plot(epochs, [point.train_loss for point in own], "C1.-", gid="training")
    axes.set(xlabel="epoch", ylabel=objective.criterion)


def _from_the_top(scores: Floats, labels: Floats) -> tuple[Floats, Floats]:
    """Return the number of rows and the sum of their labels at about 200 depths of the ranking by score."""
    depths = np.unique(np.linspace(1, len(scores), _POINTS).astype(int))
    return depths.astype(np.float64), labels[np.argsort(-scores)].cumsum()[depths - 1]


def _roc(series: Series, axes: Axes) -> None:
    for name, pair in series.items():
        rows, hits = _from_the_top(*pair)
        axes.plot((rows - hits) / max(rows[-1] - hits[-1], 1), hits / max(hits[-1], 1), gid=name)
    axes.plot([0, 1], [0, 1], **_GUIDE)  # type: ignore[arg-type]
    axes.set(xlabel="false positive rate", ylabel="true positive rate")


def _residuals(series: Series, axes: Axes) -> None:
    errors = series[""][1] - series[""][0]
    axes.hist(errors, bins=50, range=tuple(np.percentile(errors, [0.5, 99.5])))
    axes.set(xlabel="label - score", ylabel="rows")


def draw_calibration(series: Series, axes: Axes) -> None:
    for name, (scores, labels) in series.items():
        tenths = np.array_split(np.argsort(scores), min(10, len(scores)))
        means = [scores[rows].mean() for rows in tenths]
        axes.plot(means, [labels[rows].mean() for rows in tenths], ".-", gid=name)
        axes.plot(means, means, **_GUIDE)  # type: ignore[arg-type]
    axes.set(xlabel="mean score", ylabel="mean label")


def _lift(series: Series, objective: Objective, axes: Axes) -> None:
    """Draw lift. For amounts it is a difference and not a ratio, since their mean can be zero."""
    for name, pair in series.items():
        rows, total = _from_the_top(*pair)
        means = total / rows
        lift = means - means[-1] if objective.predicts_amounts else means / (means[-1] or 1)
        axes.plot(100 * rows[2:] / rows[-1], lift[2:], gid=name)
    axes.set(xlabel="top % by score", ylabel="above the mean" if objective.predicts_amounts else "times the mean")
