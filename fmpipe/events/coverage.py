"""Which days a log covers: where it begins and ends, where events are missing, and how late they become known.

The first and the last row do not tell. One mistyped or planned row lies weeks ahead, and the empty days before it would
read as days on which nothing happened.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from statistics import mean, median, median_low
from typing import NamedTuple

from fmpipe.job import Events
from fmpipe.job.days import every_day

_WEEKS = 8
"""A day is compared with the same weekday of this many neighbouring weeks."""
_LEAST_MISSING_ROWS = 20
"""Fewer rows than this may be absent by chance."""
_TRICKLE = 0.02
"""A day with at most this share of its usual rows counts as empty."""
_MOST_OUTLYING, _OUTLYING_RATIO = 0.02, 10
"""Rows beyond a log's end are at most this share of it, and this many times fewer than their days would hold."""
_KNOWN_SHARE, _LEAST_WAIT = 0.9, 2


class Gap(NamedTuple):
    first: date
    last: date
    days: int
    """How many of its days usually have events."""

    def __str__(self) -> str:
        return f"from {self.first} to {self.last}" if self.first < self.last else f"on {self.first}"


@dataclass(frozen=True)
class Coverage:
    events: Events
    rows: Mapping[date, int]
    """By day, in order, with pending rows."""
    lags: Mapping[date, Mapping[int, int]]
    """By day, in order: how many of its rows became known after each number of whole days."""
    changes: frozenset[date] = frozenset()
    """Of a population: the days on which a row begins or ends."""

    @cached_property
    def last_day(self) -> date | None:
        """The last day with rows, pending or not, apart from a few that lie far ahead."""
        return self._edge(self.rows, list(self.rows)[::-1])

    @cached_property
    def first_known_day(self) -> date | None:
        return self._edge(self._known, list(self._known))

    @cached_property
    def last_known_day(self) -> date | None:
        return self._edge(self._known, list(self._known)[::-1])

    @cached_property
    def complete_until(self) -> date | None:
        """The first day that may be partial: the last known one, unless that looks whole and the next has begun."""
        if not (last := self.last_known_day):
            return None
        looks_whole = 3 * self._known[last] >= _lower_quartile(self._same_weekdays(self._known, last, -1))
        return last + timedelta(looks_whole and last + timedelta(1) in self.rows.keys() - self._known.keys())

    @cached_property
    def usual_wait(self) -> int:
        """The whole days after which a typical day has nine tenths of its rows known, or 0 if they are under two."""
        wait = median_low([*map(_days_until_known, self.lags.values())] or [0])
        return wait if wait >= _LEAST_WAIT else 0

    @cached_property
    def gaps(self) -> list[Gap]:
        """The stretches without events where the log usually has some, apart from those that the job lists."""
        if not (self.first_known_day and self.last_known_day):
            return []
        span = every_day(self.first_known_day, self.last_known_day)
        merged: list[Gap] = []
        for gap in sorted([*self._sudden_gaps(span, -1), *self._sudden_gaps(span[::-1], 1), *self._long_gaps(span)]):
            if merged and gap.first <= (before := merged[-1]).last:
                merged[-1] = Gap(before.first, max(before.last, gap.last), max(before.days, gap.days))
            else:
                merged.append(gap)
        return merged

    def is_usually_empty(self, day: date) -> bool:
        """Whether this weekday had no rows in any of the last four weeks, as when a shop is closed on Sundays."""
        earlier = (day - timedelta(weeks=n) for n in range(1, 5))
        known = [each for each in earlier if each > self._bounds[0] and not self.events.is_quiet(each)]
        return len(known) > 2 and not any(each in self.rows for each in known)

    @cached_property
    def _known(self) -> dict[date, int]:
        return {day: sum(lags.values()) for day, lags in self.lags.items()}

    def _edge(self, rows: Mapping[date, int], inwards: list[date]) -> date | None:
        """Return the outermost of these days that belongs to the body of the log.

        It is the one beyond which the rows fall furthest short of the rate before it.
        """
        if not inwards:
            return None
        side = 1 if inwards[0] < inwards[-1] else -1
        most, few = max(3, _MOST_OUTLYING * sum(rows.values())), max(2, median(rows.values()) / 2)
        outlying, edge, largest = 0, 0, float(_LEAST_MISSING_ROWS - _OUTLYING_RATIO)
        for n, (outer, day) in enumerate(pairwise(inwards), start=1):
            if (outlying := outlying + rows[outer]) > most or rows[outer] > few:
                break
            shortfall = self._expected(rows, day, inwards[0], side) - _OUTLYING_RATIO * outlying
            if shortfall >= largest:
                edge, largest = n, shortfall
        # An export that is cut early in a day has few rows of it, and they follow without a gap.
        if edge and self._expected(rows, inwards[edge], inwards[edge - 1] + timedelta(side), side) < _OUTLYING_RATIO:
            edge -= 1
        return inwards[edge]

    def _expected(self, rows: Mapping[date, int], edge: date, outermost: date, side: int) -> float:
        """Return how many rows the days beyond `edge` would hold at the rate of the weeks on its inner `side`."""
        beyond = [edge - timedelta(side * n) for n in range(1, abs((outermost - edge).days) + 1)]
        rates = [mean(self._same_weekdays(rows, day, side) or [0]) for day in beyond[:7]]
        return sum(rates[n % 7] for n, day in enumerate(beyond) if not self.events.is_quiet(day))

    def _sudden_gaps(self, span: list[date], side: int) -> Iterator[Gap]:
        """Yield the runs of days that are empty against the weeks on one `side` of them, which `span` comes from."""
        start = 0
        while start < len(span):
            usual: list[int] = []
            for day in (span[n] for n in range(start, len(span))):
                level = usual[-7] if usual[6:] else _lower_quartile(self._same_weekdays(self._known, day, side))
                if self.events.is_quiet(day) or self._known.get(day, 0) > _TRICKLE * level:
                    break
                usual.append(level)
            run = span[start : start + len(usual)]
            # A run that never ends is the log's new level.
            if found := sum(usual) >= _LEAST_MISSING_ROWS and start + len(run) < len(span):
                yield Gap(min(run), max(run), sum(map(bool, usual)))
            start += len(run) if found or (run and not any(usual) and usual[7:]) else 1

    def _long_gaps(self, span: list[date]) -> Iterator[Gap]:
        """Yield the gaps of a log too sparse to have usual days. They stand out by their length."""
        days = [day for day in span if day in self._known or self.events.is_quiet(day)]
        lengths = sorted((after - before).days for before, after in pairwise(days))
        for before, after in pairwise(days) if lengths[14:] else ():
            if (length := (after - before).days) > 3 * lengths[-3]:
                first, last = before + timedelta(1), after - timedelta(1)
                if self._expected(self._known, before, last, -1) >= _LEAST_MISSING_ROWS or 3 * length > len(span):
                    yield Gap(first, last, length - 1)

    def _same_weekdays(self, rows: Mapping[date, int], day: date, side: int) -> list[int]:
        """Return the counts of the same weekday in the weeks before `day`, or with `side` 1 after it."""
        first, last = self._bounds
        others = (day + timedelta(weeks=side * n) for n in range(1, _WEEKS + 1))
        return [rows.get(each, 0) for each in others if first <= each <= last and not self.events.is_quiet(each)]

    @cached_property
    def _bounds(self) -> tuple[date, date]:
        return min(self.rows), max(self.rows)


def _lower_quartile(counts: Sequence[int]) -> int:
    return sorted(counts)[len(counts) // 4] if counts[1:] else 0


def _days_until_known(lags: Mapping[int, int]) -> int:
    known, total = Counter[int](), sum(lags.values())
    for lag in sorted(lags):
        known[lag] = lags[lag]
        if known.total() >= _KNOWN_SHARE * total:
            break
    return lag
