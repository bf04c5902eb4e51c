"""What reports show of the scores themselves, which depends on the objective."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from matplotlib.axes import Axes

from fmpipe.evaluation.periods import Period
from fmpipe.features.arrays import Floats, Indices, Predictions, Truth
from fmpipe.reports.page import Chart
from fmpipe.reports.parts import Grid, Part, grid
from fmpipe.targets.objective import Objective, ValueObjective

_GUIDE = {"color": "grey", "linestyle": ":"}
_POINTS = 200

Series = dict[str, tuple[Floats, Floats]]
"""Scores and labels by name: one pair, or one per class."""


class ScoreView(ABC):
    meanings: ClassVar[dict[str, str]] = {}
    """Of the objective's further inputs."""

    @abstractmethod
    def of_test_split(self, classes: list[str], predictions: Predictions, truth: Truth) -> list[Chart]: ...

    @abstractmethod
    def of_backtest(self, periods: list[Period], top: int | None) -> tuple[list[Part], list[Chart]]: ...


@dataclass(frozen=True)
class ValueView(ScoreView):
    objective: ValueObjective

    def of_test_split(self, classes: list[str], predictions: Predictions, truth: Truth) -> list[Chart]:
        objective, series = self.objective, self.objective.series(predictions, truth, classes)
        residuals = Chart(
            "Residuals", "Label minus score on the test split, without the outer 1%.", partial(_residuals, series)
        )
        roc = Chart("ROC", "On the test split. The dotted line is chance.", partial(_roc, series))
        return [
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
        ]

    def of_backtest(self, periods: list[Period], top: int | None) -> tuple[list[Part], list[Chart]]:
        scores, hits = (
            np.concatenate(each) for each in zip(*(period.scores_and_hits for period in periods), strict=True)
        )
        day = np.concatenate([period.day for period in periods])
        outcome = "mean label" if self.objective.predicts_amounts else "hit rate"
        parts: list[Part] = [
            "Tenths of each day's rows by score, the highest first. Lift is against all rows, and gain is the share "
            "of all labels that the tenths so far hold.",
            _deciles(scores, hits, day, outcome),
            "If one acts on the highest scores of each day:",
            _top(scores, hits, day, top, outcome),
        ]
        calibration = partial(_calibration, {"": (scores, hits)})
        return parts, [
            Chart(
                "Gain", "The share of all labels among each day's highest scores.", partial(_gain, scores, hits, day)
            ),
            Chart("Calibration", "On the dotted line, scores are right on average.", calibration),
        ]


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


def _calibration(series: Series, axes: Axes) -> None:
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


def _ranks(scores: Floats, day: Indices) -> tuple[Indices, Indices]:
    """Return each row's place among its day's rows, from 0 for the highest score, and that day's number of rows."""
    order, (_, position, sizes) = np.lexsort((-scores, day)), np.unique(day, return_inverse=True, return_counts=True)
    rank = np.empty(len(day), np.int64)
    rank[order] = np.arange(len(day)) - (sizes.cumsum() - sizes)[position[order]]
    return rank, sizes[position]


def _deciles(scores: Floats, hits: Floats, day: Indices, outcome: str) -> Grid:
    rank, size = _ranks(scores, day)
    decile, total, lines = 10 * rank // size, hits.sum() or np.nan, []
    for n in np.unique(decile):
        own = decile == n
        lift, share = hits[own].mean() * len(hits) / total, hits[decile <= n].sum() / total
        lines.append([n + 1, f"{own.sum():,}", scores[own].mean(), hits[own].mean(), f"{lift:.2f}", f"{share:.1%}"])
    return grid(["tenth", "rows", "mean score", outcome, "lift", "gain"], lines)


def _top(scores: Floats, hits: Floats, day: Indices, asked: int | None, outcome: str) -> Grid:
    (rank, size), lines = _ranks(scores, day), []
    usual = [n for n in (1, 10, 100, 1_000, 10_000, 100_000) if n <= np.median(size) / 2][-3:]
    for n in sorted({*usual, *filter(None, [asked])}) or [1]:
        last, share = scores[rank == np.minimum(n, size) - 1], hits[rank < n].sum() / (hits.sum() or np.nan)
        lines.append([f"{n:,}", np.median(last), hits[rank < n].mean(), hits.mean(), f"{share:.1%}"])
    return grid(["top N a day", "usual threshold", outcome, "of all rows", "share of all labels"], lines)


def _gain(scores: Floats, hits: Floats, day: Indices, axes: Axes) -> None:
    rank, size = _ranks(scores, day)
    depth, depths = (rank + 1) / size, np.linspace(0, 1, 51)
    axes.plot(
        [100 * (depth <= each).mean() for each in depths],
        [100 * hits[depth <= each].sum() / (hits.sum() or 1) for each in depths],
    )
    axes.plot([0, 100], [0, 100], ":", color="grey")
    axes.set(xlabel="top % by score", ylabel="% of all labels")
