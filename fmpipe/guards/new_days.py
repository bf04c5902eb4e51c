"""Comparing a table's new day with its healthy ones: its rows, and the distribution of each column."""

import math
from collections.abc import Collection, Iterator, Mapping
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from fmpipe.events.profile import NEGATIVE_PART, NULL_PART, PARTS, POSITIVE_PART, Column, Day, Profile
from fmpipe.features.arrays import Floats
from fmpipe.guards.doubts import Doubt, Sign
from fmpipe.guards.limits import Series, medians

_DEVIATIONS, _DEVIATIONS_OF_ROWS = 4.5, 3.5
"""The least error that is odd. A table has many measures of columns, and each is one more chance of a false alarm."""
_FEW_ROWS = 5
"""Added to a count before its logarithm is taken."""
_LEAST_CHANGE = {
    "rows": (0.17, 0.3),
    "outcomes": (0.3, 0.3),
    "size": (0.15, 0.15),
    "spread": (0.7, math.inf),
    "part": (0.08, 0.08),
    "new": (math.inf, 0.08),
    "copies": (math.inf, 0.08),
}
"""The least fall and rise, of a share or else of a logarithm. Less moves few scores, however steady a table is."""
_SHARES = ("part", "new", "copies")
_SPANS, _LEAST_FALL_OF_SPAN = (1, 3, 7), 0.22
"""Too few rows are also looked for over several days, which a noisy log needs. A long weekend falls by less."""
_PARTS = {
    "number": ["is null", "is negative", "is 0", "is positive"],
    "time": ["is null", *(f"is from {hour}:00 to {hour + 6}:00" for hour in range(0, 24, 6))],
}


class _Measure(NamedTuple):
    kind: str
    column: Column | None = None
    part: int = 0


class History:
    """The measures of consecutive days, from a table's first. Shares and counts are on scales where noise is even."""

    def __init__(self, profile: Profile, healthy: Mapping[date, Day], last: date) -> None:
        self.profile, self.first = profile, min(min(healthy, default=date.max), profile.first, last)
        of_outcomes = profile.view == "outcomes"
        self._label = profile.columns[-1] if of_outcomes else Column("", "text")
        self._noun = f"known values of '{self._label.name}'" if of_outcomes else "events"
        self.measures = [_Measure("rows"), _Measure("copies")]
        for column in profile.columns:
            self.measures += [_Measure("part", column, part) for part in range(PARTS)]
            self.measures += [_Measure(kind, column) for kind in ("size", "spread", "new")]
        self.values, self.noise = np.full((2, (last - self.first).days + 1, len(self.measures)), np.nan)
        self.add({day: own for day, own in healthy.items() if day <= last})

    def add(self, days: Mapping[date, Day]) -> None:
        places = [(day - self.first).days for day in days]
        self.values[places], self.noise[places] = self._measured(list(days.values()))

    def remove(self, day: date) -> None:
        self.values[(day - self.first).days] = np.nan

    def doubts(self, day: date, today: Day, released: Collection[date]) -> list[Doubt]:
        """Judge a day by the healthy days before it. One that lacks rows gets no other doubt."""
        place, ((values,), (noise,)) = (day - self.first).days, self._measured([today])
        week = self.values[max(place - 7, 0) : place]
        apart = np.abs(values - medians(np.vstack([week, np.full_like(values, np.nan)]).T))
        is_released = np.isin(np.arange(place + 1), [(each - self.first).days for each in released])
        # A thin day's own count would excuse it as chance, so it gets the noise of its weekday's.
        noise[0] = np.fmin(noise[0], medians(self.noise[None, place % 7 : place + 1 : 7, 0][:, -8:])[0])
        found: dict[tuple[Column | None, str], tuple[float, Doubt]] = {}
        for n in sorted({0, *np.flatnonzero(np.isfinite(values) & ~(apart < np.maximum(3 * noise, 0.05)))}):
            series = Series(
                np.append(self.values[:place, n], values[n]), np.append(self.noise[:place, n], noise[n]), is_released
            )
            for change, doubt in self._judged(measure := self.measures[n], series, day, today):
                if doubt.sign is Sign.THIN:
                    return [doubt]
                key = measure.column, measure.kind
                found[key] = max(found.get(key, (0, doubt)), (change, doubt), key=lambda each: each[0])
        ranked = sorted(found.values(), key=lambda each: (bool(each[1].column), -each[0]))
        return [doubt for _, doubt in ranked]

    def _judged(self, measure: _Measure, series: Series, day: date, today: Day) -> Iterator[tuple[float, Doubt]]:
        """Yield a doubt with its size, if the measure is odd."""
        kind, value, noise = measure.kind, float(series.values[-1]), float(series.noise[-1])
        for span in _SPANS if kind == "rows" else (1,):
            if (
                expected := series.expected_if_odd(
                    span, _DEVIATIONS_OF_ROWS if (kind, span) == ("rows", 1) else _DEVIATIONS
                )
            ) is None:
                continue
            now, usual = _plain(kind, value, noise), _plain(kind, expected, noise)
            change = now - usual if kind in _SHARES else value - expected
            change = math.log((now + _FEW_ROWS) / (usual + _FEW_ROWS)) if kind == "rows" else change
            fall, rise = _LEAST_CHANGE["outcomes" if kind == "rows" and self._label.name else kind]
            if change <= -max(fall, _LEAST_FALL_OF_SPAN if span > 1 else 0) or (change >= rise and span == 1):
                text, sign = _words(measure, day, today, now, usual, span, self._noun)
                name = (measure.column or self._label).name
                yield abs(change) / min(fall, rise), Doubt(self.profile.table, name, text, sign, day)
                return

    def _measured(self, days: list[Day]) -> tuple[Floats, Floats]:
        """Return the values and the noise (days, measures) of these days."""
        columns = np.zeros((len(days), len(self.profile.columns), PARTS + 4))
        for n, day in enumerate(days):
            if day.rows:
                columns[n] = [
                    (*each.parts, each.size, each.spread, each.values, each.new_values) for each in day.columns
                ]
        rows, step, copies = np.array([day[:3] for day in days], float).reshape(-1, 3).T[..., None]
        size, spread, distinct, new = np.moveaxis(columns[..., PARTS:, None], 2, 0)
        roles = np.array([column.role for column in self.profile.columns], str).reshape(-1, 1)
        is_number, is_key = roles == "number", roles == "key"  # the rows of one key come together, and count once
        shares, chance = _share(columns[..., :PARTS], rows[..., None])
        sized = columns[..., [NEGATIVE_PART]] + columns[..., [POSITIVE_PART]]
        sized = np.where(is_number & (sized >= 3), sized, np.nan)
        by_column = [
            (shares, np.where(is_key, np.fmax(chance, 0.5 / np.sqrt(distinct * step[..., None] + 0.5)), chance)),
            (size + 0 * sized, spread / np.sqrt(sized) + 1 / sized),
            (np.log(spread + 0.1) + 0 * sized, 1.5 / np.sqrt(sized)),
            _share(new, distinct),
        ]
        few = np.maximum(rows, _FEW_ROWS)
        own = [(np.log(rows * step + _FEW_ROWS), np.sqrt(few) / (few + _FEW_ROWS)), _share(copies, rows)]
        values, noise = (
            np.hstack([*whole, np.concatenate(parts, axis=2).reshape(len(days), len(self.measures) - 2)])
            for whole, parts in zip(zip(*own, strict=True), zip(*by_column, strict=True), strict=True)
        )
        return values, noise


