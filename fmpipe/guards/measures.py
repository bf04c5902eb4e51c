"""The measures of a day's profile, on scales where their sampling noise is known, and their words."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np

from fmpipe.events.profile import NEGATIVE_PART, NULL_PART, PARTS, POSITIVE_PART, Column, Day, Profile
from fmpipe.features.arrays import Floats
from fmpipe.guards.doubts import Sign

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
_NO_COLUMN = Column("", "text")
_STATES = {
    "number": ["null", "negative", "0", "positive"],
    "time": ["null", *(f"from {hour}:00 to {hour + 6}:00" for hour in range(0, 24, 6))],
}


@dataclass(frozen=True)
class Measure:
    kind: Literal["rows", "outcomes", "copies", "part", "size", "spread", "new"]
    """`outcomes` counts the rows whose outcomes became known."""
    column: Column = _NO_COLUMN
    part: int = 0

    @property
    def is_count(self) -> bool:
        return self.kind in ("rows", "outcomes")

    @property
    def is_share(self) -> bool:
        return self.kind in ("copies", "part", "new")

    @property
    def least_change(self) -> tuple[float, float]:
        """The least fall and rise that count. Less moves few scores, however steady a table is."""
        return _LEAST_CHANGE[self.kind]

    def plain(self, value: float, noise: float) -> float:
        """Return a value as a count, a share or a size."""
        if not self.is_share:
            return max(math.exp(value) - (_FEW_ROWS if self.is_count else 0), 0)
        whole, share = (0.5 / noise) ** 2 - 0.5, math.sin(min(max(value, 0), math.pi / 2)) ** 2
        return min(max((share * (whole + 3 / 4) - 3 / 8) / whole, 0), 1)

    def change(self, now: float, usual: float) -> float:
        """Return the difference of two plain shares, or else the logarithm of a ratio."""
        few = _FEW_ROWS if self.is_count else 0
        return now - usual if self.is_share else math.log(now + few or 1e-300) - math.log(usual + few or 1e-300)

    def words(self, day: date, now: float, usual: float, span: int) -> tuple[str, Sign]:
        """Describe a change. Over a `span` of several days, only the ratio of `now` to `usual` has a meaning."""
        name, shares = self.column.name, f"{now:.0%} on {day}, against {usual:.0%} on healthy days"
        match self.kind:
            case "rows" | "outcomes":
                rows = f"known values of '{name}'" if name else "events"
                amount, sign = ("fewer", Sign.THIN) if now < usual else ("more", Sign.BUSY)
                figures = f"{day} has {now:,.0f} {rows}, and a {day:%A} usually has about {usual:,.0f}"
                if span > 1:
                    figures = f"the {span} days up to {day} typically lack {1 - now / usual:.0%}"
                return f"far {amount} {rows} than usual: {figures}", sign
            case "copies":
                return f"rows that are duplicates of another are {shares}, as when a file comes twice", Sign.COPIED
            case "new":
                what = "entities" if self.column.role == "key" else "values"
                text = f"far more new {what} than usual: of '{name}', those never seen before are {shares}"
                return f"{text}, as when ids change their form", Sign.LASTING if now - usual > 0.5 else Sign.ODD
            case "size":
                sizes = f"its typical size is {now:,.4g} on {day}, and {usual:,.4g} on healthy days"
                return f"the unit or scale of '{name}' seems to have changed: {sizes}", Sign.ODD
            case "spread":
                return f"'{name}' varies far less on {day} than on healthy days", Sign.ODD
        if self.part == NULL_PART or self.column.role in _STATES:
            state = _STATES.get(self.column.role, ["null"])[self.part]
            return (
                f"'{name}' is {state} in {now:.0%} of the rows of {day}, against {usual:.0%} on healthy days",
                Sign.ODD,
            )
        return f"the values of '{name}' have shifted: a group of them has a share of {shares}", Sign.ODD


def measures_of(profile: Profile) -> list[Measure]:
    found = [
        Measure("outcomes", profile.columns[-1]) if profile.view == "outcomes" else Measure("rows"),
        Measure("copies"),
    ]
    for column in profile.columns:
        found += [Measure("part", column, part) for part in range(PARTS)]
        found += [Measure("size", column), Measure("spread", column), Measure("new", column)]
    return found


def measured(profile: Profile, days: list[Day]) -> Floats:
    """Return the values and the noise (2, days, measures) of these days. NaN is for what a day cannot show."""
    columns = np.zeros((len(days), len(profile.columns), PARTS + 4))
    for n, day in ((n, day) for n, day in enumerate(days) if day.columns):
        columns[n] = [(*each.parts, each.size, each.spread, each.values, each.new_values) for each in day.columns]
    rows, step, copies = np.array([day[:3] for day in days], float).reshape(-1, 3).T[..., None, None]
    parts, (size, spread, distinct, new) = columns[..., :PARTS], np.moveaxis(columns[..., PARTS:, None], 2, 0)
    roles = np.array([column.role for column in profile.columns], str).reshape(-1, 1)
    # The rows of one key come together, so they count as one.
    independent = np.where((roles == "key") & (distinct > 0), np.minimum(distinct * step, rows), rows)
    sized = parts[..., [NEGATIVE_PART]] + parts[..., [POSITIVE_PART]]
    sized, few = np.where((roles == "number") & (sized >= 3), sized, np.nan), np.maximum(rows, _FEW_ROWS)
    of_table = [_pair(np.log(rows * step + _FEW_ROWS), np.sqrt(few) / (few + _FEW_ROWS)), _share(copies, rows)]
    of_columns = [
        _share(parts * independent / rows.clip(1), independent),
        _pair(size, spread / np.sqrt(sized) + 1 / sized),
        _pair(np.log(spread + 0.1), 1.5 / np.sqrt(sized)),
        _share(new, distinct),
    ]
    joined = (np.concatenate(each, axis=3) for each in (of_table, of_columns))
    return np.concatenate([each.reshape(2, len(days), math.prod(each.shape[2:])) for each in joined], axis=2)


def _share(part: Floats, whole: Floats) -> Floats:
    """Return Anscombe's transform of a share, whose noise depends on the `whole` alone."""
    return _pair(
        np.arcsin(np.sqrt((part + 3 / 8) / (whole + 3 / 4))), np.where(whole > 0, 0.5 / np.sqrt(whole + 0.5), np.nan)
    )


def _pair(values: Floats, noise: Floats) -> Floats:
    return np.where(np.isnan(noise), np.nan, np.broadcast_arrays(values, noise))
