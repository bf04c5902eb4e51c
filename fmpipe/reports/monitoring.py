"""The report of a monitored job."""

from collections import defaultdict
from functools import partial

from matplotlib.axes import Axes

from fmpipe.monitoring.monitoring_table import Entry
from fmpipe.reports.page import Chart, page
from fmpipe.reports.views import grid

_MOST_ALERTS, _MOST_LINES = 10, 8
_MEASURES = {
    "log_loss": ("Realised log loss", "Of the published scores, once their labels are known."),
    "rmse": ("Realised RMSE", "Of the published scores, once their labels are known."),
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
    alerts = sorted((entry for entry in entries if entry.alert), key=lambda entry: entry.key, reverse=True)
    newest = grid(
        ["day", "measure", "column", "value", "limit"],
        ([alert.day, alert.measure, alert.column, alert.value, alert.limit] for alert in alerts[:_MOST_ALERTS]),
    )
    count = f"Scored days: {len(by_measure['rows'])}. Alerts: {len(alerts)}, circled in red. Dotted lines are limits."
    charts = [
        Chart(*words, partial(_over_time, by_measure[key])) for key, words in _MEASURES.items() if by_measure[key]
    ]
    return page(f"{name}: monitoring", [count, *([newest] if alerts else [])], charts)


def _over_time(entries: list[Entry], axes: Axes) -> None:
    by_column = defaultdict(list)
    for entry in entries:
        by_column[entry.column].append(entry)
    for own in sorted(by_column.values(), key=lambda own: -max(each.value + 1e9 * each.alert for each in own))[
        :_MOST_LINES
    ]:
        days, label = [each.day for each in own], own[0].column and f" {own[0].column[:30]}"
        (line,) = axes.plot(days, [each.value for each in own], ".-", label=label)  # type: ignore[arg-type]
        if len(by_column) == 1 and any(each.limit for each in own):
            axes.plot(days, [each.limit for each in own], ":", color=line.get_color())  # type: ignore[arg-type]
    if alerts := [entry for entry in entries if entry.alert]:
        axes.plot([a.day for a in alerts], [a.value for a in alerts], "ro", fillstyle="none", markersize=9)  # type: ignore[arg-type]
