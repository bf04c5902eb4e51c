"""Comparing a day of a table with the table's own recent days.

Each check widens its limit where those differ much among themselves.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from statistics import NormalDist, median

import numpy as np

from fmpipe.events.activity import Activity
from fmpipe.events.log import EventLog
from fmpipe.events.schema import Schema
from fmpipe.features.encoding import Level

_RECENT_WEEKS, _RECENT_DAYS, _WEEKS_CLOSED = 8, 56, 4
_THIN, _HEAVY = 0.6, 1.7
"""A day's count must be at least this far from the usual one, as a ratio."""
_DEVIATIONS = 3.5
_POISSON_DEVIATIONS = 4.0
_LEAST_ROWS = 10
_MORE_COPIES, _MORE_NEW = 0.25, 0.5
"""The part of the way from the usual share to 100% that a day's share of copies, or of new entities, must cover."""
_LEAST_FACTOR, _FACTOR_FROM_TRAINING, _SCALE_DEVIATIONS, _TIMES_EXTREME = 1.5, 5.0, 6.0, 2.0


@dataclass(frozen=True)
class Doubt:
    """A reason not to trust a day's scores."""

    text: str
    thin: bool = False
    """Whether the day only lacks events, which may still arrive."""
    lasting: bool = False
    """Whether it also spoils later days, whose own events would look normal."""


@dataclass(frozen=True)
class DayChecks:
    """The comparisons of one table's day with its earlier days."""

    schema: Schema
    log: EventLog

    def counts(self, day: date) -> list[Doubt | None]:
        return [self._volume(day), self._copies(day), self._new_entities(day)]

    def usually_empty(self, day: date) -> bool:
        """Whether this weekday had no events in any of the last weeks, as when a shop is closed on Sundays."""
        earlier = self._earlier(day, 7, _WEEKS_CLOSED)
        return len(earlier) > 2 and not any(each in self.log.rows_by_day for each in earlier)

    def _volume(self, day: date) -> Doubt | None:
        if not (usual := self._usual_events(day)) or self.schema.events.is_quiet(day):
            return None
        count = self._events(day)
        if _THIN <= count / usual <= _HEAVY or 2 * abs(math.sqrt(count) - math.sqrt(usual)) < _POISSON_DEVIATIONS:
            return None
        pairs = ((self._events(each), self._usual_events(each)) for each in self._earlier(day, 1, _RECENT_DAYS))
        ordinary = math.exp(_DEVIATIONS * _deviation([math.log(had / due) for had, due in pairs if had and due]))
        figures = f"{day} has {count:,} events, and a {day:%A} usually has about {usual:,.0f}"
        if count < usual / ordinary:
            return Doubt(f"far fewer events than usual: {figures}", thin=True)
        return Doubt(f"far more events than usual: {figures}") if count > usual * ordinary else None

    def _copies(self, day: date) -> Doubt | None:
        today = self._activity(day)
        usual = self._usual_share(day, lambda each: (each.copies, each.events))
        if (
            usual is None
            or today.copies < _LEAST_ROWS
            or today.copies <= today.events * (usual + _MORE_COPIES * (1 - usual))
        ):
            return None
        return Doubt(
            f"{today.copies:,} of the {today.events:,} events of {day} are duplicates of another row, against "
            f"{usual:.0%} on recent days, as when a file is delivered twice"
        )

    def _new_entities(self, day: date) -> Doubt | None:
        today = self._activity(day)
        usual = self._usual_share(day, lambda each: (each.new_entities, each.entities))
        if usual is None or today.new_entities < _LEAST_ROWS:
            return None
        chance = _POISSON_DEVIATIONS * math.sqrt(usual * (1 - usual) / today.entities)
        if today.new_entities <= today.entities * (usual + max(_MORE_NEW * (1 - usual), chance, 0.1)):
            return None
        return Doubt(
            f"far more new entities than usual: {today.new_entities:,} of the {today.entities:,} on {day} were never "
            f"seen before, against {usual:.0%} on recent days, as when ids change their form",
            lasting=True,
        )

    def scale(self, day: date, field: Level) -> Doubt | None:
        """Compare a column's typical size with the recent days, and more loosely with training, which is stored."""
        size, trained = self._activity(day).sizes.get(field.column), _mean_log_size(field)
        if not size or trained is None or size.rows < 3:
            return None
        sizes = (self._activity(each).sizes.get(field.column) for each in self._earlier(day, 1, 2 * _RECENT_DAYS))
        recent = [each for each in sizes if each and each.rows >= 3]
        means = [each.mean for each in recent]
        chance = median([size.deviation, *(each.deviation for each in recent)]) / math.sqrt(size.rows)
        ordinary = _SCALE_DEVIATIONS * max(_deviation(means), chance)
        usual, what, far = trained, "in training", math.log(_FACTOR_FROM_TRAINING)
        if abs(size.mean - trained) <= max(far, ordinary):
            if len(means) < 7 or abs(median(means) - trained) > far:  # the recent days may have been the wrong ones
                return None
            usual, what = median(means), "on recent days"
            # Some numbers, such as delays, are steady on most days and far off on a few.
            extreme = _TIMES_EXTREME * max(abs(mean - usual) for mean in means)
            if abs(size.mean - usual) <= max(math.log(_LEAST_FACTOR), ordinary, min(extreme, far)):
                return None
        return Doubt(
            f"the unit or scale of '{field.name}' seems to have changed: its typical size is "
            f"{math.exp(size.mean):,.4g} on {day}, and was {math.exp(usual):,.4g} {what}"
        )

    def _usual_events(self, day: date) -> float:
        """Return the median count of the same weekday in the last weeks, each brought to the level of the last days."""

        def growth(since: timedelta) -> float:
            pairs = ((self._events(each), self._events(each - since)) for each in self._earlier(day, 1, 7))
            ratios = [now / then for now, then in pairs if now and then]
            return median(ratios) if ratios[2:] else 1

        return median([self._events(each) * growth(day - each) for each in self._earlier(day, 7, _RECENT_WEEKS)] or [0])

    def _usual_share(self, day: date, counts: Callable[[Activity], tuple[int, int]]) -> float | None:
        pairs = [counts(self._activity(each)) for each in self._earlier(day, 1, _RECENT_DAYS)]
        shares = [part / whole for part, whole in pairs if whole]
        return median(shares) if shares[2:] else None

    def _earlier(self, day: date, step: int, count: int) -> list[date]:
        """Return the earlier days to compare with. The log's first day may be partial, so it is not one of them."""
        days = (day - timedelta(step * n) for n in range(1, count + 1))
        return [each for each in days if each > self.log.first_day and not self.schema.events.is_quiet(each)]

    def _events(self, day: date) -> int:
        return self._activity(day).events

    def _activity(self, day: date) -> Activity:
        return self.log.activity.get(day) or Activity()


def _deviation(values: list[float]) -> float:
    """Return the standard deviation as the median absolute deviation gives it, which a few bad days do not change."""
    return 1.4826 * median(abs(value - median(values)) for value in values) if values else 0.0


def _mean_log_size(field: Level) -> float | None:
    """Return about the mean log size of a column in training, from the quantiles in its encoding."""
    shares = np.array(list(map(NormalDist().cdf, field.scores)))
    weights = np.diff([0, *(shares[1:] + shares[:-1]) / 2, 1])
    sizes = np.abs(field.knots)
    return float(np.average(np.log(sizes[sizes > 0]), weights=weights[sizes > 0])) if sizes.any() else None
