"""Scoring days with a registered version, and publishing them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from fmpipe.inference.bundle import Bundle
from fmpipe.job import Job
from fmpipe.job.days import listed, today
from fmpipe.pipeline.findings import save_bad_rows
from fmpipe.pipeline.prepare import open_warehouse
from fmpipe.pipeline.questions import NEW_QUESTION, name_of, other_question, question_warnings
from fmpipe.pipeline.run_log import logged
from fmpipe.pipeline.shared_scores import claimed_table
from fmpipe.queries.kinds import kind_of
from fmpipe.registry.store import CHAMPION, Registry
from fmpipe.results import ScoreResult
from fmpipe.runtime.errors import MissingColumn
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.arrival import absent_markers, marked_days, too_old_for
from fmpipe.scoring.days import (
    check_dated,
    days_to_score,
    in_sample_warnings,
    newest_day,
    refuse_future,
    stale_warnings,
)
from fmpipe.scoring.holds import Decisions, Held, decide
from fmpipe.scoring.published_table import publish_scores
from fmpipe.scoring.publishing import Failures, publish_days
from fmpipe.scoring.score_table import scored_days
from fmpipe.scoring.scorer import Scorer, load_scorer
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.sinks.opening import place_of
from fmpipe.tables.snapshot import one_snapshot


def score(
    job: Job,
    workspace: Workspace,
    first: date | None = None,
    last: date | None = None,
    version: int | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
    release: bool = False,
    take_over: bool = False,
) -> ScoreResult:
    """Score the days from `first` to `last` with `version`; by default the newest day, with the champion."""
    registry, present = Registry(workspace, job.name), today(job, runner.scheduled_time)
    chosen, table = registry.resolve(version), claimed_table(job, workspace, take_over)
    with one_snapshot(job, workspace), workspace.scratch() as scratch:
        bundle = fetch_bundle(job, registry, chosen, scratch, runner)
        if not (version or release) and (changed := other_question(job, bundle.manifest.spec, chosen, True)):
            raise Held(f"Nothing was scored. {changed} {NEW_QUESTION} To publish its answers anyway, use --release.")
        kind = kind_of(bundle.manifest.spec.reading(job).for_scoring())
        check_dated(kind, first)
        first = first or (as_of if kind.days_ahead else None)
        refuse_future(last or first, present, kind, release)
        with open_scorer(job, workspace, bundle, chosen, first, as_of, runner) as scorer:
            decisions, notes = _choose_days(job, scorer, table, first, last, present, release)
            scored, failed = publish(job, scorer, decisions.ready, table)
        warnings = scored.warnings + notes + decisions.warnings
        warnings += [] if version else score_in_shadow(job, registry, scored, as_of, runner)
    runner.warn(warnings)
    published = update_published_table(job, workspace, runner, take_over)  # the good days, whatever the others did
    replace(decisions, failed=failed).raise_unless_complete()
    return scored.model_copy(update={"warnings": warnings, "published": published})


def _choose_days(
    job: Job, scorer: Scorer, table: Location, first: date | None, last: date | None, present: date, release: bool
) -> tuple[Decisions, list[str]]:
    """Judge the days that are asked for, as a morning does. Return a warning too if another day was taken."""
    if not scorer.kind.has_days:
        return Decisions(), []
    scored, schedule = scored_days(table), job.schedule

    def judge(first: date, last: date) -> Decisions:
        days = days_to_score(first, last, scorer.kind, scorer.log)
        marked = marked_days(days, absent_markers(days, scorer.kind, schedule), schedule)
        late = too_old_for([day for day in days if day not in marked], scorer.guards, schedule)
        return decide(job, scorer.guards, days, not_arrived=late, marked=marked, trusted=scored, release=release)

    day = first or newest_day(scorer.kind, scorer.log, present)
    found, before = judge(day, last or day), day - timedelta(1)
    # An export that is cut within its last day leaves the day before as the newest whole one.
    is_new = not first and before >= scorer.log.first_day and before > max(scored, default=date.min)
    if found.waiting and is_new and (earlier := judge(before, before)).ready:
        return earlier, [f"{before} was scored, since the data for {day} has not arrived: {found.waiting[day]}."]
    return found, []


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
    with workspace.scratch() as scratch, open_warehouse(job, workspace, scratch, spec, runner) as warehouse:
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


def update_published_table(job: Job, workspace: Workspace, runner: Runner, take_over: bool = False) -> str | None:
    """Bring the table that `output.publish` names up to date, and return where it is."""
    if not job.output.publish:
        return None
    if days := runner.step("publish-scores", publish_scores, job, workspace, take_over):
        runner.log(f"Published {listed(sorted(filter(None, days))) or 'the scores'} to {place_of(job)}.")
    return place_of(job)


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
        workspace, first = registry.workspace, min(scored.dates, default=None)
        with workspace.scratch() as scratch:
            bundle = fetch_bundle(job, registry, version, scratch, runner)
            with open_scorer(job, workspace, bundle, version, first, as_of, runner) as scorer:
                _, failed = publish(job, scorer, scored.dates, workspace.shadow(job.name))
        Decisions(failed=failed).raise_unless_complete()
    except Exception as error:
        return [f"Shadow scoring with version {version} failed: {error}"]
    return []
