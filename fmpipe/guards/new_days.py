"""Comparing a table's new day with its healthy ones: its rows, and the distribution of each column."""

from collections.abc import Collection, Mapping
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmpipe.events.profile import Day, Profile
from fmpipe.guards.doubts import Doubt, Sign
from fmpipe.guards.limits import Series, medians
from fmpipe.guards.measures import Measure, measured, measures_of

_DEVIATIONS, _DEVIATIONS_OF_ROWS = 4.5, 3.5
"""The least error that is odd. A table has many measures of columns, and each is one more chance of a false alarm."""
_SPANS, _LEAST_FALL_OF_SPAN = (1, 3, 7), 0.22
"""Too few rows are also looked for over several days, which a noisy log needs. A long weekend falls by less."""
_BEYOND_THIN = 5
"""The rows that a thin day has may be unlike a whole day's, so only a finding of this size counts beside it."""


class _Finding(NamedTuple):
    size: float
    """How many times the least change it is."""
    measure: Measure
    doubt: Doubt


class History:
    """The measures of a table's healthy days, from its first day to `last`."""

    def __init__(self, profile: Profile, healthy: Mapping[date, Day], last: date) -> None:
        self.profile, self.measures, self.first = profile, measures_of(profile), min(*healthy, profile.first, last)
        self.values, self.noise = np.full((2, (last - self.first).days + 1, len(self.measures)), np.nan)
        self.add({day: own for day, own in healthy.items() if day <= last})

    def add(self, days: Mapping[date, Day]) -> None:
        places = [(day - self.first).days for day in days]
        self.values[places], self.noise[places] = measured(self.profile, list(days.values()))

    def remove(self, day: date) -> None:
        self.values[(day - self.first).days] = np.nan

    def doubts(self, day: date, today: Day, released: Collection[date]) -> list[Doubt]:
        """Judge a day by the healthy days before it. Doubts about whole rows come first, and then the largest."""
        findings = sorted(self._findings(day, today, released), key=lambda each: -each.size)
        if any(each.doubt.sign is Sign.THIN for each in findings):
            findings = [
                each
                for each in findings
                if each.measure.is_count or (each.size >= _BEYOND_THIN and each.measure.kind != "part")
            ]
        largest: dict[tuple[str, str], Doubt] = {}
        for each in sorted(findings, key=lambda each: not (each.measure.is_count or each.measure.kind == "copies")):
            largest.setdefault((each.measure.kind, each.doubt.column), each.doubt)
        return list(largest.values())

    def _findings(self, day: date, today: Day, released: Collection[date]) -> list[_Finding]:
        place, ((values,), (noise,)) = (day - self.first).days, measured(self.profile, [today])
        is_released = np.isin(np.arange(place + 1), [(each - self.first).days for each in released])
        # A thin day's own count would excuse it as chance, so it gets the noise of its weekday's.
        noise[0] = np.fmin(noise[0], medians(self.noise[None, place % 7 : place + 1 : 7, 0][:, -8:])[0])
        # Most measures are near the last week's median, and need no closer look.
        week = np.vstack([self.values[max(place - 7, 0) : place], np.full_like(values, np.nan)])
        is_near = np.abs(values - medians(week.T)) < np.maximum(3 * noise, 0.05)
        found, is_idle = [], self._idle_days(place) & bool(today.rows)
        for n in sorted({0, *np.flatnonzero(np.isfinite(values) & ~is_near)}):
            earlier = np.where(is_idle, np.nan, self.values[:place, n])
            own = np.append(earlier, values[n]), np.append(self.noise[:place, n], noise[n])
            found.append(self._finding(self.measures[n], Series(*own, is_released), day))
        return list(filter(None, found))

    def _idle_days(self, place: int) -> NDArray[np.bool_]:
        """Mark the empty days of a table that is empty on most, since a day with rows compares only with its like."""
        counts = self.values[:place, 0]
        is_empty = counts <= measured(self.profile, [Day()])[0, 0, 0]
        return is_empty & (2 * is_empty.sum() > np.isfinite(counts).sum())

    def _finding(self, measure: Measure, series: Series, day: date) -> _Finding | None:
        for span in _SPANS if measure.is_count else (1,):
            deviations = _DEVIATIONS_OF_ROWS if measure.is_count and span == 1 else _DEVIATIONS
            if (expected := series.expected_if_odd(span, deviations)) is None:
                continue
            now, usual = (measure.plain(value, series.noise[-1]) for value in (series.values[-1], expected))
            change, (fall, rise) = measure.change(now, usual), measure.least_change
            if -change >= max(fall, _LEAST_FALL_OF_SPAN if span > 1 else 0) or (change >= rise and span == 1):
                text, sign = measure.words(day, now, usual, span)
                doubt = Doubt(self.profile.table, measure.column.name, text, sign, day)
                return _Finding(abs(change) / min(fall, rise), measure, doubt)
        return None
