"""When scoring is scheduled, and which day a scheduled run is for."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import croniter

from fmpipe.job import Job

_CLOCK_CHANGE = timedelta(hours=3)


def schedule_zone(job: Job) -> str:
    return job.schedule.timezone or job.events.timezone


def day_of(job: Job, time: datetime) -> date:
    """Return the day of a time in `events.timezone`, which defines days whichever zone the schedule is written in."""
    return time.astimezone(ZoneInfo(job.events.timezone)).date()


def today(job: Job, scheduled: datetime | None = None) -> date:
    """Return the present day. A run may start some seconds before the time that it is `scheduled` for."""
    return day_of(job, max(filter(None, (datetime.now(UTC), scheduled))))


def last_scheduled_time(job: Job, now: datetime, grace_seconds: float = 0) -> datetime:
    """Return the latest time at which scoring was scheduled, at least `grace_seconds` before `now`."""
    before, zone = now.astimezone(UTC) - timedelta(seconds=grace_seconds), ZoneInfo(schedule_zone(job))
    # As Prefect does, find wall-clock times and then give them the zone. A clock change can reorder those nearby.
    wall = before.astimezone(zone).replace(tzinfo=None)
    times, found = croniter(job.schedule.score, wall + _CLOCK_CHANGE), list[datetime]()
    while not found or found[-1].replace(tzinfo=None) > wall - _CLOCK_CHANGE:
        found.append(times.get_prev(datetime).replace(tzinfo=zone))
    return max(time for time in (each.astimezone(UTC) for each in found) if time <= before)
