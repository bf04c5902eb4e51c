"""What the schedule runs: score every missing day, then monitor and clean."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from fmpipe.job import Job, Retention
from fmpipe.job.days import day_of, listed, today
from fmpipe.pipeline.clean import clean
from fmpipe.pipeline.incremental import discard_unused, incremental_snapshot, notes_on_days, specs_of_a_morning
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.notifications import alert, with_retries
from fmpipe.pipeline.score import (
    fetch_bundle,
    naming_the_model,
    open_scorer,
    publish,
    score_in_shadow,
    update_published_table,
)
from fmpipe.pipeline.shared_scores import claimed_table
from fmpipe.queries.day_fingerprints import day_fingerprints
from fmpipe.queries.kinds import kind_of
from fmpipe.registry.store import Registry
from fmpipe.results import CleanResult, DailyResult, MonitorResult, ScoreResult
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.arrival import (
    NotArrived,
    absent_markers,
    changed_since_scored,
    is_being_written,
    marked_days,
    missing_days,
    too_old_for,
    within_log,
)
from fmpipe.scoring.days import refuse_future
from fmpipe.scoring.holds import Decisions, Held, decide
from fmpipe.scoring.publishing import FailedCheck, scores_have_changed
from fmpipe.scoring.score_table import count_rows, damaged_days, day_file, day_versions, scored_days, table_of
from fmpipe.scoring.scorer import Scorer
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.snapshot import Snapshot


def daily(
    job: Job,
    workspace: Workspace,
    day: date | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
    full_read: bool = False,
    take_over: bool = False,
) -> DailyResult:
    """Score every missing day up to `day`, by default that of the run's scheduled time. Then monitor and clean."""
    last = day or day_of(job, runner.scheduled_time)
    after_scoring = partial(_after_scoring, job, workspace, as_of, runner, take_over)
    with incremental_snapshot(job, workspace, full_read) as snapshot:
        try:
            scoring = partial(_score_missing_days, job, workspace, snapshot, last, as_of, runner, take_over)
            scored = with_retries(job, runner, "daily scoring", scoring)
        except (NotArrived, Held, FailedCheck, Damaged):  # the other days are still published and watched
            with suppress(UserError, OSError):  # which has been notified
                after_scoring()
            raise
        published, monitored, cleaned = after_scoring()
        if scored.dates:
            discard_unused(snapshot)
    warnings = scored.warnings + (monitored.warnings if monitored else [])
    changes = {"published": published, "monitor": monitored, "clean": cleaned, "warnings": warnings}
    return scored.model_copy(update=changes)


def _score_missing_days(
    job: Job, workspace: Workspace, snapshot: Snapshot, last: date, as_of: date | None, runner: Runner, take_over: bool
) -> DailyResult:
    """Write each missing day that has arrived and passes the guards. Then fail if any other is left."""
    registry, schedule, present = Registry(workspace, job.name), job.schedule, today(job, runner.scheduled_time)
    with workspace.lock(f"daily-{job.name}"), workspace.scratch() as scratch, ExitStack() as stack:
        version, table = registry.resolve(None), claimed_table(job, workspace, take_over)
        missing, bundle = missing_days(job, table, last), fetch_bundle(job, registry, version, scratch, runner)
        snapshot.renew(specs_of_a_morning(job, registry, bundle.manifest.spec))
        kind = kind_of(bundle.manifest.spec.reading(job).for_scoring())
        refuse_future(last, present, kind)
        absent = absent_markers(missing, kind, schedule)
        damaged = runner.step("verify-scores", damaged_days, table, scored_days(table))
        whole = [day for day in scored_days(table) if day not in damaged]
        recent = [day for day in whole if last - timedelta(schedule.late_days) < day <= last]
        with _unless_still_arriving(absent.get(last)):
            with naming_the_model(version, is_champion=True):
                compared = notes_on_days(job, workspace, kind, "compared", as_of, runner)
                compared = None if kind.other_tables else compared  # the notes follow the main log alone
            recent = sorted(set(recent) - set(compared.valid(day_versions(table, recent)) if compared else ()))
            # A day without rows has told its readers nothing, so it is no record to keep.
            replaceable = {day for day in recent if schedule.redo_late or not count_rows(day_file(table, day))}
            first, since = min([last, *missing, *replaceable]), min(recent, default=None)
            scorer = stack.enter_context(open_scorer(job, workspace, bundle, version, first, as_of, runner, since))
        newest = last if last in whole and not any(last < day <= present for day in whole) else None
        late = runner.step("find-late-data", _days_with_late_data, scorer, table, recent, newest)
        days, too_old = within_log(missing, last, scorer.log) if kind.has_days else ([], [])
        days = sorted({*days, *(day for day in late if day in replaceable or day == newest)})
        decisions = _decide(job, scorer, days, absent, trusted=set(whole) - set(late))
        scored, failed = publish(job, scorer, decisions.ready, table)
        if compared:
            compared.add(day_versions(table, [*set(recent) - set(late), *scored.dates]))
    warnings = scored.warnings + too_old + score_in_shadow(job, registry, scored, as_of, runner)
    for subject, lines in {"doubtful data": decisions.warnings, "late data": _late_warnings(late, scored)}.items():
        if lines:
            alert(job, workspace, runner, subject, lines)
            warnings += lines
    runner.warn(warnings)
    replace(decisions, failed=failed, damaged=damaged).raise_unless_complete(awaited=last)
    return DailyResult(**scored.model_dump(exclude={"warnings"}), warnings=warnings, late=late, monitor=None)


