"""Which days can be scored from a log, and warnings about them."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from fmpipe.events.log import EventLog
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.days import every_day, listed
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.terms import command


def check_dated(task: Task, day: date | None) -> None:
    if day and not task.has_days:
        raise UserError("The model's table has no events.time, so it is scored whole. Leave out the date.")


def newest_day(task: Task, log: EventLog, today: date = date.max) -> date:
    """Return the day to score if none is named."""
    return task.sampler.newest_day(log.coverage, log.listed_days, today) or log.last_day


def days_to_score(first: date, last: date, task: Task, log: EventLog) -> list[date]:
    """Return the days from `first` to `last`. Refuse days that the log does not cover."""
    if first < log.first_day or last > max(log.rows_by_day) + timedelta(task.sampler.days_past_log):
        raise UserError(
            f"Cannot score {first if first < log.first_day else last}: the events run from {log.first_day} to "
            f"{log.last_day}. Choose a day in that span, or {task.sampler.missing_day_advice}."
            + "".join(f" {warning}" for warning in log.warnings)
        )
    return every_day(first, last)


def refuse_future(day: date | None, today: date, task: Task, release: bool = False) -> None:
    """Refuse a day that has not begun, since the events before its midnight cannot all exist yet.

    Planned events can be released, and are then scored by what is known now.
    """
    if day and day > today and not (release and task.sampler.is_event):
        planned = f" To score planned rows by what is known now, use {command('score', release=True)}."
        raise UserError(
            f"{day} is in the future, so its data cannot exist yet. Choose {today} or an earlier day."
            + (planned if task.sampler.is_event else "")
        )


def stale_warnings(days: list[date], log: EventLog) -> list[str]:
    if not days or days[-1] <= log.last_day + timedelta(1):
        return []
    return [f"The events end on {log.last_day}. The scores of {days[-1]} assume that nothing has happened since."]


def in_sample_warnings(days: list[date], spec: DataSpec, version: int | None) -> list[str]:
    """Warn about days that the model was trained or validated on. `spec` is the model's own, with its split."""
    test_from = spec.split.test_from
    zone = ZoneInfo(spec.events.timezone)
    if not (seen := [day for day in days if test_from and datetime.combine(day, time(), zone) < test_from]):
        return []
    return [
        f"{f'Version {version}' if version else 'The model'} was trained or validated on {listed(seen)}, so those "
        "scores are too good to judge it by."
    ]
