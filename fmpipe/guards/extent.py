"""Where a table should begin and end when a day is scored, and doubts about where it does."""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

from fmpipe.events.log import EventLog
from fmpipe.events.profile import NULL_PART, Profile
from fmpipe.guards.doubts import Doubt, Sign
from fmpipe.inference.bundle import Manifest
from fmpipe.job.days import every_day
from fmpipe.job.values import DAY, seconds
from fmpipe.queries.task import Task

_ONE_DAY = timedelta(1)
_LEAST_HISTORY = 0.8
"""The share of the days that a model reads which a table must still hold."""
_LEAST_DAYS_OF_PACE = 5
_BUSY = 7
"""With this many rows a day, an empty day is no accident."""


def lost_history(manifest: Manifest, task: Task, log: EventLog, day: date, accepted: Mapping[str, int]) -> list[Doubt]:
    """Doubt each table with far fewer days than the model reads, than training had, and than a person `accepted`."""
    reads: dict[str, tuple[float, date]] = {}
    past = (each for each in manifest.encoding.summaries if each.seconds and each.table not in task.planned_tables)
    for each in sorted(past, key=lambda each: each.seconds):
        reads[each.table or "events"] = each.seconds / DAY, datetime.fromtimestamp(each.since / 1e6, UTC).date()
    # A model of format 1 does not say where its log began, but it did begin before its validation.
    valid_from = manifest.spec.split.valid_from
    days, start = reads.pop("events", (0, valid_from and valid_from.date()))
    if task.sampler.has_history and (start := manifest.log_start or start):
        within = seconds(task.sampler.active_within or "0 days") / DAY
        reads["events"] = max(days, manifest.window_days, within), start
    found = []
    for table, (days, start) in reads.items():
        first = first_day(log, table)
        needed, held = min(math.ceil(days), (day - start).days), (day - first).days
        if held + 1 < _LEAST_HISTORY * min(needed, accepted.get(table, needed)):
            text = f"lost history: it begins on {first}, {held:,} days before, and the model reads {needed:,} days"
            found.append(Doubt(table, "", f"{text}, in a training log that began on {start}", Sign.SHORT))
    return found


def first_day(log: EventLog, table: str) -> date:
    return min(log.related.get(table, log).rows_by_day, default=date.min)


def newest_needed(profile: Profile, day: date, task: Task, log: EventLog, trained: Profile | None) -> date:
    """Return the last day of a profile that must be complete when `day` is scored."""
    target, before = task.spec.target, day - _ONE_DAY
    if profile.view in ("queries", "whole"):
        return day
    if profile.view == "outcomes" and profile.columns[-1].is_filled_later:  # no known_at says when labels come
        unlabelled = len(trained.days) - len(labelled(trained).days) if trained else 0
        return before - timedelta(max(unlabelled, _whole_days(target.label_delay)))
    # A query at an event's own time also sees what became known during its day, once that day is over.
    newest = day if target.as_of == "event" and day < (log.coverage.complete_until or date.min) else before
    if (lag := _allowed_lag(profile, task)) and (last := _last_with_rows(profile, newest)) < newest:
        return max(last, day - lag) - _ONE_DAY  # the last day of a delivery may be partial
    return newest


def labelled(trained: Profile) -> Profile:
    """Return what training saw, without the last days of outcomes whose labels had mostly not come yet."""
    if trained.view != "outcomes":
        return trained
    days = [day for day, own in trained.days.items() if own.rows and 2 * own.columns[-1].parts[NULL_PART] < own.rows]
    return trained.before(max(days) + _ONE_DAY) if days else trained


def stale(
    profile: Profile, day: date, newest: date, task: Task, quiet: Collection[date], released: Collection[date]
) -> list[Doubt]:
    """Doubt a table whose newest row is older than its `allowed_lag`, or else than its pace explains."""
    last = _last_with_rows(profile, newest)
    if any(last < each <= newest for each in released):  # a person has accepted this silence
        return []
    if lag := _allowed_lag(profile, task):
        last = _last_with_rows(profile, day)
        cause = f"its allowed_lag asks for one of {day - lag} or later" if last < day - lag else None
    else:
        cause = _off_its_pace(profile, newest, quiet)
    text = f"a stale table: its newest row is of {last}, and {cause}"
    return [Doubt(profile.table, "", text, Sign.THIN, newest)] if cause else []


def _off_its_pace(profile: Profile, newest: date, quiet: Collection[date]) -> str | None:
    """Say so if, by the end of `newest`, a table has had no new row for over twice as long as ever before."""

    def empty_days(after: date, until: date) -> int:
        return sum(day not in quiet for day in every_day(after, until)[1:])

    if len(days := [day for day in profile.days if day <= newest]) < _LEAST_DAYS_OF_PACE:
        return None
    longest = max(empty_days(one, other - _ONE_DAY) for one, other in pairwise(days))
    is_busy = sum(profile.days[day].total for day in days) >= _BUSY * len(days)
    is_stale = empty_days(days[-1], newest) > 2 * longest + (not is_busy)
    return f"it never had more than {longest:,} empty days in a row" if is_stale else None


def _allowed_lag(profile: Profile, task: Task) -> timedelta:
    keys = task.spec.related.get(profile.table)
    return timedelta(_whole_days(keys.allowed_lag) if keys and keys.allowed_lag else 0)


def _whole_days(duration: str) -> int:
    return math.ceil(seconds(duration) / DAY)


def _last_with_rows(profile: Profile, until: date) -> date:
    return max((day for day in profile.days if day <= until), default=min(profile.first, until))
