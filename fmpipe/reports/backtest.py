"""The report of a backtest."""

from collections import defaultdict
from functools import partial
from itertools import takewhile
from statistics import mean
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from fmpipe.evaluation.periods import Period
from fmpipe.job.data_spec import DataSpec
from fmpipe.reports.page import Chart, Section, page
from fmpipe.reports.parts import Grid, Part, grid
from fmpipe.reports.question import question_lines
from fmpipe.reports.shared_parts import (
    fold_grid,
    rival_parts,
)
from fmpipe.results import BacktestResult, Fold, as_loss, best_of, gain

_STALE = 0.01
"""A model is stale once its criterion is this much worse than that of a new one."""


class _Rise(NamedTuple):
    mean: float
    low: float
    high: float


def backtest_report(
    name: str, spec: DataSpec, result: BacktestResult, periods: dict[str, list[Period]], top: int | None
) -> str:
    """`periods` has those of the whole model under the empty name, and those of each of several targets."""
    about: list[Part] = [
        *question_lines(spec),
        "Each period was scored by a model that was trained on what was known when it began. ± is half of the 95% "
        "interval over resampled entities. The best rule is the period's own, chosen with hindsight.",
        *(f"Warning: {warning}" for warning in result.warnings),
    ]
    sections, ageing = [Section("What was tested", about)], _ageing(periods[""])
    for head, own in periods.items():
        prefix, folds, criterion = f"{head}: " if head else "", [each.fold for each in own], own[0].objective.criterion
        better = f"The {criterion}, with its interval. {'Lower' if as_loss(criterion, 1) > 0 else 'Higher'} is better."
        parts: list[Part] = [*([_verdict(own)] if head else rival_parts(result)), fold_grid(folds), _gains(own)]
        charts = [] if head else [Chart("Each period", better, partial(_errors, criterion, folds))]
        sections.append(Section(f"{prefix}Results", parts, charts))
        if head or not result.targets:
            sections.append(Section(f"{prefix}Acting on the scores", *own[0].objective.view().of_backtest(own, top)))
            sections.append(Section(f"{prefix}By segment", _by_segment(own)))
    stale = Chart(
        "Going stale", "How much worse a model is than a new one, with its interval.", partial(_stale, ageing)
    )
    sections.append(Section("How often to retrain", _retraining(ageing), [stale] if ageing else []))
    return page(f"{name}: backtest", _against_theirs(result) + _verdict(periods[""]), sections)


def _against_theirs(result: BacktestResult) -> str:
    """A user's own scores are the rival that matters, so they come first."""
    rivals = [own for fold in result.folds if (own := fold.against) and own.compared_by and own.gain_interval]
    if not rivals:
        return ""
    name = str(rivals[0].compared_by)
    lead = mean(gain(name, own.model[name], own.metrics[name]) for own in rivals if name in own.metrics)
    wins = sum(bool(own.gain_interval and own.gain_interval[0] > 0) for own in rivals)
    losses = sum(bool(own.gain_interval and own.gain_interval[1] < 0) for own in rivals)
    outcome = "This model is better than yours" if lead > 0 else "Your scores are better than this model"
    outcome = outcome if (wins if lead > 0 else losses) else "This model and your scores cannot be told apart"
    return (
        f"{outcome}: on average its {name} is {abs(lead):.1%} {'better' if lead > 0 else 'worse'}. Beyond chance, it "
        f"wins {wins} and loses {losses} of {len(rivals)} periods. "
    )


def _gain_over_rule(period: Period) -> float:
    name, theirs = period.objective.criterion, period.objective.error(period.of_rule, period.truth)
    return gain(name, period.fold.metrics[name], theirs) if theirs else 0.0


def _verdict(periods: list[Period]) -> str:
    gains, rival = list(map(_gain_over_rule, periods)), "best one-line rule" if periods[0].fold.rules else "constant"
    sure, lead, name = (
        sum(period.gain_interval[0] > 0 for period in periods),
        mean(gains),
        periods[0].objective.criterion,
    )
    return (
        f"The model beats the {rival} in {sum(each > 0 for each in gains)} of {len(gains)} periods, and in {sure} "
        f"beyond chance. On average its {name} is {abs(lead):.1%} {'better' if lead >= 0 else 'worse'}."
    )


