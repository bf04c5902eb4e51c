"""The report of a backtest."""

from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from fmpipe.evaluation.periods import Period
from fmpipe.reports.page import Chart, page
from fmpipe.reports.parts import Grid, Part, grid
from fmpipe.reports.shared_parts import (
    fold_grid,
    rival_parts,
)
from fmpipe.results import BacktestResult, as_loss, best_of, gain

_STALE = 0.01
"""A model is stale once its criterion is this much worse than that of a new one."""


def backtest_report(name: str, result: BacktestResult, periods: list[Period], top: int | None) -> str:
    objective, ageing = periods[0].objective, _ageing(result)
    by_score, score_charts = objective.view().of_backtest(periods, top)
    parts: list[Part] = [
        "Each period was scored by a model that was trained on what was known when it began. ± is half of the 95% "
        "interval over resampled entities. The best rule is the period's own, chosen with hindsight.",
        fold_grid(result),
        _gains(periods),
        *rival_parts(result),
        *by_score,
        *_by_segment(periods, result.criterion),
        _retraining(ageing),
        *(f"Warning: {warning}" for warning in result.warnings),
    ]
    better = "Lower" if as_loss(result.criterion, 1) > 0 else "Higher"
    about = f"The {result.criterion}, with its interval. {better} is better."
    charts = [Chart("Each period", about, partial(_errors, result)), *score_charts]
    if ageing:
        charts.append(Chart("Going stale", "How much worse a model is than a new one.", partial(_stale, ageing)))
    return page(f"{name}: backtest", _verdict(result, periods), parts, charts)


def _gain_over_rule(period: Period) -> float:
    name, theirs = period.objective.criterion, period.objective.error(period.of_rule, period.truth)
    return gain(name, period.fold.metrics[name], theirs) if theirs else 0.0


def _verdict(result: BacktestResult, periods: list[Period]) -> str:
    gains, rival = list(map(_gain_over_rule, periods)), "best one-line rule" if periods[0].fold.rules else "constant"
    sure, mean = sum(period.gain_interval[0] > 0 for period in periods), float(np.mean(gains))
    return (
        f"The model beats the {rival} in {sum(each > 0 for each in gains)} of {len(gains)} periods, and in {sure} "
        f"beyond chance. On average its {result.criterion} is {abs(mean):.1%} {'better' if mean >= 0 else 'worse'}."
    )


def _gains(periods: list[Period]) -> Grid:
    rows = (
        [each.fold.first_day, f"{_gain_over_rule(each):.1%}", "{:.1%} to {:.1%}".format(*each.gain_interval)]
        for each in periods
    )
    return grid(["from", "better than the best rule by", "95% interval"], rows)


def _by_segment(periods: list[Period], criterion: str) -> list[Part]:
    found = defaultdict[tuple[str, str], list[list[float]]](list)
    for period in periods:
        scores, hits = period.scores_and_hits
        for segment, rows in period.segments.items():
            errors = (
                period.objective.error(own[rows], period.truth.part(rows))
                for own in (period.predictions, period.of_rule)
            )
            found[segment].append([len(rows), scores[rows].mean(), hits[rows].mean(), *errors])
    lines = []
    for (column, value), own in sorted(found.items()):
        sizes, *figures = np.transpose(own)
        lines.append([f"{column} = {value}", f"{sizes.sum():,.0f}", *np.average(figures, axis=1, weights=sizes)])
    header = ["segment", "rows", "mean score", "mean label", criterion, "the best rule's"]
    return ["By segment, as means over the periods:", grid(header, lines)] if lines else []


def _ageing(result: BacktestResult) -> dict[int, float]:
    """Return by a model's extra days of age how much worse it is, on average, than a new model."""
    found = defaultdict[int, list[float]](list)
    for n, fold in enumerate(result.folds):
        for error, fresh in zip(fold.later, result.folds[n + 1 :], strict=True):
            days = (fresh.first_day - fold.first_day).days
            found[days].append(-gain(result.criterion, error, fresh.metrics[result.criterion] or 1))
    return {days: float(np.mean(own)) for days, own in sorted(found.items())}


def _retraining(ageing: dict[int, float]) -> str:
    if not ageing:
        return "One period cannot show how fast a model goes stale."
    figures = ", ".join(f"{rise:+.1%} at {days} days" for days, rise in ageing.items())
    fresh = next((before for before, days in pairwise([0, *ageing]) if ageing[days] > _STALE), None)
    if fresh is None:
        advice = f"Retraining every {max(ageing)} days loses under {_STALE:.0%}."
    else:
        advice = f"To lose under {_STALE:.0%}, retrain " + (
            f"every {fresh} days." if fresh else f"within {min(ageing)} days."
        )
    return f"How much worse an older model is than a new one, on the same period: {figures}. {advice}"


def _errors(result: BacktestResult, axes: Axes) -> None:
    name, folds = result.criterion, result.folds
    days = np.array([fold.first_day for fold in folds], "datetime64[D]")
    axes.plot(days, [fold.metrics[name] for fold in folds], "C0o-", gid="model")
    axes.vlines(days, *np.transpose([fold.intervals[name] for fold in folds]), color="C0")
    rules = [fold.rules[best][name] if (best := best_of(name, fold.rules)) else np.nan for fold in folds]
    theirs = [fold.against.metrics.get(name, np.nan) if fold.against else np.nan for fold in folds]
    for values, style, label in ((rules, "C1.--", "best rule"), (theirs, "C2.--", "their score")):
        axes.plot(days, values, style, gid=label * bool(np.isfinite(values).any()))
    axes.set(ylabel=name)


def _stale(ageing: dict[int, float], axes: Axes) -> None:
    axes.plot([0, *ageing], [0, *(100 * rise for rise in ageing.values())], "o-")
    axes.set(xlabel="days older", ylabel="% worse")