def _decide(job: Job, scorer: Scorer, days: list[date], absent: dict[date, Location], trusted: set[date]) -> Decisions:
    """A job with markers waits for those alone."""
    if job.schedule.marker:
        not_arrived = {day: f"there is no marker file {marker}" for day, marker in absent.items()}
    else:
        not_arrived = too_old_for(days, scorer.guards, job.schedule)
    marked = marked_days(days, absent, job.schedule)
    return decide(job, scorer.guards, days, not_arrived=not_arrived, marked=marked, trusted=trusted)


def _late_warnings(late: list[date], scored: ScoreResult) -> list[str]:
    redone, kept = [day for day in late if day in scored.dates], [day for day in late if day not in scored.dates]
    lines = [f"Data for {listed(redone)} came after scoring. It was scored again."] if redone else []
    if kept:
        redo = f"To score it again, run `fmpipe score JOB --date {kept[0]} --until {kept[-1]}`."
        lines.append(f"Data for {listed(kept)} came after scoring. {redo}")
    return lines


def _after_scoring(
    job: Job, workspace: Workspace, as_of: date | None, runner: Runner, take_over: bool
) -> tuple[str | None, MonitorResult | None, CleanResult | None]:
    """Update the published table, monitor and clean. The days are monitored even if they could not be published."""
    published = monitored = cleaned = None
    try:
        if job.output.publish:
            update = partial(update_published_table, job, workspace, runner, take_over)
            published = with_retries(job, runner, "publishing", update)
    finally:
        if scored_days(table_of(job, workspace)):
            monitored = with_retries(job, runner, "monitoring", partial(monitor, job, workspace, as_of, runner))
    if job.retention != Retention():
        cleaned = with_retries(job, runner, "cleaning", partial(clean, job, workspace, runner=runner))
    return published, monitored, cleaned


@contextmanager
def _unless_still_arriving(absent_marker: Location | None) -> Iterator[None]:
    """Take a fault in the files for data that has not arrived, if its marker is absent or a file is being written."""
    try:
        yield
    except UserError as error:
        if not (absent_marker or is_being_written(error)):
            raise
        marker = f"There is no marker file {absent_marker} yet. " if absent_marker else ""
        raise NotArrived(f"The data has not arrived, or a file is still being written. {marker}{error}") from None


def _days_with_late_data(scorer: Scorer, table: Location, days: list[date], newest: date | None) -> list[date]:
    """Return the days whose fingerprint has changed, and the `newest` also if anything else changes its scores."""
    late = set(changed_since_scored(table, day_fingerprints(scorer.warehouse, scorer.kind, days)))
    if newest and newest not in late and newest >= scorer.log.first_day and scores_have_changed(scorer, table, newest):
        late.add(newest)
    return sorted(late)
