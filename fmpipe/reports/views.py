"""Results as people read them: sentences and grids, for the terminal, Prefect's UI and reports."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import singledispatch

from fmpipe.results import (
    CheckResult,
    CompareResult,
    DailyResult,
    InitResult,
    LeaderboardRow,
    ModelEntry,
    ModelsResult,
    MonitorResult,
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
)


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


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


def leaderboard(standings: list[LeaderboardRow]) -> Grid:
    """Return the leaderboard, with half the width of its interval beside each metric."""
    columns = [(split, metric) for split, metrics in standings[0].intervals.items() for metric in metrics]

    def line(standing: LeaderboardRow) -> list[str]:
        values = standing.metrics.model_dump()
        ranges = [(values[split][metric], *standing.intervals[split][metric]) for split, metric in columns]
        costs = [f"{standing.parameters:,}", f"{standing.fit_seconds:.0f}", f"{standing.rows_per_second:,.0f}"]
        return [standing.model, *(f"{value:.4f} ±{(high - low) / 2:.4f}" for value, low, high in ranges), *costs]

    return grid(["model", *map(" ".join, columns), "parameters", "training s", "scored/s"], map(line, standings))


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
        f"Trained {result.model} for {result.epochs:g} epochs and registered version {result.version} as @challenger.",
        _rows(result.rows),
        metric_grid(result.metrics, result.baseline),
        "Most important: " + ", ".join(list(result.importance)[:5]) + ".",
        *unchecked_lines(result.unchecked),
        f"Report: {result.report}",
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
    return [
        f"{result.name}: {result.events:,} rows"
        + (f" ({result.pending:,} pending) of {result.entities:,} entities" if result.entities else "")
        + (f", from {result.first_day} to {result.last_day}." if result.first_day else "."),
        grid(["field", "encoding", "size", "seen in"], fields),
        *([f"Each query also has {result.summaries} summaries of earlier events."] if result.summaries else []),
        *([f"Valid begins at {result.valid_from} and test at {result.test_from}."] if result.valid_from else []),
        *unchecked_lines(result.unchecked),
        _rows(result.rows),
    ]


@render.register
def _(result: InitResult) -> list[Part]:
    path = shlex.quote(str(result.path))
    return [result.toml, _rows(result.rows), f"Wrote {result.path}. Read it through, then: fmpipe run {path}"]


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
    return [grid([result.name, ""], ([name, fact or "none"] for name, fact in facts.items()))]


@render.register
def _(result: CompareResult) -> list[Part]:
    return [
        _rows(result.rows),
        leaderboard(result.leaderboard),
        *(f"{model} failed: {error}" for model, error in result.failed.items()),
        f"{result.winner} is best by validation, and is registered as version {result.version}, the @challenger.",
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
        f"Monitored {result.days} days, with {len(result.alerts)} new alerts. Report: {result.report}",
        *result.alerts,
        *(["They started a retraining."] if result.retrain else []),
    ]


@render.register
def _(result: DailyResult) -> list[Part]:
    scored = render.dispatch(ScoreResult)(result) if result.dates or result.rows else ["Every day is already scored."]
    return [*scored, *(render(result.monitor) if result.monitor else [])]


@render.register
def _(result: ServeResult) -> list[Part]:
    return [
        f"Prefect: {result.prefect}",
        *([f"MLflow: {result.mlflow}"] if result.mlflow else []),
        f"Serving {', '.join(result.deployments)}. Stop with Ctrl-C.",
    ]


def _rows(rows: Rows) -> str:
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
