"""The report of a monitored job."""

from collections import defaultdict
from datetime import date
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from fmpipe.job.days import listed
from fmpipe.reports.page import COLOURS, Chart, page
from fmpipe.reports.shared_parts import (
    open_alert_parts,
)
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


def monitoring_report(name: str, entries: list[Entry]) -> str:
    by_measure = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.key):
        by_measure[entry.measure].append(entry)
    if len({entry.model_version for entry in entries}) > 1:
        by_measure["model_version"] = [e.model_copy(update={"value": e.model_version}) for e in by_measure["rows"]]
    lines = {measure: _lines(by_measure[measure]) for measure in _MEASURES if by_measure[measure]}
    names = dict.fromkeys(column for own in lines.values() for column in own if column)
    colours = {"": "#1c2430", **dict(zip(names, cycle(COLOURS)))}
    charts = [Chart(*_MEASURES[measure], partial(_over_time, own, colours)) for measure, own in lines.items()]
    still_open, days = open_alerts(entries), [entry.day for entry in by_measure["rows"]]
    verdict = f"Open alerts: {len(still_open)}." if still_open else "No alert is open."
    count = f"Scored days: {listed(days)}. Alerts in all: {sum(entry.alert for entry in entries)}, circled in red."
    parts = [*open_alert_parts(still_open)[:1], f"{count} A dotted line is the limit of the line in its colour."]
    return page(f"{name}: monitoring", verdict, parts, charts)


def _lines(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Return the entries of the few columns to draw: those with the latest alerts, then those with the most."""
    by_column = defaultdict(list)
    for entry in entries:
        by_column[entry.column].append(entry)

    def urgency(column: str) -> tuple[date, float]:
        own = by_column[column]
        return max((each.day for each in own if each.alert), default=date.min), max(each.value for each in own)

    return {column: by_column[column] for column in sorted(by_column, key=urgency, reverse=True)[:_MOST_LINES]}


def _over_time(lines: dict[str, list[Entry]], colours: dict[str, str], axes: Axes) -> None:
    for column, own in lines.items():
        days, values = np.array([each.day for each in own], "datetime64[D]"), np.array([each.value for each in own])
        alerts = [each.alert for each in own]
        axes.plot(days, values, ".-", color=colours[column], gid=column)
        axes.plot(days, np.array([each.limit for each in own], float), ":_", color=colours[column], markersize=4)
        axes.plot(days[alerts], values[alerts], "ro", fillstyle="none", markersize=9)
