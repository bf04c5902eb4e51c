"""Doubts about where a table begins and ends."""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

from fmpipe.events.log import EventLog
from fmpipe.events.profile import Profile
from fmpipe.guards.doubts import Doubt, Sign
from fmpipe.inference.bundle import Manifest
from fmpipe.job.days import every_day
from fmpipe.job.values import DAY, seconds
from fmpipe.queries.task import Task

_LEAST_HISTORY = 0.8
"""The share of the days that a model reads which a table must still hold."""
_LEAST_DAYS_OF_PACE = 5
_BUSY = 7
"""With this many rows a day, an empty day is no accident."""


def lost_history(manifest: Manifest, task: Task, log: EventLog, day: date, accepted: Mapping[str, int]) -> list[Doubt]:
    """Doubt each table with far fewer days than the model reads, than training had, and than a person `accepted`."""
    reads: dict[str, tuple[float, date]] = {}
    for each in sorted(manifest.encoding.summaries, key=lambda each: each.seconds):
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


def stale(profile: Profile, newest: date, quiet: Collection[date]) -> list[Doubt]:
    """Doubt a table that, by the end of `newest`, has had no new row for over twice as long as ever before."""
    days = [day for day, own in profile.days.items() if day <= newest and own.rows]
    if len(days) < _LEAST_DAYS_OF_PACE:
        return []

    def empty_days(after: date, until: date) -> int:
        return sum(day not in quiet for day in every_day(after, until)[1:])

    longest = max(empty_days(one, other - timedelta(1)) for one, other in pairwise(days))
    is_busy = sum(profile.days[day].total for day in days) >= _BUSY * len(days)
    if empty_days(days[-1], newest) <= 2 * longest + (not is_busy):
        return []
    text = f"a stale table: its newest row is of {days[-1]}, and it never had more than {longest:,} empty days in a row"
    return [Doubt(profile.table, "", text, Sign.THIN, newest)]
