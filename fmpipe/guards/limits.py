"""Whether the last value of a daily series is unlike the earlier ones. The limit comes from how much those differ.

A day is expected at the level of the last week or of the last six, whichever is nearer, plus its weekday's effect.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fmpipe.features.arrays import Floats

_LEAST_DAYS, _SHORT, _LONG, _WEEKS, _LEAST_WEEKS = 5, 7, 42, 8, 4
_LEAST_SPREAD = 0.015
_BEYOND_EXTREMES = 1.3
_MONTH, _TWO_MONTHS, _YEAR = range(27, 35), range(56, 66), range(361, 369)
"""How many days earlier the same event may have come. A billing day moves with weekends and the month's length."""


@dataclass(frozen=True)
class Series:
    """One value per consecutive day, NaN where a day is unknown or not healthy. The last is judged."""

    values: Floats
    noise: Floats
    """The deviation that sampling alone gives each value."""
    released: NDArray[np.bool_]
    """The days that a person has released. The next week may stay at their level, and they widen no limit."""

    def expected_if_odd(self, span: int, deviations: float) -> float | None:
        """Return the expected value, if the median of the last `span` days is further from it than healthy days are.

        It must also be off by so many `deviations` of an ordinary day.
        """
        days = np.flatnonzero(np.isfinite(self.values))
        if len(days) < _LEAST_DAYS + span or (span > 1 and self.released[days[-span - _SHORT :]].any()):
            return None
        errors, surprises = self._errors(days, span)
        known = np.flatnonzero(np.isfinite(errors[:-1]))
        noise = self.noise[days] / np.sqrt(span)
        ordinary = (1.4826 * np.median(np.abs(errors[known]))) ** 2 - np.median(noise) ** 2
        scores = errors / np.sqrt(noise**2 + max(ordinary, 0) + _LEAST_SPREAD**2)
        scores *= np.sign(scores[-1])  # each side has its own limit
        if scores[-1] < deviations * (1 + _LEAST_DAYS / len(known)) or _recurs(surprises, days[-1]):
            return None
        # One earlier day of this size may have been a fault. Two show that such days happen.
        alike = known[(_BEYOND_EXTREMES * scores[known] >= scores[-1]) & ~self.released[days[known]]]
        if sum(not _recurs(surprises, day) for day in days[alike]) >= 2 * span:
            return None
        return float(self.values[-1] - errors[-1])

    def _errors(self, days: NDArray[np.intp], span: int) -> tuple[Floats, Floats]:
        """Return how far each of `days` is from its nearest level, and how far every day is from the last week's."""
        values = (self.values - self._weekday_effects())[days]
        short, long, last = (_earlier_medians(values, count) for count in (_SHORT, _LONG, 1))
        places = np.arange(len(days))
        release = np.maximum.accumulate(np.where(self.released[days], places, -_LONG))
        release = np.append(-_LONG, release[:-1])  # the last one before each day
        is_fresh = places - release <= _SHORT
        levels = np.stack([short, long, *np.where(is_fresh, [last, values[release.clip(0)]], short)])
        levels = np.pad(levels, [(0, 0), (span - 1, 0)], constant_values=np.nan)[:, : len(days)]
        errors = _earlier_medians(np.append(values, np.nan), span)[1:] - levels
        surprises = np.full(len(self.values), np.nan)
        surprises[days] = values - short
        nearest = np.abs(np.nan_to_num(errors)).argmin(axis=0)
        return errors[nearest, places], surprises

    def _weekday_effects(self) -> Floats:
        """Return for each day how far its weekday lay from its week's median in the weeks before it.

        The first days have too few of those, and take the weeks after them.
        """
        earlier = np.append(self.values[:-1], np.nan)
        weeks = sliding_window_view(np.pad(earlier, 3, constant_values=np.nan), 7)
        apart = np.pad(earlier - medians(weeks), 7 * _WEEKS, constant_values=np.nan)
        same = sliding_window_view(apart, 14 * _WEEKS + 1)[:, ::7]
        before, around = same[:, :_WEEKS], np.delete(same, _WEEKS, axis=1)
        has_enough = np.isfinite(before).sum(axis=1) >= _LEAST_WEEKS
        return np.nan_to_num(np.where(has_enough, medians(before), medians(around)))


def medians(rows: Floats) -> Floats:
    """Return each row's median without its NaNs. NumPy's own takes far longer on short rows."""
    ordered, counts = np.sort(rows, axis=1), np.isfinite(rows).sum(axis=1)
    each = np.arange(len(rows))
    return (ordered[each, (counts - 1) // 2] + ordered[each, counts // 2]) / 2


def _earlier_medians(values: Floats, count: int) -> Floats:
    return medians(sliding_window_view(np.pad(values, (count, 0), constant_values=np.nan), count)[:-1])


def _recurs(surprises: Floats, day: int) -> bool:
    """Whether a day's surprise came a year earlier too, or in each of the last two months, as far as they are known."""

    def came(lags: range) -> bool:
        earlier = surprises[max(day - lags[-1], 0) : max(day - lags[0] + 1, 0)] / surprises[day]
        return bool(((earlier > 0.6) & (earlier < 1.6)).any())

    return bool(surprises[day]) and (came(_YEAR) or (came(_MONTH) and (day < _TWO_MONTHS[-1] or came(_TWO_MONTHS))))
