"""The days of a log: stray dates far from all others, and counting the rest."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import pairwise

from fmpipe.events.coverage import Coverage
from fmpipe.events.schema import Schema
from fmpipe.job import Events
from fmpipe.job.days import listed
from fmpipe.tables.warehouse import Connection, run

_LEAST_ROWS = 200
"""A smaller log is too sparse for any of its dates to stand out."""
_STRAY_SHARE, _APART_SHARE, _FAR_SHARE = 0.001, 0.01, 0.2
_DAYS_BEFORE, _DAYS_AFTER, _FAR_DAYS = 365, 60, 1_825

Stretches = Sequence[tuple[date, date]]
"""The first and last day of each."""


def stray_days(rows: dict[date, int], quiet: Stretches = ()) -> tuple[list[date], list[date]]:
    """Return the stray days before and after the body of a log that has these rows by day.

    The `quiet` stretches, which the job lists, part no rows from the log.
    """
    days = list(rows)
    late = _strays(days[::-1], rows, _DAYS_AFTER, quiet)[::-1]
    return _strays(days[: len(days) - len(late)], rows, _DAYS_BEFORE, quiet), late


def drop_stray_days(
    db: Connection, rows: dict[date, int], place: str, schema: Schema
) -> tuple[dict[date, int], list[str]]:
    """Create `checked_events` from `possible_rows`, without a log's stray dates. Return its days, and warnings."""
    early, late = stray_days(rows if schema.has_strays else {}, schema.events.outages + schema.events.closures)
    warnings, bounds = [], ["true"]
    effect = ", and neither trained on nor scored" if schema.key_columns else ""
    body = list(rows)[len(early) : len(rows) - len(late)]
    if early:
        bounds.append(f"time >= midnight(DATE '{body[0]}')")
    if late:
        bounds.append(f"time < midnight(DATE '{body[-1]}' + 1)")
    if strays := early + late:
        warnings.append(
            f"Rows of {place} dated {listed(strays)} lie far from all others, which run from {body[0]} to {body[-1]}. "
            f"They are set aside as mistakes{effect}: {sum(map(rows.__getitem__, strays)):,}."
        )
    db.execute(f"CREATE TEMP VIEW checked_events AS FROM possible_rows WHERE {' AND '.join(bounds)}")
    return {day: rows[day] for day in body}, warnings


def measure_coverage(db: Connection, events: Events, rows: dict[date, int], as_of: date | None) -> Coverage:
    """Return the coverage of `checked_events`, which has these rows by day."""
    if not events.known_at:
        return Coverage(events, rows, {day: {0: count} for day, count in rows.items() if day != as_of})
    lags = defaultdict[date, dict[int, int]](dict)
    for day, lag, count in run(db, "events/lags_by_day", as_of=as_of).fetchall():
        lags[day][lag] = count
    return Coverage(events, rows, dict(lags))


def ahead_warnings(coverage: Coverage, place: str) -> list[str]:
    """Name the rows that are known, and yet dated after the log's end."""
    if not (ahead := [day for day in coverage.lags if coverage.last_known_day and day > coverage.last_known_day]):
        return []
    return [
        f"A few rows of {place} are dated {listed(ahead)}, after a stretch without events. The log is taken to end on "
        f"{coverage.last_known_day}."
    ]


def _strays(days: list[date], rows: dict[date, int], least_gap: int, quiet: Stretches) -> list[date]:
    """Return the days at the start of `days` that a long gap parts from the rest of the log.

    The longer the gap, the more rows they may hold: many if they are years away, as the zero time 1970-01-01 is.
    A log that has gaps of similar length elsewhere has no strays.
    """
    total, outer, found = sum(map(rows.__getitem__, days)), 0, list[date]()
    gaps = [_days_apart(min(pair), max(pair), quiet) for pair in pairwise(days)]
    for n, gap in enumerate(gaps if total >= _LEAST_ROWS else []):
        if (outer := outer + rows[days[n]]) > _FAR_SHARE * total:
            break
        few = outer <= max(2, _STRAY_SHARE * total) and gap > least_gap
        apart = gap > max(_DAYS_AFTER, 2 * abs((days[-1] - days[n + 1]).days))
        alone = gap > 3 * sorted([0, 0, *gaps[n + 1 :]])[-2]  # the second longest, since the other end may have a stray
        if (alone and (few or (apart and outer <= _APART_SHARE * total))) or (apart and gap > _FAR_DAYS):
            found = days[: n + 1]
    return found


def _days_apart(before: date, after: date, quiet: Stretches) -> int:
    excused = (
        max(min(last.toordinal() + 1, after.toordinal()) - max(first, before).toordinal(), 0) for first, last in quiet
    )
    return (after - before).days - sum(excused)
