"""The report of a trained model."""

from datetime import date
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from fmpipe.evaluation import bootstrap
from fmpipe.evaluation.breakdowns import by_value, segments_of
from fmpipe.evaluation.evaluate import Evaluation, HeadEvaluation
from fmpipe.evaluation.gate import ComparedModel
from fmpipe.events.log import EventLog
from fmpipe.features.arrays import SPLITS, Truth
from fmpipe.features.inputs import inputs_of
from fmpipe.job.data_spec import DataSpec
from fmpipe.reports.page import Bars, Chart, Section, page
from fmpipe.reports.parts import Grid, Part, grid
from fmpipe.reports.question import question_lines
from fmpipe.reports.shared_parts import (
    member_line,
    metric_grid,
    rule_parts,
)
from fmpipe.results import RELATIVE_LOSS, best_of, gain
from fmpipe.targets.catalog import OBJECTIVES
from fmpipe.training.loop import ValidationPoint

_DIRECTIONS = {"raises": " (higher raises it)", "lowers": " (higher lowers it)", "mixed": " (both ways)", None: ""}
_MOST_COLUMNS, _MOST_CURVES = 15, 6
_MEANINGS = {
    "(gap)": "is the time from each event to the one before it",
    "(since last)": "is the time since the last event that the query sees",
    "(hour)": "is an event's hour of the day",
    "(weekday)": "is the day of the week",
    "(frequency)": "is the number of the entity's recent events",
    "(all events)": "is the number and the mean label of all entities' recent events",
}


def model_report(
    title: str, spec: DataSpec, log: EventLog, points: list[ValidationPoint], found: Evaluation, notes: list[Part]
) -> str:
    """`notes` are about the training as a whole."""
    sections = [Section("What is predicted", question_lines(spec)), Section("Data", [_sources(log), *notes])]
    for name, head in found.heads.items():
        sections += _of_head(name, head)
    about = "The checkpoint with the best validation result is kept."
    loss = found.heads[""].model.manifest.objective.loss_name if "" in found.heads else ""
    curves = Chart("Learning curves", about, partial(_curves, points, OBJECTIVES[spec.target.kind].criterion, loss))
    whole = _verdict_of_several(found) if found.drift.heads else _verdict(found.heads[""])
    return page(title, whole, [*sections, Section("Training", figures=[curves] if points[1:] else [])])


def _sources(log: EventLog) -> Grid:
    def line(name: str, own: EventLog) -> list[object]:
        versions = [version for key, version in own.versions.items() if name != "events" or key.startswith(name)]
        days = f"{own.first_day} to {own.last_day}" if own.events and own.first_day < own.last_day else ""
        return [name, own.place, f"{own.events:,}", days, ", ".join([*versions, own.fingerprint[:12]])]

    tables = {"events": log} | log.related
    return grid(["table", "source", "rows", "days", "version and fingerprint"], map(line, tables, tables.values()))


def _of_head(name: str, head: HeadEvaluation) -> list[Section]:
    """Of several targets, each gets only its calibration as a chart."""
    manifest, result, rows = head.model.manifest, head.result, head.arrays.rows("test")
    objective, truth, tested = manifest.objective, head.arrays.truth(rows), ComparedModel(head.model, head.arrays, rows)
    view, prefix = objective.view(), f"{name}: " if name else ""
    charts = view.of_test_split(manifest.encoding.classes, head.test_predictions, truth)
    figures: list[Part] = [
        *([_verdict(head)] if name else []),
        _split_grid(head),
        member_line(result.blend, result.loss),
        metric_grid(result.metrics, result.baseline, bootstrap.intervals(objective, head.test_predictions, truth)),
        *rule_parts(result.rules, most=12),
    ]
    lines = []
    for (column, value), own in segments_of(tested, []).items():
        part = head.test_predictions[own], truth.part(own)
        shown = view.of_segment(*part) | {objective.criterion: objective.error(*part)}
        lines.append([f"{column} = {value}", f"{len(own):,}", *shown.values()])
    return [
        Section(f"{prefix}Results", figures, [each for each in charts if not name or each.title == "Calibration"]),
        Section(f"{prefix}The test split by segment", [grid(["segment", "rows", *shown], lines)] if lines else []),
        Section(f"{prefix}What the score depends on", figures=[*_importance(head), *_by_input(head, tested, truth)]),
    ]


