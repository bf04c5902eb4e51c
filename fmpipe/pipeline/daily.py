"""What the schedule runs: score every missing day, then monitor."""

from contextlib import ExitStack
from datetime import date, timedelta

from fmpipe.job import Job
from fmpipe.job.days import listed
from fmpipe.job.schedule_times import day_of
from fmpipe.pipeline.holds import decide
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.notifications import notify
from fmpipe.pipeline.retries import with_retries
from fmpipe.pipeline.score import fetch_bundle, open_scorer, publish, score_in_shadow
from fmpipe.registry.store import Registry
from fmpipe.results import DailyResult
from fmpipe.runtime.errors import UserError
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
from fmpipe.scoring.score_table import scored_days, table_of
from fmpipe.scoring.scorer import Scorer
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.queries.day_fingerprints import day_fingerprints
from fmpipe.warehouse.queries.kinds import kind_of


def daily(
    job: Job, workspace: Workspace, day: date | None = None, as_of: date | None = None, runner: Runner = PLAIN_RUNNER
) -> DailyResult:
    """Score every missing day up to `day`, by default that of the run's scheduled time, then monitor."""
    last = day or day_of(job, runner.scheduled_time)
    scored = with_retries(job, runner, "daily scoring", lambda: score_missing_days(job, workspace, last, as_of, runner))
    if not scored_days(scored.path):
        return scored
    monitored = with_retries(job, runner, "monitoring", lambda: monitor(job, workspace, as_of, runner))
    return scored.model_copy(update={"monitor": monitored, "warnings": scored.warnings + monitored.warnings})


def score_missing_days(job: Job, workspace: Workspace, last: date, as_of: date | None, runner: Runner) -> DailyResult:
    """Publish each missing day that has arrived and passes the guards. Then fail if any other is left."""
    registry, table, schedule = Registry(workspace, job.name), table_of(job, workspace), job.schedule
    with workspace.lock(f"daily-{job.name}"), workspace.scratch() as scratch, ExitStack() as stack:
        version, missing = registry.resolve(None), missing_days(table, last)
        bundle, late_after = fetch_bundle(job, registry, version, scratch, runner), last - timedelta(schedule.late_days)
        absent = absent_markers(missing, kind_of(bundle.manifest.spec.reading(job).for_scoring()), schedule)
        try:
            scorer = stack.enter_context(
                open_scorer(job, workspace, bundle, version, min([late_after, *missing]), as_of, runner)
            )
        except UserError as error:
            if last in absent or is_being_written(error):
                no_marker = f"There is no marker file {absent[last]} yet. " if last in absent else ""
                raise NotArrived(
                    f"The data has not arrived, or a file is still being written. {no_marker}{error}"
                ) from None
            raise
        days, too_old = within_log(missing, last, scorer.log) if scorer.kind.has_days else ([], [])
        late = runner.step("find-late-data", _days_with_late_data, scorer, table, late_after, last)
        days = sorted({*days, *(late if schedule.redo_late else [])})
        decisions = decide(job, scorer.guards, days, absent, trusted=set(scored_days(table)) - set(late))
        scored = publish(job, scorer, decisions.ready, table)
    warnings = scored.warnings + too_old + score_in_shadow(job, registry, scored, as_of, runner)
    if decisions.doubted:
        warnings.append(f"Published, but these scores may be wrong. {describe(decisions.doubted)}")
        notify(job, runner, "alert", "doubtful data", warnings[-1:])
    decisions.raise_unless_complete()
    if late:
        redo = f"To score it again, run `fmpipe score JOB --date {late[0]} --until {late[-1]}`."
        warnings.append(
            f"Data for {listed(late)} came after scoring. {'It was scored again.' if schedule.redo_late else redo}"
        )
        notify(job, runner, "alert", "late data", warnings[-1:])
    return DailyResult(
        **scored.model_dump(exclude={"warnings"}), warnings=runner.warn(warnings), late=late, monitor=None
    )


def _days_with_late_data(scorer: Scorer, table: Location, after: date, last: date) -> list[date]:
    recent = [day for day in scored_days(table) if after < day <= last]
    return sorted(changed_since_scored(table, day_fingerprints(scorer.warehouse, scorer.kind, recent)))
