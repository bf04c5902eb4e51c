"""The days of a log: stray dates far from all others, and stretches on which events are missing."""

from datetime import date
from itertools import pairwise
from statistics import median_low

from fmpipe.job import Events
from fmpipe.job.days import every_day, listed
from fmpipe.warehouse.database import Connection

_LEAST_ROWS = 200
"""A smaller log is too sparse for any of its dates to stand out."""
_STRAY_SHARE, _APART_SHARE, _FAR_SHARE = 0.001, 0.01, 0.2
_DAYS_BEFORE, _DAYS_AFTER, _FAR_DAYS = 365, 60, 1_825
_LEAST_MISSING_ROWS = 20


def stray_days(rows: dict[date, int]) -> tuple[list[date], list[date]]:
    """Return the stray days before and after the body of a log that has these rows by day."""
    days = list(rows)
    late = _strays(days[::-1], rows, _DAYS_AFTER)[::-1]
    return _strays(days[: len(days) - len(late)], rows, _DAYS_BEFORE), late


def drop_stray_days(db: Connection, rows: dict[date, int], place: str, drop: bool) -> tuple[dict[date, int], list[str]]:
    """Create `checked_events` from `possible_rows`, with `drop` without stray dates. Return its days, and warnings."""
    (early, late), warnings, bounds = stray_days(rows if drop else {}), [], ["true"]
    body = list(rows)[len(early) : len(rows) - len(late)]
    if early:
        bounds.append(f"time >= midnight(DATE '{body[0]}')")
    if late:
        bounds.append(f"time < midnight(DATE '{body[-1]}' + 1)")
    if strays := early + late:
        warnings.append(
            f"Rows of {place} dated {listed(strays)} lie far from all others, which run from {body[0]} to {body[-1]}. "
            "They are set aside as mistakes, and neither trained on nor scored: "
            f"{sum(map(rows.__getitem__, strays)):,}."
        )
    db.execute(f"CREATE TEMP VIEW checked_events AS FROM possible_rows WHERE {' AND '.join(bounds)}")
    return {day: rows[day] for day in body}, warnings


def gap_warnings(rows: dict[date, int], events: Events) -> list[str]:
    """Warn about stretches without events on weekdays that usually have some, unless they are declared outages."""
    span = every_day(min(rows), max(rows)) if rows else []
    by_weekday = {day.weekday(): median_low(rows.get(each, 0) for each in span[n::7]) for n, day in enumerate(span[:7])}
    gaps = []
    for before, after in pairwise(rows):
        empty = every_day(before, after)[1:-1]
        missing = sum(by_weekday[day.weekday()] for day in empty if not events.in_outage(day))
        # Where most days are empty, every weekday's median is 0. A gap then stands out by its length alone.
        long = len(empty) > len(span) / 3 > 14 and len(rows) > 14 and not all(map(events.in_outage, empty))
        if missing >= _LEAST_MISSING_ROWS or long:
            gaps.append(empty)
    if not gaps:
        return []
    longest = sorted(sorted(gaps, key=len)[-3:])
    named = ", ".join(f"from {gap[0]} to {gap[-1]}" if gap[1:] else f"on {gap[0]}" for gap in longest)
    return [
        f"The log has no events {named}{f', and in {len(gaps) - 3} shorter gaps' * bool(gaps[3:])}, though such days "
        "usually have some. If data is missing there, restore it, or list the days in events.outages so that no "
        "forecast's label is made from them."
    ]


def _strays(days: list[date], rows: dict[date, int], least_gap: int) -> list[date]:
    """Return the days at the start of `days` that a long gap parts from the rest of the log.

    The longer the gap, the more rows they may hold: many if they are years away, as the zero time 1970-01-01 is.
    A log that has gaps of similar length elsewhere has no strays.
    """
    total, outer, found = sum(map(rows.__getitem__, days)), 0, list[date]()
    gaps = [abs((after - before).days) for before, after in pairwise(days)]
    for n, gap in enumerate(gaps if total >= _LEAST_ROWS else []):
        if (outer := outer + rows[days[n]]) > _FAR_SHARE * total:
            break
        few = outer <= max(2, _STRAY_SHARE * total) and gap > least_gap
        apart = gap > max(_DAYS_AFTER, 2 * abs((days[-1] - days[n + 1]).days))
        alone = gap > 3 * sorted([0, 0, *gaps[n + 1 :]])[-2]  # the second longest, since the other end may have a stray
        if (alone and (few or (apart and outer <= _APART_SHARE * total))) or (apart and gap > _FAR_DAYS):
            found = days[: n + 1]
    return found
