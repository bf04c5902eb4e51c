"""Which days a daily run owes, and whether their data has arrived."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from fmpipe.job import Schedule
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import DAY, seconds
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.days import every_day, listed
from fmpipe.scoring.score_table import day_file, read_metadata, scored_days
from fmpipe.storage.locations import Location, locate
from fmpipe.warehouse.events.loading import EventLog


class NotArrived(OSError):
    """A passing fault: waiting may mend it."""


def missing_days(table: Location, day: date) -> list[date]:
    """`day` if it is missing, and every missing day between the first one scored and it."""
    scored = scored_days(table)
    return sorted(set(every_day(min([day, *scored]), day)) - set(scored))


def within_log(days: list[date], last: date, log: EventLog) -> tuple[list[date], list[str]]:
    """The days that the log can speak for, and a warning of the others. A day before it is unknown, and not empty."""
    if last in days and last < log.first_day:
        raise UserError(f"Cannot score {last}: the events begin on {log.first_day}. Choose a later day.")
    earlier = [day for day in days if day < log.first_day]
    warning = f"The events begin on {log.first_day}, so {listed(earlier)} cannot be filled in."
    return days[len(earlier) :], [warning] * bool(earlier)


def why_not_arrived(day: date, spec: DataSpec, schedule: Schedule, log: EventLog) -> str | None:
    """What shows that the data for `day` has not arrived. Once it has, a day without rows is really empty."""
    if schedule.marker:
        needed = day - timedelta(spec.per_entity)
        marker = locate(str(schedule.marker).replace("{date}", needed.isoformat()))
        return None if marker.exists() else f"there is no marker file {marker}"
    lag = seconds(schedule.allowed_lag) if schedule.allowed_lag else DAY * spec.per_entity
    # Local arithmetic, so that a day's lag is the day before also where a clock change makes it 25 hours long.
    earliest = datetime.combine(day, time(), ZoneInfo(spec.events.timezone)) - timedelta(seconds=lag)
    if log.newest.timestamp() >= earliest.timestamp():
        return None
    newest, oldest_allowed = (f"{moment:%Y-%m-%d %H:%M}" for moment in (log.newest, earliest))
    return f"the newest event is of {newest}, and schedule.allowed_lag asks for one of {oldest_allowed} or later"


def changed_since_scored(table: Location, fingerprints: dict[date, str]) -> list[date]:
    """A fingerprint begins with one of the features, and says nothing about a day that was scored by others."""
    stored = {day: read_metadata(day_file(table, day)).get("input_fingerprint", "") for day in fingerprints}
    return [
        day for day, now in fingerprints.items() if now != stored[day] and stored[day].startswith(now.split("-")[0])
    ]
