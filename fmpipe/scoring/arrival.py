"""Which days a daily run must score, and whether their data has arrived."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from fmpipe.events.log import EventLog
from fmpipe.job import Job, Schedule
from fmpipe.job.days import every_day, kept_days, listed
from fmpipe.job.values import DAY, seconds
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import IncompleteFile, UserError
from fmpipe.scoring.score_table import readable_metadata, scored_days
from fmpipe.storage import files
from fmpipe.storage.locations import Location, Url, locate

_STILL_WRITING = timedelta(hours=2)


class NotArrived(OSError):
    """A day's data is not there yet. A later retry may succeed."""


class StillMissing(NotArrived):
    """Only earlier days have not arrived. The next run tries them again, so this one does not wait."""


def missing_days(job: Job, table: Location, day: date) -> list[date]:
    """Return the days up to `day` that have no scores, beginning with the first scored day or else with `day`.

    Days that `retention.scores` does not keep are not missing.
    """
    scored = scored_days(table)
    return sorted(set(kept_days(every_day(min([day, *scored]), day), scored, job.retention.scores)) - set(scored))


def within_log(days: list[date], last: date, log: EventLog) -> tuple[list[date], list[str]]:
    """Return the days that the log covers, and a warning about earlier ones, which are unknown rather than empty."""
    if last in days and last < log.first_day:
        raise UserError(f"Cannot score {last}: the events begin on {log.first_day}. Choose a later day.")
    earlier = [day for day in days if day < log.first_day]
    warning = f"The events begin on {log.first_day}, so {listed(earlier)} cannot be filled in."
    return days[len(earlier) :], ([warning] if earlier else [])


def marked_days(days: list[date], absent: dict[date, Location], schedule: Schedule) -> set[date]:
    return set(days) - set(absent) if schedule.marker else set()


def absent_markers(days: list[date], task: Task, schedule: Schedule) -> dict[date, Location]:
    """Return the marker files that these days still wait for.

    Call this before the events are read. A marker that appears meanwhile says nothing about what was read.
    """
    needed = {day: (day - timedelta(task.sampler.days_ahead)).isoformat() for day in days if schedule.marker}
    markers = {day: locate(str(schedule.marker).replace("{date}", text)) for day, text in needed.items()}
    return {day: marker for day, marker in markers.items() if not files.exists(marker)}


def is_being_written(error: UserError) -> bool:
    """Whether the error is about a file that looks cut off and was changed lately."""
    if not (isinstance(error, IncompleteFile) and isinstance(error.file, Path | Url) and files.exists(error.file)):
        return False
    return datetime.now(UTC) - files.modified(error.file) < _STILL_WRITING


def too_old_for(days: list[date], task: Task, log: EventLog, schedule: Schedule) -> dict[date, str]:
    """Return the days for which the newest event is too old, each with the reason."""
    return {day: why for day in days if (why := _why_too_old(day, task, log, schedule))}


def _why_too_old(day: date, task: Task, log: EventLog, schedule: Schedule) -> str | None:
    """By default, closures and weekdays without events are skipped."""
    lag = seconds(schedule.allowed_lag or f"{task.sampler.days_ahead} days")

    def is_closed(needed: date) -> bool:
        is_weekly = lag < 7 * DAY and day - log.last_day < timedelta(8) and log.coverage.is_usually_empty(needed)
        return is_weekly or any(first <= needed <= last for first, last in task.spec.events.closures)

    while not schedule.allowed_lag and is_closed(day - timedelta(seconds=lag)):
        lag += DAY
    # Local arithmetic, so that a day's lag is the day before also where a clock change makes it 25 hours long.
    earliest = datetime.combine(day, time(), ZoneInfo(task.spec.events.timezone)) - timedelta(seconds=lag)
    if log.newest.timestamp() >= earliest.timestamp():
        return None
    newest, oldest_allowed = (f"{moment:%Y-%m-%d %H:%M}" for moment in (log.newest, earliest))
    return f"the newest event is of {newest}, and schedule.allowed_lag asks for one of {oldest_allowed} or later"


def changed_since_scored(table: Location, fingerprints: dict[date, str]) -> list[date]:
    """Return the days whose input differs from when they were scored.

    A day that was scored with other features has a fingerprint with another prefix, and is not compared.
    """
    stored = {
        day: metadata.get("input_fingerprint", "") for day, metadata in readable_metadata(table, fingerprints).items()
    }
    return [
        day
        for day, then in stored.items()
        if then != fingerprints[day] and then.startswith(fingerprints[day].split("-")[0])
    ]
