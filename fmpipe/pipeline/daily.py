"""What the schedule runs: score every missing day, then monitor and clean."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial

from fmpipe.job import Job, Retention
from fmpipe.job.days import listed
from fmpipe.job.schedule_times import day_of
from fmpipe.pipeline.clean import clean
from fmpipe.pipeline.holds import Held, decide
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.notifications import alert
from fmpipe.pipeline.retries import with_retries
from fmpipe.pipeline.score import fetch_bundle, open_scorer, publish, score_in_shadow
from fmpipe.registry.store import Registry
from fmpipe.results import CleanResult, DailyResult, MonitorResult
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.arrival import (
    NotArrived,
    absent_markers,
    changed_since_scored,
    is_being_written,
    missing_days,
    within_log,
)
from fmpipe.scoring.guards import describe
from fmpipe.scoring.publishing import FailedCheck
from fmpipe.scoring.score_table import damaged_days, scored_days, table_of
from fmpipe.scoring.scorer import Scorer
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.queries.day_fingerprints import day_fingerprints
from fmpipe.warehouse.queries.kinds import kind_of


def daily(
    job: Job, workspace: Workspace, day: date | None = None, as_of: date | None = None, runner: Runner = PLAIN_RUNNER
) -> DailyResult:
    """Score every missing day up to `day`, by default that of the run's scheduled time. Then monitor and clean."""
    last = day or day_of(job, runner.scheduled_time)
    try:
        scoring = partial(score_missing_days, job, workspace, last, as_of, runner)
        scored = with_retries(job, runner, "daily scoring", scoring)
    except (NotArrived, Held, FailedCheck, Damaged):  # the other days are still watched
        with suppress(UserError, OSError):  # which has been notified
            _monitor_and_clean(job, workspace, as_of, runner)
        raise
    monitored, cleaned = _monitor_and_clean(job, workspace, as_of, runner)
    warnings = scored.warnings + (monitored.warnings if monitored else [])
    return scored.model_copy(update={"monitor": monitored, "clean": cleaned, "warnings": warnings})


def score_missing_days(job: Job, workspace: Workspace, last: date, as_of: date | None, runner: Runner) -> DailyResult:
    """Publish each missing day that has arrived and passes the guards. Then fail if any other is left."""
    registry, table, schedule = Registry(workspace, job.name), table_of(job, workspace), job.schedule
    with workspace.lock(f"daily-{job.name}"), workspace.scratch() as scratch, ExitStack() as stack:
        version, missing = registry.resolve(None), missing_days(job, table, last)
        bundle, late_after = fetch_bundle(job, registry, version, scratch, runner), last - timedelta(schedule.late_days)
        absent = absent_markers(missing, kind_of(bundle.manifest.spec.reading(job).for_scoring()), schedule)
        _refuse_future(job, last, runner, waits=last in absent)
        with _unless_still_arriving(absent.get(last)):
            first = min([late_after, *missing])
            scorer = stack.enter_context(open_scorer(job, workspace, bundle, version, first, as_of, runner))
        damaged = runner.step("verify-scores", damaged_days, table, scored_days(table))
        whole = [day for day in scored_days(table) if day not in damaged]
        recent = [day for day in whole if late_after < day <= last]
        late = runner.step("find-late-data", _days_with_late_data, scorer, table, recent)
        days, too_old = within_log(missing, last, scorer.log) if scorer.kind.has_days else ([], [])
        days = sorted({*days, *(late if schedule.redo_late else [])})
        decisions = decide(job, scorer.guards, days, absent, trusted=set(whole) - set(late))
        _refuse_future(job, last, runner, waits=last in decisions.waiting)
        scored, failed = publish(job, scorer, decisions.ready, table)
    warnings = scored.warnings + too_old + score_in_shadow(job, registry, scored, as_of, runner)
    if decisions.doubted:
        warnings.append(f"Published, but these scores may be wrong. {describe(decisions.doubted)}")
        alert(job, workspace, runner, "doubtful data", warnings[-1:])
    if late:
        redo = f"To score it again, run `fmpipe score JOB --date {late[0]} --until {late[-1]}`."
        redo = "It was scored again." if set(late) <= set(scored.dates) else redo
        warnings.append(f"Data for {listed(late)} came after scoring. {redo}")
        alert(job, workspace, runner, "late data", warnings[-1:])
    runner.warn(warnings)
    replace(decisions, failed=failed, damaged=damaged).raise_unless_complete(last)
    return DailyResult(**scored.model_dump(exclude={"warnings"}), warnings=warnings, late=late, monitor=None)


def _monitor_and_clean(
    job: Job, workspace: Workspace, as_of: date | None, runner: Runner
) -> tuple[MonitorResult | None, CleanResult | None]:
    monitored = cleaned = None
    if scored_days(table_of(job, workspace)):
        monitored = with_retries(job, runner, "monitoring", partial(monitor, job, workspace, as_of, runner))
    if job.retention != Retention():
        cleaned = with_retries(job, runner, "cleaning", partial(clean, job, workspace, runner=runner))
    return monitored, cleaned


def _refuse_future(job: Job, day: date, runner: Runner, waits: bool) -> None:
    """Refuse to wait for a future day. One whose rows are already there, as planned flights are, can be scored."""
    if waits and day > (today := day_of(job, max(datetime.now(UTC), runner.scheduled_time))):
        raise UserError(f"{day} is in the future, and its data has not arrived. Choose {today} or an earlier day.")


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


def _days_with_late_data(scorer: Scorer, table: Location, days: list[date]) -> list[date]:
    return sorted(changed_since_scored(table, day_fingerprints(scorer.warehouse, scorer.kind, days)))
