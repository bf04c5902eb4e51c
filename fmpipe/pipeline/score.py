"""Scoring days with a registered version, and publishing them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path

from fmpipe.inference.bundle import Bundle
from fmpipe.job import Job
from fmpipe.job.days import listed
from fmpipe.pipeline.bad_rows import save_bad_rows
from fmpipe.pipeline.prepare import open_warehouse
from fmpipe.pipeline.questions import name_of, question_warnings
from fmpipe.pipeline.run_log import logged
from fmpipe.registry.store import CHAMPION, Registry
from fmpipe.results import ScoreResult
from fmpipe.runtime.errors import MissingColumn
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.days import check_dated, days_to_score, in_sample_warnings, stale_warnings
from fmpipe.scoring.published_table import publish_scores
from fmpipe.scoring.publishing import FailedCheck, Failures, describe_failures, publish_days
from fmpipe.scoring.score_table import table_of
from fmpipe.scoring.scorer import Scorer, load_scorer
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.sources.snapshot import one_snapshot


def score(
    job: Job,
    workspace: Workspace,
    first: date | None = None,
    last: date | None = None,
    version: int | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
) -> ScoreResult:
    """Score the days from `first` to `last` with `version`; by default the newest day, with the champion."""
    registry = Registry(workspace, job.name)
    chosen = registry.resolve(version)
    with one_snapshot(job, workspace):
        with _fetched_scorer(job, registry, chosen, first, as_of, runner) as scorer:
            kind = scorer.kind
            check_dated(kind, first)
            first = first or (as_of if kind.days_ahead else None)
            days = days_to_score(first, last, kind, scorer.log) if kind.has_days else []
            scored = _publish_all(job, scorer, days, table_of(job, workspace))
        warnings = scored.warnings + scorer.doubt_warnings(days)
        warnings += [] if version else score_in_shadow(job, registry, scored, as_of, runner)
    update_published_table(job, workspace, runner)
    return scored.model_copy(update={"warnings": runner.warn(warnings)})


def fetch_bundle(job: Job, registry: Registry, version: int, folder: Path, runner: Runner) -> Bundle:
    return Bundle.load(runner.step("fetch-model", registry.download, version, folder), job.train.scoring_device)


@contextmanager
def open_scorer(
    job: Job,
    workspace: Workspace,
    bundle: Bundle,
    version: int,
    first: date | None,
    as_of: date | None,
    runner: Runner,
    compared_from: date | None = None,
) -> Iterator[Scorer]:
    """Load the job's events as the model reads them, for the days from `first` on, or by default for the newest."""
    spec = bundle.manifest.spec.reading(job)
    with workspace.scratch() as scratch, open_warehouse(job, scratch, spec, runner) as warehouse:
        is_champion = Registry(workspace, job.name).aliases().get(CHAMPION) == version
        with naming_the_model(version, is_champion):
            scorer = load_scorer(bundle, version, spec, warehouse, first, as_of, {}, runner, compared_from)
        runner.log(f"Version {version} reads {scorer.log.events:,} events, the newest of {scorer.log.last_day}.")
        warnings = question_warnings(job, spec, version, is_champion) + scorer.log.warnings
        warnings += save_bad_rows(scorer.log, workspace, job.name)
        yield replace(scorer, log=replace(scorer.log, warnings=warnings))


@contextmanager
def naming_the_model(version: int, is_champion: bool) -> Iterator[None]:
    """Say that it is the model which needs a missing column, since the job file may not name it."""
    try:
        yield
    except MissingColumn as error:
        raise MissingColumn(
            f"{name_of(version, is_champion)} needs the column '{error.column}': a model reads what it was trained "
            "on, whatever the job file says today. If the column was renamed, set "
            f"{error.section}.rename = "
            f'{{ NEW_NAME = "{error.column}" }}. {error}',
            error.column,
        ) from None


def update_published_table(job: Job, workspace: Workspace, runner: Runner) -> None:
    if job.output.publish and (days := runner.step("publish-scores", publish_scores, job, workspace)):
        runner.log(
            f"Published {listed(sorted(filter(None, days))) if any(days) else 'the table'} to {job.output.publish}."
        )


def publish(job: Job, scorer: Scorer, days: list[date], table: Location) -> tuple[ScoreResult, Failures]:
    """Write the scores of `days` into `table`. A table without times has no days, and is written whole."""
    assert scorer.version is not None
    rows, failures = publish_days(scorer, days if scorer.kind.has_days else None, table, job.name)
    days = [day for day in days if day not in failures]
    warnings = scorer.log.warnings + stale_warnings(days, scorer.log)
    warnings += in_sample_warnings(days, scorer.bundle.manifest.spec, scorer.version)
    result = ScoreResult(rows=rows, dates=days, version=scorer.version, path=table, warnings=warnings)
    return logged(scorer.runner, result) if days or rows else result, failures


def score_in_shadow(job: Job, registry: Registry, scored: ScoreResult, as_of: date | None, runner: Runner) -> list[str]:
    """With `promotion.shadow`, score the same days with the challenger. Return any failure as a warning."""
    if not (job.promotion.shadow and (scored.dates or scored.rows) and (version := registry.distinct_challenger())):
        return []
    try:
        with _fetched_scorer(job, registry, version, min(scored.dates, default=None), as_of, runner) as scorer:
            _publish_all(job, scorer, scored.dates, registry.workspace.shadow(job.name))
    except Exception as error:
        return [f"Shadow scoring with version {version} failed: {error}"]
    return []


def _publish_all(job: Job, scorer: Scorer, days: list[date], table: Location) -> ScoreResult:
    scored, failures = publish(job, scorer, days, table)
    if failures:
        raise FailedCheck(describe_failures(failures))
    return scored


@contextmanager
def _fetched_scorer(
    job: Job, registry: Registry, version: int, first: date | None, as_of: date | None, runner: Runner
) -> Iterator[Scorer]:
    with registry.workspace.scratch() as scratch:
        bundle = fetch_bundle(job, registry, version, scratch, runner)
        with open_scorer(job, registry.workspace, bundle, version, first, as_of, runner) as scorer:
            yield scorer
