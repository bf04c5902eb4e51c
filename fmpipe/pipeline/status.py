"""Where a job stands."""

from datetime import UTC, datetime

from fmpipe.job import Job
from fmpipe.job.days import every_day
from fmpipe.job.schedule_times import day_of, last_scheduled_time
from fmpipe.job.values import seconds
from fmpipe.pipeline.questions import champion_warnings
from fmpipe.registry.store import CHALLENGER, CHAMPION, Registry
from fmpipe.results import StatusResult
from fmpipe.scoring.score_table import day_file, scored_days, table_of
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace


def status(job: Job, workspace: Workspace, now: datetime | None = None) -> StatusResult:
    table, registry = table_of(job, workspace), Registry(workspace, job.name)
    aliases = registry.aliases()
    days, scheduled = (
        scored_days(table),
        last_scheduled_time(job, now or datetime.now(UTC), seconds(job.schedule.grace)),
    )
    whole = day_file(table, None)
    fresh = day_of(job, scheduled) <= days[-1] if days else files.exists(whole) and files.modified(whole) >= scheduled
    return StatusResult(
        name=job.name,
        champion=aliases.get(CHAMPION),
        challenger=aliases.get(CHALLENGER),
        last_scored=days[-1] if days else None,
        gaps=sorted(set(every_day(days[0], days[-1])) - set(days)) if days else [],
        due=day_of(job, scheduled),
        overdue=not fresh,
        warnings=champion_warnings(job, registry, aliases[CHAMPION]) if CHAMPION in aliases else [],
    )
