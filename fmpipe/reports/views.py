"""Each result as people read it, in the terminal, in Prefect's UI and in a notebook."""

import json
import shlex
import textwrap
from functools import singledispatch
from typing import TypeVar

from fmpipe.job.days import listed, stretches
from fmpipe.reports.parts import Part, ReportPath, grid, plain_text
from fmpipe.reports.shared_parts import (
    effect_parts,
    fold_grid,
    held_parts,
    leaderboard,
    learned_line,
    member_line,
    metric_grid,
    open_alert_parts,
    rival_parts,
    row_counts,
    rule_parts,
    target_parts,
    unchecked_lines,
)
from fmpipe.results import (
    BacktestResult,
    CheckResult,
    CleanResult,
    CompareResult,
    DailyResult,
    EffectResult,
    Failure,
    ForgetResult,
    InitResult,
    JobFileResult,
    JobsResult,
    ModelEntry,
    ModelsResult,
    MonitorResult,
    PromoteResult,
    RecordResult,
    Result,
    RunResult,
    ScoreResult,
    ServeResult,
    StatusResult,
    TrainResult,
    TuneResult,
    UnscoreResult,
)
from fmpipe.runtime.runner import Runner


def warnings(result: Result) -> list[str]:
    if isinstance(result, JobsResult):
        return [f"{name}: {text}" for name, own in result.jobs.items() for text in warnings(own)]
    parts = [result.train, result.promote, result.score] if isinstance(result, RunResult) else [result]
    return list(dict.fromkeys(warning for part in parts for warning in getattr(part, "warnings", [])))


@singledispatch
def render(result: Result) -> list[Part]:
    raise TypeError(f"no view of {type(result).__name__}")


@render.register
def _(result: TrainResult) -> list[Part]:
    registered = f"and registered version {result.version} as @challenger"
    registered = registered if result.version else "on a sample, and registered nothing"
    return [
        f"Trained {result.model}{f' for {result.epochs:g} epochs' * bool(result.epochs)} {registered}.",
        member_line(result.blend, result.loss),
        row_counts(result.rows),
        metric_grid(result.metrics, result.baseline),
        *rule_parts(result.rules),
        *target_parts(result.targets),
        learned_line(result.learned),
        "Most important: " + ", ".join(list(result.importance)[:5]) + ".",
        *unchecked_lines(result.unchecked),
        ReportPath(f"Report: {result.report}"),
    ]


@render.register
def _(result: PromoteResult) -> list[Part]:
    outcome = f"{result.champion} is now the champion" if result.promoted else f"{result.challenger} was not promoted"
    return [f"Version {outcome}. {result.reason}", *([learned_line(result.learned)] if result.learned else [])]


@render.register
def _(result: ScoreResult) -> list[Part]:
    span = ", ".join(f"{first} to {last}" if first < last else str(first) for first, last in stretches(result.dates))
    scored = f"Version {result.version} scored {result.rows:,} rows{span and ' for '}{span} into {result.path}"
    return [scored, *_published(result.published)]


def _split_lines(result: CheckResult) -> list[Part]:
    if result.valid_from:
        return [f"Valid begins at {result.valid_from} and test at {result.test_from}."]
    return [f"Test begins at {result.test_from}. Valid has other entities than train."] if result.test_from else []


def _published(place: str | None, verb: str = "Published to") -> list[Part]:
    return [f"{verb} {place}"] if place else []


@render.register
def _(result: UnscoreResult) -> list[Part]:
    if not result.dates:
        return [f"None of these days has scores in {result.path}"]
    return [f"Removed {listed(result.dates)} from {result.path}", *_published(result.published, "Removed them from")]


@render.register
def _(result: RunResult) -> list[Part]:
    promotion = result.promote.model_copy(update={"learned": None})  # the training has said it
    return [*render(result.train), *render(promotion), *render(result.score)]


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
        *_split_lines(result),
        *unchecked_lines(result.unchecked),
        *([f"Each morning, this job is read whole: {result.read_whole}"] if result.read_whole else []),
        row_counts(result.rows),
    ]


@render.register
def _(result: JobsResult) -> list[Part]:
    return [part for name, own in result.jobs.items() for part in (f"== {name}", *render(own))]


@render.register
def _(result: Failure) -> list[Part]:
    return ["Failed."]


@render.register
def _(result: JobFileResult) -> list[Part]:
    also = f", also in {', '.join(result.environments)}" if result.environments else ""
    return [f"The job file of {result.name} is in order{also}. No data was read."]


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
    return [grid([result.name, ""], rows), *held_parts(result.held), *open_alert_parts(result.open_alerts)]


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
        fold_grid(result.folds),
        *(part for name, folds in result.targets.items() for part in (f"{name}:", fold_grid(folds))),
        *rival_parts(result),
        f"Predictions: {result.predictions}",
        ReportPath(f"Report: {result.report}"),
    ]


@render.register
def _(result: EffectResult) -> list[Part]:
    each = result.targets or {"": result}
    parts = (part for name, own in each.items() for part in (f"{name}: {own.verdict}".lstrip(": "), *effect_parts(own)))
    return [*parts, ReportPath(f"Report: {result.report}")]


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
        *held_parts(result.held),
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
    return [
        grid(["would remove" if result.dry_run else "removed", ""], rows),
        *_published(result.published, "Removed the same scores from"),
    ]


@render.register
def _(result: RecordResult) -> list[Part]:
    return [f"Recorded '{name}': {count:,} keys are new, changed or gone." for name, count in result.changes.items()]


@render.register
def _(result: ForgetResult) -> list[Part]:
    versions = ", ".join(map(str, result.versions)) or "none"
    return [
        f"Removed {result.rows:,} rows from {len(result.files):,} score files, and emptied the job's cache.",
        *_published(result.published, "Removed the entity from"),
        "It will not be scored again.",
        f"Versions that may have learned from the entity, and are unchanged: {versions}.",
    ]


@render.register
def _(result: DailyResult) -> list[Part]:
    scored = ["Every day is already scored.", *_published(result.published)]
    if result.dates or result.rows:
        scored = render.dispatch(ScoreResult)(result)
    return [*scored, *(part for each in (result.monitor, result.clean) if each for part in render(each))]


@render.register
def _(result: ServeResult) -> list[Part]:
    return [
        f"Prefect: {result.prefect}",
        *([f"MLflow: {result.mlflow}"] if result.mlflow else []),
        f"Serving {', '.join(result.deployments)}. Stop with Ctrl-C.",
    ]


R = TypeVar("R", bound=Result)


def logged(runner: Runner, result: R) -> R:
    """Log a result as the terminal shows it, and return it."""
    runner.log("\n".join(map(plain_text, render(result))))
    runner.record(result)
    return result
