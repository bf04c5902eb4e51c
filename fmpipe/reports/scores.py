"""What reports show of the scores themselves, which depends on the objective."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from fmpipe.evaluation.periods import Period
from fmpipe.features.arrays import Floats, Indices, Predictions, Truth
from fmpipe.reports.page import Chart
from fmpipe.reports.parts import Grid, Part, grid
from fmpipe.targets.objective import Objective, ValueObjective

_GUIDE = {"color": "grey", "linestyle": ":"}
_POINTS = 200


class Scored(NamedTuple):
    scores: Floats
    labels: Floats
    weights: Floats

    @property
    def totals(self) -> Floats:
        return self.labels * self.weights

    def means(self, rows: np.ndarray | slice = slice(None)) -> tuple[float, float]:
        weights = self.weights[rows] / self.weights[rows].sum()
        return float(self.scores[rows] @ weights), float(self.labels[rows] @ weights)


Series = dict[str, Scored]
"""By name: one, or one for each class or horizon."""


class ScoreView(ABC):
    meanings: ClassVar[dict[str, str]] = {}
    """Of the objective's further inputs."""

    @abstractmethod
    def of_test_split(self, classes: list[str], predictions: Predictions, truth: Truth) -> list[Chart]: ...

    @abstractmethod
    def of_backtest(self, periods: list[Period], top: int | None) -> tuple[list[Part], list[Chart]]: ...

    @abstractmethod
    def of_segment(self, predictions: Predictions, truth: Truth) -> dict[str, float]: ...

    def of_labels(self, truth: Truth) -> dict[str, object]:
        """Return what there is to say of a split's labels."""
        return {}


@dataclass(frozen=True)
class ValueView(ScoreView):
    objective: ValueObjective

    def of_test_split(self, classes: list[str], predictions: Predictions, truth: Truth) -> list[Chart]:
        objective = self.objective
        series = {
            name: Scored(scores[known], labels[known], truth.weight[known])
            for name, (scores, labels) in objective.series(predictions, truth, classes).items()
            if (known := np.isfinite(labels) & (truth.weight > 0)).any()
        }
        residuals = Chart(
            "Residuals", "Label minus score on the test split, without the outer 1%.", partial(_residuals, series)
        )
        roc = Chart("ROC", "On the test split. The dotted line is chance.", partial(_roc, series))
        about = "Tenths of the test split by score. On the dotted line, scores are right on average."
        lift = "The mean label among the highest scores of the test split, against that of all rows."
        return [
            residuals if objective.predicts_amounts else roc,
            Chart("Calibration", about, partial(_calibration, series)),
            Chart("Lift", lift, partial(_lift, series, objective)),
        ]

    def of_backtest(self, periods: list[Period], top: int | None) -> tuple[list[Part], list[Chart]]:
        each = (
            (*own.objective.scores_and_hits(own.predictions, own.truth), own.truth.weight, own.day) for own in periods
        )
        *columns, day = map(np.concatenate, zip(*each, strict=True))
        rows, outcome = Scored(*columns), "mean label" if self.objective.predicts_amounts else "hit rate"
        parts: list[Part] = [
            "Tenths of each day's rows by score, the highest first. Lift is against all rows, and gain is the share "
            "of all labels that the tenths so far hold."
            + " Each row counts by its weight."
            * bool(np.ptp(rows.weights)),
            _deciles(rows, day, outcome),
            "If one acts on the highest scores of each day, whose lowest is that day's threshold:",
            _top(rows, day, top, outcome),
        ]
        return parts, [
            Chart("Gain", "The share of all labels among each day's highest scores.", partial(_gain, rows, day)),
            Chart("Calibration", "On the dotted line, scores are right on average.", partial(_calibration, {"": rows})),
        ]

    def of_segment(self, predictions: Predictions, truth: Truth) -> dict[str, float]:
        means = Scored(*self.objective.scores_and_hits(predictions, truth), truth.weight).means()
        return dict(zip(["mean score", "mean label"], means, strict=True))

    def of_labels(self, truth: Truth) -> dict[str, object]:
        first = self.objective.as_predictions(truth.label)[:, 0]
        if self.objective.predicts_amounts:
            return {"mean label": float(np.average(first, weights=truth.weight))}
        if self.objective.scored_output(np.eye(self.objective.outputs)).any():  # classes, of which none is the positive
            return {"classes": len(np.unique(truth.label))}
        return {"positives": f"{first.sum():,.0f}", "rate": float(np.average(first, weights=truth.weight))}


def _from_the_top(rows: Scored) -> tuple[Floats, Floats]:
    """Return the weight and the sum of the labels at about 200 depths of the ranking by score."""
    order, depths = np.argsort(-rows.scores), np.unique(np.linspace(0, len(rows.scores) - 1, _POINTS).astype(int))
    return rows.weights[order].cumsum()[depths], rows.totals[order].cumsum()[depths]