def _share(part: Floats, whole: Floats) -> tuple[Floats, Floats]:
    """Return Anscombe's transform of a share, and its deviation, which depends on the `whole` alone."""
    whole = np.where(whole > 0, whole, np.nan) + 0 * part
    return np.arcsin(np.sqrt((part + 3 / 8) / (whole + 3 / 4))), 0.5 / np.sqrt(whole + 0.5)


def _plain(kind: str, value: float, noise: float) -> float:
    """Undo a measure's transform."""
    if kind in _SHARES:
        whole = (0.5 / noise) ** 2 - 0.5
        return float(np.clip((np.sin(np.clip(value, 0, np.pi / 2)) ** 2 * (whole + 3 / 4) - 3 / 8) / whole, 0, 1))
    return max(float(np.exp(value)) - (_FEW_ROWS if kind == "rows" else 0), 0)


def _words(
    measure: _Measure, day: date, today: Day, now: float, usual: float, span: int, rows: str
) -> tuple[str, Sign]:
    kind, column, part = measure
    shares = f"{now:.0%} on {day}, against {usual:.0%} on healthy days"
    if kind == "rows":
        since = f" since {day - timedelta(span - 1)}" if span > 1 else ""
        figures = f"{day} has {today.total:,} {rows}, and a {day:%A} usually has about {usual:,.0f}"
        if now < usual:
            return f"far fewer {rows} than usual{since}: {figures}", Sign.THIN
        return f"far more {rows} than usual: {figures}", Sign.BUSY
    if column is None:
        return f"rows that are duplicates of another are {shares}, as when a file is delivered twice", Sign.COPIED
    if kind == "new":
        what = "entities" if column.role == "key" else "values"
        text = f"far more new {what} than usual: of '{column.name}', those never seen before are {shares}"
        return f"{text}, as when ids change their form", Sign.LASTING if now - usual > 0.5 else Sign.ODD
    if kind == "size":
        sizes = f"its typical size is {now:,.4g} on {day}, and {usual:,.4g} on healthy days"
        return f"the unit or scale of '{column.name}' seems to have changed: {sizes}", Sign.ODD
    if kind == "spread":
        return f"'{column.name}' varies far less on {day} than on healthy days", Sign.ODD
    if part == NULL_PART or column.role in _PARTS:
        state = _PARTS.get(column.role, _PARTS["number"])[part]
        return (
            f"'{column.name}' {state} in {now:.0%} of the rows of {day}, against {usual:.0%} on healthy days",
            Sign.ODD,
        )
    return f"the values of '{column.name}' have shifted: a group of them has a share of {shares}", Sign.ODD
