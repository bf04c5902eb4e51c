"""Ranges of days, and which day a scheduled run is for."""

from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from croniter import croniter

from fmpipe.job import Job
from fmpipe.job.values import DAY, seconds
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.terms import option

MOST_DAYS = 3_660
"""The most days that one request may score."""


def check_request(first: date | None, last: date | None, as_of: date | None = None) -> None:
    """Refuse a range of days that is wrong whatever the data holds."""
    if last and not first:
        raise UserError(f"{option('until')} needs {option('date')}, the first day to score.")
    if first and last and last < first:
        raise UserError(f"{option('until', last)} is before {option('date', first)}. Swap them.")
    if first and last and (days := (last - first).days + 1) > MOST_DAYS:
        raise UserError(
            f"{option('date', first)} {option('until', last)} is {days:,} days, and "
            f"the limit is {MOST_DAYS:,}. Ask for fewer."
        )
    if first and as_of and (last or first) > as_of:
        raise UserError(f"{option('as_of', as_of)} hides every later day, so {last or first} cannot be scored.")


def listed(days: list[date]) -> str:
    return ", ".join(map(str, days)) if len(days) <= 3 else f"{len(days)} days from {days[0]} to {days[-1]}"


def stretches(days: list[date]) -> list[tuple[date, date]]:
    """Return the first and last day of each run of consecutive days."""
    runs = ([day for _, day in run] for _, run in groupby(enumerate(days), lambda pair: pair[1].toordinal() - pair[0]))
    return [(run[0], run[-1]) for run in runs]


def in_batches(days: list[date], size: int) -> list[list[date]]:
    """Group ascending days so that each group spans at most `size` days."""
    return [list(part) for _, part in groupby(days, key=lambda day: (day - days[0]).days // size)]


def every_day(first: date, last: date) -> list[date]:
    return [first + timedelta(days) for days in range((last - first).days + 1)]


def kept_days(days: list[date], stored: list[date], duration: str | None) -> list[date]:
    """Return those of `days` that a retention of `duration` keeps.

    It counts back from the newest `stored` day, so a job that has stopped loses nothing.
    """
    if not (duration and stored):
        return days
    return [day for day in days if (min(max(stored), date.today()) - day).days * DAY < seconds(duration)]


_CLOCK_CHANGE = timedelta(hours=3)


def schedule_zone(job: Job) -> str:
    return job.schedule.timezone or job.events.timezone


def day_of(job: Job, time: datetime) -> date:
    """Return the day of a time in `events.timezone`, which defines days whichever zone the schedule is written in."""
    return time.astimezone(ZoneInfo(job.events.timezone)).date()


def due_day(job: Job, time: datetime) -> date:
    """Return the day that a run at `time` scores. Queries at their events' own times exist only once a day is over."""
    default = "yesterday" if job.target.as_of == "event" and not job.candidates else "today"
    return day_of(job, time) - timedelta((job.schedule.day or default) == "yesterday")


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
