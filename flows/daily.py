"""What the schedule runs: every missing day, then monitoring."""

from datetime import date, timedelta
from pathlib import Path

from prefect import flow
from prefect.runtime import flow_run

from fmpipe.flows.care import notify, with_care
from fmpipe.flows.monitoring import monitor
from fmpipe.flows.scoring import Scorer, scorer, shadow
from fmpipe.flows.stages import stage, warn
from fmpipe.job import Job
from fmpipe.job.schedule_times import day_of
from fmpipe.registry.store import Registry
from fmpipe.results import DailyResult
from fmpipe.scoring.arrival import NotArrived, changed_since_scored, missing_days, why_not_arrived, within_log
from fmpipe.scoring.days import listed
from fmpipe.scoring.score_table import scored_days, table_of
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.queries.day_fingerprints import day_fingerprints


@flow(name="daily", flow_run_name="daily {job.name}", persist_result=False)
def daily(job: Job, workspace: Path, day: date | None = None, as_of: date | None = None) -> DailyResult:
    """Score every missing day up to `day`, by default that of the run's scheduled time, then monitor."""
    last, registry = day or day_of(job, flow_run.scheduled_start_time), Registry(Workspace(workspace), job.name)
    filled = with_care(job, "daily scoring", lambda: _fill(job, registry, last, as_of))
    if not scored_days(filled.path):
        return filled
    watched = with_care(job, "monitoring", lambda: monitor.fn(job, workspace, as_of))
    return filled.model_copy(update={"monitor": watched, "warnings": filled.warnings + watched.warnings})


def _fill(job: Job, registry: Registry, last: date, as_of: date | None) -> DailyResult:
    table, schedule = table_of(job, registry.workspace), job.schedule
    with registry.workspace.lock(f"daily-{job.name}"):
        version, missing, lately = (
            registry.resolve(None),
            missing_days(table, last),
            last - timedelta(schedule.late_days),
        )
        with scorer(job, registry, version, min([lately, *missing]), as_of) as ready:
            days, too_old = within_log(missing, last, ready.log) if ready.spec.events.time else ([], [])
            waiting = {day: why for day in days if (why := why_not_arrived(day, ready.spec, schedule, ready.log))}
            late = find_late_data(ready, table, lately, last)
            scored = ready.score(sorted({*days, *(late if schedule.redo_late else [])} - set(waiting)), table)
    warnings = scored.warnings + too_old + shadow(job, registry, scored, as_of)
    if waiting:
        raise NotArrived(f"The data for {listed(list(waiting))} has not arrived: {next(iter(waiting.values()))}.")
    if late:
        redo = f"To score it again, run `fmpipe score JOB --date {late[0]} --until {late[-1]}`."
        warnings.append(
            f"Data for {listed(late)} came after scoring. {'It was scored again.' if schedule.redo_late else redo}"
        )
        notify(job, "alert", "late data", warnings[-1:])
    return DailyResult(**scored.model_dump(exclude={"warnings"}), warnings=warn(warnings), late=late, monitor=None)


@stage
def find_late_data(ready: Scorer, table: Location, after: date, last: date) -> list[date]:
    recent = [day for day in scored_days(table) if after < day <= last]
    return sorted(changed_since_scored(table, day_fingerprints(ready.warehouse, ready.spec, recent)))