def _gains(periods: list[Period]) -> Grid:
    rows = (
        [each.fold.first_day, f"{_gain_over_rule(each):.1%}", "{:.1%} to {:.1%}".format(*each.gain_interval)]
        for each in periods
    )
    return grid(["from", "better than the best rule by", "95% interval"], rows)


def _by_segment(periods: list[Period]) -> list[Part]:
    found, objective = defaultdict[tuple[str, str], list[list[float]]](list), periods[0].objective
    for period in periods:
        for segment, rows in period.segments.items():
            truth, own = period.truth.part(rows), period.objective
            errors = (own.error(each[rows], truth) for each in (period.predictions, period.of_rule))
            shown = own.view().of_segment(period.predictions[rows], truth)
            found[segment].append([len(rows), truth.weight.sum(), *shown.values(), *errors])
    lines = []
    for (column, value), figures in sorted(found.items()):
        sizes, weights, *means = np.transpose(figures)
        lines.append([f"{column} = {value}", f"{sizes.sum():,.0f}", *np.average(means, axis=1, weights=weights)])
    about = "Queries by what they see at their cutoff, as means over the periods."
    return [about, grid(["segment", "rows", *shown, objective.criterion, "the best rule's"], lines)] if lines else []


def _ageing(periods: list[Period]) -> dict[int, _Rise]:
    """Return by a model's extra days of age how much worse it is, on average, than a new model.

    The interval holds the chance in the entities, and that in the trainings where several pairs of them show it.
    """
    found, name = defaultdict[int, list[tuple[float, float]]](list), periods[0].objective.criterion
    for n, old in enumerate(periods):
        for error, resampled, new in zip(old.fold.later, old.resampled[1:], periods[n + 1 :], strict=False):
            rise, variance = (
                -gain(name, error, new.fold.metrics[name] or 1),
                gain(name, resampled, new.resampled[0]).var(),
            )
            found[(new.fold.first_day - old.fold.first_day).days].append((rise, variance))
    ageing = {}
    for days, pairs in sorted(found.items()):
        rises, variances = np.transpose(pairs)
        half = 1.96 * np.sqrt(max(variances.mean(), rises.var(ddof=1) if pairs[1:] else 0) / len(pairs))
        ageing[days] = _Rise(rises.mean(), rises.mean() - half, rises.mean() + half)
    return ageing


def _retraining(ageing: dict[int, _Rise]) -> list[Part]:
    if not ageing:
        return ["One period cannot show how fast a model goes stale."]
    fresh = list(takewhile(lambda days: ageing[days].high < _STALE, ageing))
    stale = next((days for days, rise in ageing.items() if rise.low > _STALE), None)
    advice = [f"Retraining every {fresh[-1]} days loses under {_STALE:.0%}."] if fresh else []
    advice += [f"A model that is {stale} days older loses more than {_STALE:.0%}."] if stale else []
    if not fresh:
        advice += [f"These periods cannot tell how often to retrain in order to lose under {_STALE:.0%}."]
    rows = ([days, f"{rise.mean:+.1%}", f"{rise.low:+.1%} to {rise.high:+.1%}"] for days, rise in ageing.items())
    return [" ".join(advice), grid(["days older", "worse than a new model by", "95% interval"], rows)]


def _errors(name: str, folds: list[Fold], axes: Axes) -> None:
    days = np.array([fold.first_day for fold in folds], "datetime64[D]")
    axes.plot(days, [fold.metrics[name] for fold in folds], "C0o-", gid="model")
    axes.vlines(days, *np.transpose([fold.intervals[name] for fold in folds]), color="C0")
    rules = [fold.rules[best][name] if (best := best_of(name, fold.rules)) else np.nan for fold in folds]
    theirs = [fold.against.metrics.get(name, np.nan) if fold.against else np.nan for fold in folds]
    for values, style, label in ((rules, "C1.--", "best rule"), (theirs, "C2.--", "their score")):
        axes.plot(days, values, style, gid=label * bool(np.isfinite(values).any()))
    axes.set(ylabel=name)


def _stale(ageing: dict[int, _Rise], axes: Axes) -> None:
    means, lows, highs = 100 * np.transpose(list(ageing.values()))
    axes.plot([0, *ageing], [0, *means], "o-")
    axes.vlines(list(ageing), lows, highs)
    axes.set(xlabel="days older", ylabel="% worse")
