"""The report of a trained model."""

from datetime import date
from functools import partial
from itertools import pairwise
from zoneinfo import ZoneInfo

from matplotlib.axes import Axes

from fmpipe.evaluation.evaluate import Evaluation
from fmpipe.features.arrays import Truth
from fmpipe.inference.bundle import Manifest
from fmpipe.job.data_spec import DataSpec
from fmpipe.reports.page import Bars, Chart, page
from fmpipe.reports.parts import Grid, Part, grid
from fmpipe.reports.shared_parts import (
    member_line,
    metric_grid,
    rule_parts,
)
from fmpipe.results import Rows, best_of, gain
from fmpipe.targets.objective import Objective
from fmpipe.training.loop import ValidationPoint

_DIRECTIONS = {"raises": " (higher raises it)", "lowers": " (higher lowers it)", "mixed": " (both ways)", None: ""}
_MOST_COLUMNS = 15
_MEANINGS = {
    "(gap)": "is the time from each event to the one before it",
    "(since last)": "is the time since the last event that the query sees",
    "(hour)": "is an event's hour of the day",
    "(weekday)": "is the day of the week",
    "(frequency)": "is the number of the entity's recent events",
    "(all events)": "is the number and the mean label of all entities' recent events",
}


def model_report(
    title: str, manifest: Manifest, points: list[ValidationPoint], found: Evaluation, truth: Truth, notes: list[Part]
) -> str:
    objective, predictions = manifest.objective, found.test_predictions
    about = "The checkpoint with the best validation result is kept."
    charts = [Chart("Learning curves", about, partial(_curves, points, objective))]
    view = objective.view()
    charts += view.of_test_split(manifest.encoding.classes, predictions, truth)
    top = dict(list(found.drift.importance.items())[:_MOST_COLUMNS])
    meanings = (
        _MEANINGS
        | view.meanings
        | {manifest.spec.target.column or "": "is the label of earlier events, never of the row itself"}
    )
    importance = Bars(
        "Importance", f"How much worse the validation {objective.criterion} is without each column.", top, meanings
    )
    effects = {each.name + _DIRECTIONS[each.direction]: each.effect for each in found.drift.effects[:_MOST_COLUMNS]}
    inputs = (
        [Bars("Inputs", "How far each single input moves a prediction, on average.", effects, {})] if effects else []
    )
    parts: list[Part] = [member_line(manifest.weights, objective.loss_name), metric_grid(found.metrics, found.baseline)]
    parts += [*rule_parts(found.rules, most=12), *notes]
    return page(
        title, _verdict(objective, found) + _against_rules(objective, found), parts, [*charts, importance, *inputs]
    )


def split_grid(spec: DataSpec, rows: Rows, first_day: date, last_day: date) -> Grid:
    """Return each split's number of queries and, if it is by time, its span."""
    counts, split = rows.model_dump(), spec.split
    if not split.test_from:
        return grid(["split", "queries"], ([name, f"{count:,}"] for name, count in counts.items()))
    starts = (time.astimezone(ZoneInfo(spec.events.timezone)) for time in (split.valid_from, split.test_from) if time)
    spans = list(pairwise([first_day, *(f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for time in starts), last_day]))
    spans = spans[:1] * bool(split.valid_entities) + spans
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
