"""The report of a monitored job."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import date2num

from fmpipe.job.days import every_day, listed
from fmpipe.reports.page import COLOURS, Chart, Section, page
from fmpipe.reports.parts import Part, grid
from fmpipe.reports.shared_parts import held_parts
from fmpipe.results import HeldDay, OpenAlert
from fmpipe.scoring.monitoring_table import Entry, open_alerts

_MOST_LINES = 6
_MEASURES = {
    "log_loss": ("Realised log loss", "Of the published scores, once their labels are known."),
    "rmse": ("Realised RMSE", "Of the published scores, once their labels are known."),
    "recall": ("Realised recall", "The mean share of an entity's items that its published list held."),
    "ndcg": ("Realised NDCG", "Of the published lists. A hit counts the more, the higher its rank."),
    "gain_over_rule": ("Gain over the best rule", "The share by which the realised criterion beats the rule's."),
    "total_ratio": ("Predicted over actual", "The sum of each day's scores, over that of its labels."),
    "coverage": ("Coverage", "The share of labels within the outer quantiles, or of items that are in a list."),
    "auc": ("Realised AUC", "Within each day."),
    "score_drift": ("Score drift", "Population stability index against the scores after training."),
    "drift": ("Input drift", "Population stability index against the training data, for the columns that move most."),
    "null_rate": ("Null rate", "The share of rows, for the columns with the most."),
    "unseen_rate": ("Unseen rate", "The share of values that training did not have."),
    "rows": ("Rows", "Published per day."),
    "model_version": ("Model version", "The one that scored each day."),
}


_QUALITY = ("log_loss", "rmse", "ndcg", "recall")


def monitoring_report(name: str, entries: list[Entry], held: Sequence[HeldDay] = ()) -> str:
    by_measure = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.key):
        by_measure[entry.measure].append(entry)
    if len({entry.model_version for entry in entries}) > 1:
        by_measure["model_version"] = [e.model_copy(update={"value": e.model_version}) for e in by_measure["rows"]]
    lines = {measure: _lines(by_measure[measure]) for measure in _MEASURES if by_measure[measure]}
    names = dict.fromkeys(column for own in lines.values() for column in own if column)
    colours = {"": "#1c2430", **dict(zip(names, cycle(COLOURS)))}
    unpublished = sorted({each.day for each in held if each.is_open})
    charts = [
        Chart(*_MEASURES[measure], partial(_over_time, own, colours, unpublished)) for measure, own in lines.items()
    ]
    still_open, days = open_alerts(entries), [entry.day for entry in by_measure["rows"]]
    verdict = f"Not published: {listed(unpublished)}. " if unpublished else ""
    verdict += f"Open alerts: {len(still_open)}." if still_open else f"No {'other ' if verdict else ''}alert is open."
    counts = f"Days that were held: {len({each.day for each in held})}. Alerts: {sum(each.alert for each in entries)}."
    parts = [
        f"Scored days: {listed(days)}. {counts}",
        _quality_line(days, {entry.day for measure in _QUALITY for entry in by_measure[measure]}),
        *held_parts(sorted(held, key=lambda each: each.day, reverse=True)),
        *_alert_parts(entries, still_open),
        "An alert is circled in red, and a day that is still held is shaded. A dotted line is the limit of the line in "
        "its colour.",
    ]
    return page(f"{name}: monitoring", verdict, [Section("", parts, charts)])


def _quality_line(days: list[date], measured: set[date]) -> str:
    if not (unknown := [day for day in days if day not in measured]):
        return "The quality of every scored day is known."
    return f"Quality is not known yet for {listed(unknown)}, whose labels are not complete."


def _alert_parts(entries: list[Entry], still_open: list[OpenAlert]) -> list[Part]:
    since = {(each.measure, each.column): each.first_day for each in still_open}
    rows = [
        [each.day, "open" if each.day >= since.get(each.key[1:], date.max) else "closed", each.column, each.words]
        for each in sorted(entries, key=lambda entry: entry.day, reverse=True)
        if each.alert
    ]
    return [grid(["alert", "state", "column", "cause"], rows)] if rows else []


def _lines(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Return the entries of the few columns to draw: those that went furthest beyond their limit, or else highest."""
    by_column = defaultdict(list)
    for entry in entries:
        by_column[entry.column].append(entry)

    def worst(column: str) -> float:
        return max(each.value / (each.limit or 1) for each in by_column[column])

    return {column: by_column[column] for column in sorted(by_column, key=worst, reverse=True)[:_MOST_LINES]}


def _over_time(lines: dict[str, list[Entry]], colours: dict[str, str], unpublished: list[date], axes: Axes) -> None:
    """A line breaks at each day without a value."""
    for column, own in lines.items():
        days = np.array(every_day(own[0].day, own[-1].day), "datetime64[D]")
        values, limits, alerts = table = np.full((3, len(days)), np.nan)
        table[:, [(each.day - own[0].day).days for each in own]] = np.array(
            [(each.value, each.limit, each.value if each.alert else None) for each in own], float
        ).T
        axes.plot(days, values, ".-", color=colours[column], gid=column)
        axes.plot(days, limits, ":_", color=colours[column], markersize=4)
        axes.plot(days, alerts, "ro", fillstyle="none", markersize=9)
    for number in date2num(unpublished):
        axes.axvspan(number - 0.5, number + 0.5, color="red", alpha=0.1, linewidth=0)
