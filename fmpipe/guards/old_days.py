"""Comparing the days that a healthy morning saw with the same days of today's delivery."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np

from fmpipe.events.profile import PARTS, Column, ColumnDay, Day, Profile
from fmpipe.features.arrays import Floats
from fmpipe.guards.doubts import Doubt, Sign

_SPANS = {1: 0.25, 7: 0.1, 28: 0.05, 10_000: 0.05}
"""The share of the rows of so many days that may change, unless healthy mornings have shown more. One day is any day,
and the others end on the newest."""
_SHARE_OF_WHOLE, _MOST_OF_WHOLE = 0.07, 0.3
"""The same for a table without days, a day later and at most."""
_LEAST_ROWS, _LATE_DAYS, _LEAST_SIZE_CHANGE = 10, 7, 0.15


@dataclass(frozen=True)
class Change:
    measure: str
    excess: float
    """How many times it exceeds what may change in any table."""
    doubt: Doubt
    rank: int
    """The lowest rank is the likeliest cause. Other keys, for instance, also change every column's sketch."""


class OldDays:
    """How many rows of each remembered day have changed, in each of several ways."""

    def __init__(self, today: Profile, then: Mapping[date, Day], now: Mapping[date, Day], when: str) -> None:
        self.table, self.is_whole, self.when = today.table, today.view == "whole", when
        self.days = sorted(then)
        self.then, self.now = [then[day] for day in self.days], [now.get(day, Day()) for day in self.days]
        self.rows = np.array([day.total for day in self.then], float)
        self.columns, self.affected = today.columns, dict[tuple[int | None, str], Floats]()
        for n, (day, old, new) in enumerate(zip(self.days, self.then, self.now, strict=True)):
            if old != new:
                for key, rows in _affected(old, new, self.columns, (self.days[-1] - day).days > _LATE_DAYS):
                    self.affected.setdefault(key, np.zeros(len(self.days)))[n] = max(rows, 0)

    def changes(self, newest: date) -> list[Change]:
        """Return the changes of the days up to `newest`, each over the span in which it stands out most."""
        if not (count := len(self.days) if self.is_whole else sum(day <= newest for day in self.days)):
            return []
        found, least = [], max(min(_LEAST_ROWS, self.rows.sum() / 2), 1)
        for (place, kind), affected in self.affected.items():
            worst = int(np.where(affected >= least, affected / self.rows.clip(1), 0)[:count].argmax())
            excesses = [
                affected[span].sum() / max(self.rows[span].sum(), 1) / most
                for days, most in self._allowed(newest).items()
                for span in [slice(max(count - days, 0), count) if days > 1 else slice(worst, worst + 1)]
                if affected[span].sum() >= least
            ]
            if excesses:
                found.append(self._change(place, kind, affected[:count], max(excesses), newest))
        return found

    def _allowed(self, day: date) -> dict[int, float]:
        if not self.is_whole:
            return _SPANS
        return {1: min(_SHARE_OF_WHOLE * math.sqrt(max((day - self.days[0]).days, 1)), _MOST_OF_WHOLE)}

    def _change(self, place: int | None, kind: str, affected: Floats, excess: float, newest: date) -> Change:
        shares = affected / self.rows[: len(affected)].clip(1)
        touched = np.flatnonzero(shares >= min(shares.max() / 2, min(_SPANS.values())))
        first, last = self.days[touched[0]], self.days[touched[-1]]
        days = "" if self.is_whole else f" of {first}" if first == last else f" from {first} to {last}"
        rows, had = affected[touched].sum(), self.rows[touched].sum()
        of_rows = f"{rows:,.0f} rows{days}"
        # A delivery that ends earlier than the last one may still be on its way.
        has_ended = (newest - first).days < _LATE_DAYS and not any(
            day.rows for day in self.now[touched[0] + 1 : len(affected)]
        )
        if kind == "lost" and has_ended and not self.is_whole:
            text = f"far fewer events than before: {of_rows} are gone, of the {had:,.0f} that there were {self.when}"
            return Change(kind, float(excess), Doubt(self.table, "", text, Sign.THIN), 1)
        if place is None:
            text = {
                "lost": f"{of_rows} are gone, of the {had:,.0f} that there were {self.when}",
                "gained": f"{of_rows} have been added to the {had:,.0f} that there were {self.when}",
                "copies": f"{of_rows} are duplicates of another row, and were not {self.when}",
            }[kind]
            return Change(kind, float(excess), Doubt(self.table, "", text), 1)
        column, worst = self.columns[place], int(touched[affected[touched].argmax()])
        text = f"'{column.name}' is not what it was {self.when}, in about {rows / had:.0%} of the {had:,.0f} rows{days}"
        if kind == "size":
            now, then = (math.exp(each[worst].columns[place].size) for each in (self.now, self.then))
            sizes = f"its typical size in the rows{days} is {now:,.4g}, and was {then:,.4g} {self.when}"
            text = f"the unit or scale of '{column.name}' seems to have changed: {sizes}"
        rank = {"size": 0, "parts": 2}.get(kind, 3 if column.role in ("key", "time") else 4)
        return Change(f"{kind} {column.name}", float(excess), Doubt(self.table, column.name, text), rank)


def _affected(
    old: Day, new: Day, columns: list[Column], is_old: bool
) -> Iterator[tuple[tuple[int | None, str], float]]:
    """Yield how many rows changed in each way. A recent day may still gain rows."""
    growth = new.total - old.total
    if old.step == new.step or abs(growth) > 4 * max(old.step, new.step) * math.sqrt(old.rows + new.rows):
        yield (None, "lost"), -growth
        yield (None, "gained"), growth if is_old else 0
    if old.step == new.step and old.rows and new.rows:
        added = max(new.rows - old.rows, 0)
        yield (None, "copies"), old.step * (new.copies - old.copies - 2 * added * old.copies / old.rows)
        for place, (column, then, now) in enumerate(zip(columns, old.columns, new.columns, strict=True)):
            for kind, share in _shares_changed(column, then, now):
                yield (place, kind), old.total * min(share, 1)


def _shares_changed(column: Column, old: ColumnDay, new: ColumnDay) -> Iterator[tuple[str, float]]:
    """Yield the shares of a column's cells that changed, beyond what the rows that came or went explain."""
    rows, moved = sum(old.parts), abs(sum(new.parts) - sum(old.parts))
    filled = max(old.parts[0] - new.parts[0], 0) if column.is_filled_later else 0
    shifted = sum(abs(new.parts[n] - old.parts[n]) for n in range(PARTS))
    yield "parts", ((shifted - moved) / 2 - filled) / rows
    sized = min(each.parts[1] + each.parts[3] for each in (old, new))
    if column.role == "number" and sized:
        allowed = _LEAST_SIZE_CHANGE + 3 * (old.spread + 0.5) * min((moved + filled) / sized, 1)
        allowed += 3 * old.spread / math.sqrt(sized)
        yield "size", abs(new.size - old.size) > allowed
    distance = sum((now - then) ** 2 for now, then in zip(new.sketch, old.sketch, strict=True))
    explained = min(abs(new.cells - old.cells), moved + filled) * (1 + 7 * math.sqrt(2 / len(old.sketch)))
    yield "cells", (distance - explained) / 2 / max(old.cells, 1)
