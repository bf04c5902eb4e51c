"""Where a job stands."""

from datetime import UTC, datetime

from fmpipe.guards.memory import Memory
from fmpipe.job import Job
from fmpipe.job.days import day_of, due_day, every_day, kept_days, last_scheduled_time, listed
from fmpipe.job.values import seconds
from fmpipe.pipeline.questions import champion_warnings
from fmpipe.registry.store import CHALLENGER, CHAMPION, Registry
from fmpipe.results import StatusResult
from fmpipe.runtime.errors import Damaged
from fmpipe.scoring.monitoring_table import open_alerts, read_monitoring_table
from fmpipe.scoring.score_table import damaged_days, day_file, scored_days, table_of
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace


def status(job: Job, workspace: Workspace, now: datetime | None = None) -> StatusResult:
    table, registry = table_of(job, workspace), Registry(workspace, job.name)
    aliases, now = registry.aliases(), now or datetime.now(UTC)
    future = [day for day in scored_days(table) if day > day_of(job, now)]
    stored = [day for day in scored_days(table) if day not in future]
    damaged = damaged_days(table, stored)
    days = [day for day in stored if day not in damaged]
    expected = kept_days(every_day(stored[0], stored[-1]), stored, job.retention.scores) if stored else []
    scheduled = last_scheduled_time(job, now, seconds(job.schedule.grace))
    warnings = champion_warnings(job, registry, aliases[CHAMPION]) if CHAMPION in aliases else []
    try:
        alerts = open_alerts(read_monitoring_table(workspace.monitoring_table(job.name)))
        held = Memory.load(workspace, job.name).open_holds
    except Damaged as error:
        alerts, held, warnings = [], [], [*warnings, str(error)]
    if future:
        remedy = f"`fmpipe unscore JOB --date {future[0]} --until {future[-1]}` removes them"
        warnings.append(f"The table has scores for {listed(future)}, in the future. {remedy}.")
    due, whole = due_day(job, scheduled), day_file(table, None)
    # A day that was written before it began does not show that the schedule runs.
    fresh = any(day_of(job, files.modified(day_file(table, day))) >= day for day in days if day >= due)
    fresh = fresh or (not days and files.exists(whole) and files.modified(whole) >= scheduled)
    return StatusResult(
        name=job.name,
        champion=aliases.get(CHAMPION),
        challenger=aliases.get(CHALLENGER),
        last_scored=days[-1] if days else None,
        gaps=sorted(set(expected) - set(days)),
        due=due,
        overdue=not fresh,
        held=held,
        open_alerts=alerts,
        warnings=[*warnings, *damaged.values()],
    )
