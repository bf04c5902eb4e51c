"""Which days a request to score means."""

from datetime import date, datetime, time, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from fmpipe.job.data_spec import DataSpec
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.events.loading import EventLog

MOST_QUIET_DAYS = 14
"""How many days without events may lie between the log's end and a day of forecasts or candidates."""
MOST_DAYS = 3_660
"""In one request."""


def check_request(first: date | None, last: date | None, as_of: date | None = None) -> None:
    """Refuse what is wrong whatever the data holds."""
    if last and not first:
        raise UserError("--until needs --date, the first day to score.")
    if first and last and last < first:
        raise UserError(f"--until {last} is before --date {first}. Swap them.")
    if first and last and (days := (last - first).days + 1) > MOST_DAYS:
        raise UserError(
            f"--date {first} --until {last} is {days:,} days, and the limit is {MOST_DAYS:,}. Ask for fewer."
        )
    if first and as_of and (last or first) > as_of:
        raise UserError(f"--as-of {as_of} hides every later day, so {last or first} cannot be scored.")


def check_dated(spec: DataSpec, day: date | None) -> None:
    if day and not spec.events.time:
        raise UserError("The model's table has no events.time, so it is scored whole. Leave out the date.")


def newest_day(spec: DataSpec, log: EventLog) -> date:
    """The last day with events; for forecasts and candidates, the day after the last one that has known events."""
    return (log.last_known_day or log.last_day) + timedelta(1) if spec.per_entity else log.last_day


def days_to_score(first: date | None, last: date | None, spec: DataSpec, log: EventLog) -> list[date]:
    """By default the newest day. A day without events inside the log's span is scored as empty."""
    first = first or newest_day(spec, log)
    last = last or first
    if first < log.first_day or last > log.last_day + timedelta(MOST_QUIET_DAYS + 1 if spec.per_entity else 0):
        fix = "add the newer events" if spec.per_entity else "add that day's rows; their outcomes may be null"
        raise UserError(
            f"Cannot score {first if first < log.first_day else last}: the events run from {log.first_day} to "
            f"{log.last_day}. Choose a day in that span, or {fix}."
        )
    return every_day(first, last)


def stale_warnings(days: list[date], log: EventLog) -> list[str]:
    if not days or days[-1] <= log.last_day + timedelta(1):
        return []
    return [f"The events end on {log.last_day}. The scores of {days[-1]} assume that nothing has happened since."]


def in_sample_warnings(days: list[date], spec: DataSpec, version: int) -> list[str]:
    """`spec` is the model's own, with its split."""
    test_from = spec.split.test_from
    zone = ZoneInfo(spec.events.timezone)
    if not (seen := [day for day in days if test_from and datetime.combine(day, time(), zone) < test_from]):
        return []
    return [
        f"Version {version} was trained or validated on {listed(seen)}, so those scores are too good to judge it by."
    ]


def listed(days: list[date]) -> str:
    return ", ".join(map(str, days)) if len(days) <= 3 else f"{len(days)} days from {days[0]} to {days[-1]}"


def rounds(days: list[date], spec: DataSpec) -> list[list[date]]:
    """The days that are encoded together. Each day of an entity's queries takes room anew, so few share a round."""
    size = 1 if spec.candidates else 7 if spec.per_entity else 400
    return [list(part) for _, part in groupby(days, key=lambda day: (day - days[0]).days // size)]


def every_day(first: date, last: date) -> list[date]:
    return [first + timedelta(days) for days in range((last - first).days + 1)]
