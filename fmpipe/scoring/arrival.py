"""Which days a daily run must score, and whether their data has arrived."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from fmpipe.job import Schedule
from fmpipe.job.days import every_day, listed
from fmpipe.job.values import DAY, seconds
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.score_table import day_file, read_metadata, scored_days
from fmpipe.storage import files
from fmpipe.storage.locations import Location, locate
from fmpipe.warehouse.events.loading import EventLog
from fmpipe.warehouse.query_kind import QueryKind


class NotArrived(OSError):
    """A day's data is not there yet. A later retry may succeed."""


def missing_days(table: Location, day: date) -> list[date]:
    """Return the days up to `day` that have no scores, beginning with the first scored day or else with `day`."""
    scored = scored_days(table)
    return sorted(set(every_day(min([day, *scored]), day)) - set(scored))


def within_log(days: list[date], last: date, log: EventLog) -> tuple[list[date], list[str]]:
    """Return the days that the log covers, and a warning about earlier ones, which are unknown rather than empty."""
    if last in days and last < log.first_day:
        raise UserError(f"Cannot score {last}: the events begin on {log.first_day}. Choose a later day.")
    earlier = [day for day in days if day < log.first_day]
    warning = f"The events begin on {log.first_day}, so {listed(earlier)} cannot be filled in."
    return days[len(earlier) :], [warning] * bool(earlier)


def why_not_arrived(day: date, kind: QueryKind, schedule: Schedule, log: EventLog) -> str | None:
    """Return why the data for `day` has not arrived, or None if it has. Then a day without rows is really empty."""
    if schedule.marker:
        needed = day - timedelta(kind.days_ahead)
        marker = locate(str(schedule.marker).replace("{date}", needed.isoformat()))
        return None if files.exists(marker) else f"there is no marker file {marker}"
    lag = seconds(schedule.allowed_lag) if schedule.allowed_lag else DAY * kind.days_ahead
    # Local arithmetic, so that a day's lag is the day before also where a clock change makes it 25 hours long.
    earliest = datetime.combine(day, time(), ZoneInfo(kind.spec.events.timezone)) - timedelta(seconds=lag)
    if log.newest.timestamp() >= earliest.timestamp():
        return None
    newest, oldest_allowed = (f"{moment:%Y-%m-%d %H:%M}" for moment in (log.newest, earliest))
    return f"the newest event is of {newest}, and schedule.allowed_lag asks for one of {oldest_allowed} or later"


def changed_since_scored(table: Location, fingerprints: dict[date, str]) -> list[date]:
    """Return the days whose input differs from when they were scored.

    A day that was scored with other features has a fingerprint with another prefix, and is not compared.
    """
    stored = {day: read_metadata(day_file(table, day)).get("input_fingerprint", "") for day in fingerprints}
    return [
        day for day, now in fingerprints.items() if now != stored[day] and stored[day].startswith(now.split("-")[0])
    ]