def _split_grid(head: HeadEvaluation) -> Grid:
    """Return each split's queries, the days of its first and last, and what its labels are."""
    arrays, manifest, lines = head.arrays, head.model.manifest, []
    for split in SPLITS:
        rows = arrays.rows(split)
        days = [date.fromordinal(arrays.day[rows].min()), date.fromordinal(arrays.day[rows].max())]
        labels = manifest.objective.view().of_labels(arrays.truth(rows))
        lines.append([split, f"{len(rows):,}", *(days if manifest.spec.events.time else ["", ""]), *labels.values()])
    return grid(["split", "queries", "first day", "last day", *labels], lines)


def _importance(head: HeadEvaluation) -> list[Bars]:
    manifest, result = head.model.manifest, head.result
    own = {manifest.spec.target.column or "": "is the label of earlier events, never of the row itself"}
    about = f"How much worse the validation {manifest.objective.criterion} is without each column."
    top, meanings = (
        dict(list(result.importance.items())[:_MOST_COLUMNS]),
        _MEANINGS | manifest.objective.view().meanings,
    )
    effects = {each.name + _DIRECTIONS[each.direction]: each.effect for each in result.inputs[:_MOST_COLUMNS]}
    inputs = Bars("Inputs", "How far each single input moves a prediction, on average.", effects, {})
    return [Bars("Importance", about, top, meanings | own), *([inputs] if effects else [])]


def _by_input(head: HeadEvaluation, tested: ComparedModel, truth: Truth) -> list[Bars]:
    """Return how the score and the outcome move with the leading input of each leading column."""
    objective, found = head.model.manifest.objective, dict[str, Bars]()
    inputs = {each.name: each for each in inputs_of(head.model.manifest.encoding)}
    scores, hits = objective.scores_and_hits(head.test_predictions, truth)
    for effect in head.result.inputs:
        if (
            effect.column in found
            or len(found) == _MOST_CURVES
            or len(groups := by_value(tested, inputs[effect.name])) < 2
        ):
            continue
        weighted = {name: rows for name, rows in groups.items() if truth.weight[rows].any()}
        means = {name: np.average(np.c_[scores, hits][rows], 0, truth.weight[rows]) for name, rows in weighted.items()}
        notes = {name: f"actual {own[1]:.4g}, {len(groups[name]):,} rows" for name, own in means.items()}
        about = "The mean score on the test split. Other inputs change along with this one."
        found[effect.column] = Bars(effect.name, about, {name: own[0] for name, own in means.items()}, notes)
    return list(found.values())


def _verdict(head: HeadEvaluation) -> str:
    name, result = head.model.manifest.objective.criterion, head.result
    ours, constant = result.metrics.test[name], result.baseline.test[name]
    figures = f"its {name} on the test split, which it never learned from, is {ours:.4g} against {constant:.4g}"
    better = f"{lead:.1%} better" if (lead := gain(name, ours, constant)) > 0 else "no better"
    text, rules = f"This model is {better} than predicting the same for every row: {figures}.", result.rules
    if not (best := best_of(name, {name: rule.test for name, rule in rules.items()})):
        return text
    lead = gain(name, ours, rules[best].test[name] or 1)
    return f"{text} That is {abs(lead):.1%} {'better' if lead >= 0 else 'worse'} than the best one-line rule, {best}."


def _verdict_of_several(found: Evaluation) -> str:
    assert found.drift.metrics is not None
    lead = 1 - found.drift.metrics.test[RELATIVE_LOSS]
    return (
        f"On average over its {len(found.heads)} targets, this model is {abs(lead):.1%} "
        f"{'better' if lead > 0 else 'worse'} on the test split than predicting the same for every row."
    )


def _curves(points: list[ValidationPoint], criterion: str, loss: str, axes: Axes) -> None:
    for curve in dict.fromkeys(point.curve for point in points if "first_stage" not in point.curve):
        own = [point for point in points if point.curve == curve]
        epochs = [point.epoch for point in own]
        axes.plot(epochs, [point.valid[criterion] for point in own], "C0.-", gid="validation")
        if loss == criterion:
            axes.plot(epochs, [point.train_loss for point in own], "C1.-", gid="training")
    axes.set(xlabel="epoch", ylabel=criterion)