def _roc(series: Series, axes: Axes) -> None:
    for name, own in series.items():
        rows, hits = _from_the_top(own)
        axes.plot((rows - hits) / (rows[-1] - hits[-1] or 1), hits / (hits[-1] or 1), gid=name)
    axes.plot([0, 1], [0, 1], **_GUIDE)  # type: ignore[arg-type]
    axes.set(xlabel="false positive rate", ylabel="true positive rate")


def _residuals(series: Series, axes: Axes) -> None:
    errors = series[""].labels - series[""].scores
    heights, edges = np.histogram(errors, 50, tuple(np.percentile(errors, [0.5, 99.5])), weights=series[""].weights)
    axes.stairs(heights, edges, fill=True)
    axes.set(xlabel="label - score", ylabel="rows")


def _calibration(series: Series, axes: Axes) -> None:
    for name, rows in series.items():
        tenth = _tenths(rows, np.zeros(len(rows.scores), np.int64))
        scores, labels = np.transpose([rows.means(tenth == n) for n in np.unique(tenth)])
        axes.plot(scores, labels, ".-", gid=name)
        axes.plot(scores, scores, **_GUIDE)  # type: ignore[arg-type]
    axes.set(xlabel="mean score", ylabel="mean label")


def _lift(series: Series, objective: Objective, axes: Axes) -> None:
    """Draw lift. For amounts it is a difference and not a ratio, since their mean can be zero."""
    for name, own in series.items():
        rows, total = _from_the_top(own)
        means = total / rows
        lift = means - means[-1] if objective.predicts_amounts else means / (means[-1] or 1)
        axes.plot(100 * rows[2:] / rows[-1], lift[2:], gid=name)
    axes.set(xlabel="top % by score", ylabel="above the mean" if objective.predicts_amounts else "times the mean")


def _ahead(scores: Floats, weights: Floats, day: Indices) -> tuple[Floats, Floats]:
    """Return for each row the weight of its day's rows with higher scores, and that of all its day's rows."""
    order, position = np.lexsort((-scores, day)), np.unique(day, return_inverse=True)[1]
    ahead, sizes = np.empty(len(day)), np.bincount(position, weights)
    ahead[order] = weights[order].cumsum() - weights[order] - (sizes.cumsum() - sizes)[position[order]]
    return ahead.round(9), sizes[position].astype(np.float64)


def _tenths(rows: Scored, day: Indices) -> Indices:
    ahead, size = _ahead(rows.scores, rows.weights, day)
    return (10 * ahead // size).astype(np.int64).clip(0, 9)


def _deciles(rows: Scored, day: Indices, outcome: str) -> Grid:
    tenth, total, lines = _tenths(rows, day), rows.totals.sum() or np.nan, []
    for n in np.unique(tenth):
        score, label = rows.means(tenth == n)
        lift, share = label * rows.weights.sum() / total, rows.totals[tenth <= n].sum() / total
        lines.append([n + 1, f"{(tenth == n).sum():,}", score, label, f"{lift:.2f}", f"{share:.1%}"])
    return grid(["tenth", "rows", "mean score", outcome, "lift", "gain"], lines)


def _top(rows: Scored, day: Indices, asked: int | None, outcome: str) -> Grid:
    (rank, size), lines = _ahead(rows.scores, np.ones(len(day)), day), []
    usual = [n for n in (1, 10, 100, 1_000, 10_000, 100_000) if n <= np.median(size) / 2][-3:]
    for n in sorted({*usual, *filter(None, [asked])}) or [1]:
        last, share = (
            rows.scores[rank == np.minimum(n, size) - 1],
            rows.totals[rank < n].sum() / (rows.totals.sum() or np.nan),
        )
        thresholds = np.median(last), f"{last.min():.4f} to {last.max():.4f}"
        lines.append([f"{n:,}", *thresholds, rows.means(rank < n)[1], rows.means()[1], f"{share:.1%}"])
    return grid(["top N a day", "median threshold", "its range", outcome, "of all rows", "share of all labels"], lines)


def _gain(rows: Scored, day: Indices, axes: Axes) -> None:
    ahead, size = _ahead(rows.scores, rows.weights, day)
    within = [(ahead + rows.weights) / size <= depth + 1e-9 for depth in np.linspace(0, 1, 51)]
    axes.plot(*([100 * own[each].sum() / (own.sum() or 1) for each in within] for own in (rows.weights, rows.totals)))
    axes.plot([0, 100], [0, 100], ":", color="grey")
    axes.set(xlabel="top % by score", ylabel="% of all labels")
