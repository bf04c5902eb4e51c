"""What the schedule runs: score every missing day, then monitor."""

from datetime import date, timedelta

from fmpipe.job import Job
from fmpipe.job.days import listed
from fmpipe.job.schedule_times import day_of
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.notifications import notify
from fmpipe.pipeline.retries import with_retries
from fmpipe.pipeline.score import open_scorer, publish, score_in_shadow
from fmpipe.registry.store import Registry
from fmpipe.results import DailyResult
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.arrival import NotArrived, changed_since_scored, missing_days, why_not_arrived, within_log
from fmpipe.scoring.score_table import scored_days, table_of
from fmpipe.scoring.scorer import Scorer
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.queries.day_fingerprints import day_fingerprints


def daily(
    job: Job, workspace: Workspace, day: date | None = None, as_of: date | None = None, runner: Runner = PLAIN_RUNNER
) -> DailyResult:
    """Score every missing day up to `day`, by default that of the run's scheduled time, then monitor."""
    last = day or day_of(job, runner.scheduled_time)
    scored = with_retries(
        job, runner, "daily scoring", lambda: _score_missing_days(job, workspace, last, as_of, runner)
    )
    if not scored_days(scored.path):
        return scored
    monitored = with_retries(job, runner, "monitoring", lambda: monitor(job, workspace, as_of, runner))
    return scored.model_copy(update={"monitor": monitored, "warnings": scored.warnings + monitored.warnings})


def _score_missing_days(job: Job, workspace: Workspace, last: date, as_of: date | None, runner: Runner) -> DailyResult:
    registry, table, schedule = Registry(workspace, job.name), table_of(job, workspace), job.schedule
    with workspace.lock(f"daily-{job.name}"):
        version, missing = registry.resolve(None), missing_days(table, last)
        late_after = last - timedelta(schedule.late_days)
        with open_scorer(job, registry, version, min([late_after, *missing]), as_of, runner) as scorer:
            kind, log = scorer.kind, scorer.log
            days, too_old = within_log(missing, last, log) if kind.has_days else ([], [])
            waiting = {day: why for day in days if (why := why_not_arrived(day, kind, schedule, log))}
            late = runner.step("find-late-data", _days_with_late_data, scorer, table, late_after, last)
            scored = publish(job, scorer, sorted({*days, *(late if schedule.redo_late else [])} - set(waiting)), table)
    warnings = scored.warnings + too_old + score_in_shadow(job, registry, scored, as_of, runner)
    if waiting:
        raise NotArrived(f"The data for {listed(list(waiting))} has not arrived: {next(iter(waiting.values()))}.")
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
