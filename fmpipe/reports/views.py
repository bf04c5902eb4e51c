"""Results as people read them: sentences and grids, for the terminal, Prefect's UI and reports."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import singledispatch

from fmpipe.job.days import listed
from fmpipe.results import (
    BacktestResult,
    CheckResult,
    CleanResult,
    CompareResult,
    DailyResult,
    ForgetResult,
    InitResult,
    LeaderboardRow,
    ModelEntry,
    ModelsResult,
    MonitorResult,
    OpenAlert,
    PromoteResult,
    Result,
    Rows,
    RunResult,
    ScoreResult,
    ServeResult,
    SplitMetrics,
    StatusResult,
    TrainResult,
    TuneResult,
    as_loss,
    best_of,
)

_SECOND_METRIC = {"log_loss": "auc", "rmse": "mae", "ndcg": "recall"}
"""By criterion, the metric that is shown beside it."""

ALERT_ADVICE = (
    "The scores were published. Open the monitoring report. If the source is wrong, mend it and replace those days "
    "with `fmpipe score JOB`. If the world has changed, retrain."
)


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


class ReportPath(str):
    """The line that names a report's file. Where there is a browser, a link takes its place."""


Part = str | Grid


def grid(header: Iterable[str], rows: Iterable[Iterable[object]]) -> Grid:
    return Grid(
        list(header), [[f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    )


def metric_grid(metrics: SplitMetrics, baseline: SplitMetrics) -> Grid:
    columns = [metrics.valid, baseline.valid, metrics.test, baseline.test]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = ([name, *(column.get(name, "") for column in columns)] for name in names)
    return grid(["metric", "valid", "constant", "test", "constant"], rows)


def rule_parts(rules: dict[str, SplitMetrics], most: int = 3) -> list[Part]:
    """Return a grid of the rules that do best on the valid split."""
    if not rules:
        return []
    shown = [
        name
        for name in ("log_loss", "rmse", "auc", "mae", "ndcg", "recall")
        if name in next(iter(rules.values())).valid
    ]
    best = sorted(rules, key=lambda name: as_loss(shown[0], rules[name].valid[shown[0]]))[:most]
    columns = [(split, name) for split in ("valid", "test") for name in shown]
    rows = ([rule, *(getattr(rules[rule], split).get(name, "") for split, name in columns)] for rule in best)
    return [grid(["one-line rule", *map(" ".join, columns)], rows)]


def member_line(weights: dict[str, float], loss: str) -> str:
    members = ", ".join(f"{weight:.0%} {name}" for name, weight in weights.items())
    return f"The prediction is {members}. The loss was {loss}."


def fold_grid(result: BacktestResult) -> Grid:
    """Return a line per period, with half the width of the model's interval."""
    name, lines = result.criterion, []
    second = _SECOND_METRIC[name]
    for fold in result.folds:
        low, high = fold.intervals[name]
        rule = best_of(name, fold.rules)
        ours = [
            f"{fold.metrics[name]:.4f} ±{(high - low) / 2:.4f}",
            fold.metrics.get(second, ""),
        ]
        lines.append(
            [
                f"{fold.first_day} to {fold.last_day}",
                f"{fold.rows:,}",
                *ours,
                rule or "",
                fold.rules[rule][name] if rule else "",
            ]
        )
    return grid(["period", "rows", name, second, "best rule", f"its {name}"], lines)


def rival_parts(result: BacktestResult) -> list[Part]:
    rivals = {fold.first_day: fold.against for fold in result.folds if fold.against}
    names = [
        n
        for n in (result.criterion, _SECOND_METRIC[result.criterion])
        if any(n in rival.metrics for rival in rivals.values())
    ]
    rows = (
        [day, f"{rival.rows:,}", *(own.get(name, "") for name in names for own in (rival.model, rival.metrics))]
        for day, rival in rivals.items()
    )
    header = ["from", "rows in both", *(f"{whose} {name}" for name in names for whose in ("model's", "their"))]
    return [grid(header, rows)] if rivals else []


def leaderboard(standings: list[LeaderboardRow]) -> Grid:
    """Return the leaderboard, with half the width of its interval beside each metric."""
    columns = [(split, metric) for split, metrics in standings[0].intervals.items() for metric in metrics]

    def line(standing: LeaderboardRow) -> list[str]:
        values = standing.metrics.model_dump()
        ranges = [(values[split][metric], *standing.intervals[split][metric]) for split, metric in columns]
        costs = [f"{standing.parameters:,}", f"{standing.fit_seconds:.0f}", f"{standing.rows_per_second:,.0f}"]
        return [standing.model, *(f"{value:.4f} ±{(high - low) / 2:.4f}" for value, low, high in ranges), *costs]

    return grid(["model", *map(" ".join, columns), "parameters", "training s", "scored/s"], map(line, standings))


def open_alert_parts(alerts: list[OpenAlert]) -> list[Part]:
    rows = ([each.measure, each.column, each.value, each.limit, each.first_day] for each in alerts)
    return [grid(["open alert", "column", "value", "limit", "first day"], rows), ALERT_ADVICE] if alerts else []


def open_alert_line(alert: OpenAlert) -> str:
    subject = f"{alert.measure} of '{alert.column}'" if alert.column else alert.measure
    side = "above" if alert.value > alert.limit else "below"
    return f"Open since {alert.first_day}: {subject} is {alert.value:.3g}, {side} its limit of {alert.limit:.3g}."


def plain_text(part: Part) -> str:
    """Return a part for a log, which has no tables."""
    if isinstance(part, str):
        return part
    cells = (
        [" ".join(filter(None, pair)) for pair in zip(part.header[1:], row[1:], strict=True) if pair[1]]
        for row in part.rows
    )
    return "\n".join(f"{row[0]}: {', '.join(own)}" for row, own in zip(part.rows, cells, strict=True))


def unchecked_lines(features: list[str]) -> list[str]:
    return [f"Not checked for leaks, since their times are unknown: {', '.join(features)}."] * bool(features)


def warnings(result: Result) -> list[str]:
    parts = [result.train, result.promote, result.score] if isinstance(result, RunResult) else [result]
    return list(dict.fromkeys(warning for part in parts for warning in getattr(part, "warnings", [])))


@singledispatch
def render(result: Result) -> list[Part]:
    raise TypeError(f"no view of {type(result).__name__}")


@render.register
def _(result: TrainResult) -> list[Part]:
    return [
        f"Trained {result.model}{f' for {result.epochs:g} epochs' * bool(result.epochs)} and registered version "
        f"{result.version} as @challenger.",
        member_line(result.blend, result.loss),
        row_counts(result.rows),
        metric_grid(result.metrics, result.baseline),
        *rule_parts(result.rules),
        "Most important: " + ", ".join(list(result.importance)[:5]) + ".",
        *unchecked_lines(result.unchecked),
        ReportPath(f"Report: {result.report}"),
    ]


@render.register
def _(result: PromoteResult) -> list[Part]:
    outcome = f"{result.champion} is now the champion" if result.promoted else f"{result.challenger} was not promoted"
    return [f"Version {outcome}. {result.reason}"]


@render.register
def _(result: ScoreResult) -> list[Part]:
    span = " to ".join(dict.fromkeys(map(str, result.dates[:1] + result.dates[-1:])))
    return [f"Version {result.version} scored {result.rows:,} rows{span and ' for '}{span} into {result.path}"]


@render.register
def _(result: RunResult) -> list[Part]:
    return [*render(result.train), *render(result.promote), *render(result.score)]


@render.register
def _(result: CheckResult) -> list[Part]:
    seen = {(True, True): "query and history", (True, False): "query", (False, True): "history"}
    fields = ([field.name, field.kind, field.size, seen[field.in_query, field.in_history]] for field in result.fields)
    tables = (
        [each.name, each.kind, f"{each.rows:,}", f"{each.match_rate:.1%}", each.first_day or "", each.last_day or ""]
        for each in result.related
    )
    return [
        f"{result.name}: {result.events:,} rows"
        + (f" ({result.pending:,} pending) of {result.entities:,} entities" if result.entities else "")
        + (f", from {result.first_day} to {result.last_day}." if result.first_day else "."),
        *([grid(["table", "kind", "rows", "queries matched", "from", "to"], tables)] if result.related else []),
        grid(["field", "encoding", "size", "seen in"], fields),
        *([f"Each query also has {result.summaries} summaries of earlier events."] if result.summaries else []),
        *([f"Valid begins at {result.valid_from} and test at {result.test_from}."] if result.valid_from else []),
        *unchecked_lines(result.unchecked),
        *([f"Each morning, this job is read whole: {result.read_whole}"] if result.read_whole else []),
        row_counts(result.rows),
    ]


@render.register
def _(result: InitResult) -> list[Part]:
    path = shlex.quote(str(result.path))
    return [result.toml, row_counts(result.rows), f"Wrote {result.path}. Read it through, then: fmpipe run {path}"]


@render.register
def _(result: StatusResult) -> list[Part]:
    gaps = ", ".join(map(str, result.gaps[:10])) + (f" and {len(result.gaps) - 10} more" if result.gaps[10:] else "")
    facts = {
        "champion": result.champion,
        "challenger": result.challenger,
        "last scored": result.last_scored,
        "gaps": gaps,
        "due": f"{result.due}{', overdue' * result.overdue}",
    }
    rows = ([name, fact or "none"] for name, fact in facts.items())
    return [grid([result.name, ""], rows), *open_alert_parts(result.open_alerts)]


@render.register
def _(result: CompareResult) -> list[Part]:
    return [
        row_counts(result.rows),
        leaderboard(result.leaderboard),
        *(f"{model} failed: {error}" for model, error in result.failed.items()),
        *rule_parts(result.rules),
        f"{result.winner} is best by validation, and is registered as version {result.version}, the @challenger.",
    ]


@render.register
def _(result: BacktestResult) -> list[Part]:
    return [
        fold_grid(result),
        *rival_parts(result),
        f"Predictions: {result.predictions}",
        ReportPath(f"Report: {result.report}"),
    ]


@render.register
def _(result: TuneResult) -> list[Part]:
    trials = f"{result.completed} completed, {result.pruned} pruned and {result.failed} failed trials"
    outcome = "Put these keys into the job file." if result.toml else "The job's own settings are the best."
    return [f"# After {trials}, the best validation loss is {result.loss:.5g}.\n# {outcome}\n{result.toml}".rstrip()]


@render.register
def _(result: ModelsResult) -> list[Part]:
    def lines(entry: ModelEntry) -> str:
        keys = ", ".join(f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in entry.settings.items())
        return f"{entry.name}: {entry.about}\n" + textwrap.indent(textwrap.fill(keys or "no settings", 96), "    ")

    return [lines(entry) + "\n" for entry in result.models]


@render.register
def _(result: MonitorResult) -> list[Part]:
    return [
        f"Monitored {result.days} days, with {len(result.alerts)} new alerts and {len(result.open_alerts)} open.",
        *open_alert_parts(result.open_alerts),
        *(f"New: {alert}" for alert in result.alerts),
        *(["The alerts started a retraining."] if result.retrain else []),
        ReportPath(f"Report: {result.report}"),
    ]


@render.register
def _(result: CleanResult) -> list[Part]:
    removed = {
        "Scores": listed(result.scores),
        "Shadow scores": listed(result.shadow),
        "Monitoring": listed(result.monitoring),
        "Versions": ", ".join(map(str, result.versions)),
        "MLflow runs": len(result.mlflow_runs),
        "Prefect runs": len(result.prefect_runs),
        "Logs": ", ".join(file.name for file in result.logs),
    }
    if not (rows := [[what, which] for what, which in removed.items() if which]):
        return ["[retention] keeps all that is there."]
    return [grid(["would remove" if result.dry_run else "removed", ""], rows)]


@render.register
def _(result: ForgetResult) -> list[Part]:
    versions = ", ".join(map(str, result.versions)) or "none"
    return [
        f"Removed {result.rows:,} rows from {len(result.files):,} score files, and emptied the job's cache.",
        f"Versions that may have learned from the entity, and are unchanged: {versions}.",
    ]


@render.register
def _(result: DailyResult) -> list[Part]:
    scored = render.dispatch(ScoreResult)(result) if result.dates or result.rows else ["Every day is already scored."]
    return [*scored, *(part for each in (result.monitor, result.clean) if each for part in render(each))]


@render.register
def _(result: ServeResult) -> list[Part]:
    return [
        f"Prefect: {result.prefect}",
        *([f"MLflow: {result.mlflow}"] if result.mlflow else []),
        f"Serving {', '.join(result.deployments)}. Stop with Ctrl-C.",
    ]


def row_counts(rows: Rows) -> str:
    return f"Queries: {rows.train:,} train, {rows.valid:,} valid, {rows.test:,} test."


def markdown(parts: Iterable[Part]) -> str:
    """Return the parts as Markdown, in which users' names stay text."""

    def text(words: str) -> str:
        return re.sub(r"([\\`*\[\]<>|#&])", r"\\\1", words)

    def block(part: Part) -> str:
        if isinstance(part, str):
            return text(part)
        lines = [part.header, ["---"] * len(part.header), *part.rows]
        return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)

    return "\n\n".join(map(block, parts))
