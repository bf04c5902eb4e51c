"""When scoring is scheduled, and which day a scheduled run is for."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from fmpipe.job import Job


def schedule_zone(job: Job) -> str:
    return job.schedule.timezone or job.events.timezone


def day_of(job: Job, time: datetime) -> date:
    """Return the day of a time in `events.timezone`, which defines days whichever zone the schedule is written in."""
    return time.astimezone(ZoneInfo(job.events.timezone)).date()


def last_scheduled_time(job: Job, now: datetime, grace_seconds: float = 0) -> datetime:
    """Return the latest time at which scoring was scheduled, at least `grace_seconds` before `now`."""
    before = (now.astimezone(UTC) - timedelta(seconds=grace_seconds)).astimezone(ZoneInfo(schedule_zone(job)))
    return next(CronSim(job.schedule.score, before, reverse=True))
