"""One table's profile in today's delivery, beside what is remembered of it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

from fmpipe.events.profile import WHOLE, Day, Profile
from fmpipe.guards.doubts import Doubt
from fmpipe.guards.memory import Remembered
from fmpipe.guards.new_days import History
from fmpipe.guards.old_days import OldDays
from fmpipe.job.days import every_day

_KEPT_DAYS, _KEPT_CHANGES = 400, 60
_FEW_KEYS, _SHARE_OF_KEYS = 5, 0.005
"""So many keys may have a fixed column corrected."""
_AFTER_FORGETTING = 5
"""On the morning after an entity is forgotten, the old days may change this many times as much."""


@dataclass
class Watch:
    today: Profile
    remembered: Remembered
    when: str
    """When the remembered days were seen, for messages."""
    released: set[date]
    quiet: Collection[date]
    """The days that the job says are empty. They are neither judged nor remembered."""
    gaps: Collection[date]
    """The days without rows where the table usually has some. They say nothing of how healthy days differ."""
    last: date
    """The last day that this run will judge."""
    is_fixed: Callable[[str], bool]
    """Whether the user has vouched that a column is never overwritten."""
    _verdicts: dict[date, list[Doubt]] = field(default_factory=dict)

    def restated(self, newest: date) -> list[Doubt]:
        """Return the doubts about the remembered days up to `newest`, with the likeliest cause first."""
        history = [own for _, own in sorted(self.remembered.changes.items())]
        leniency = _AFTER_FORGETTING if self.today.forgotten != self.remembered.forgotten else 1

        def limit(measure: str) -> float:
            """The last morning's change may come again, and so may one that two mornings have had."""
            usual = [0, 0, *(own.get(measure, 0) for own in history)]
            return max(leniency, 2 * usual[-1], 2 * sorted(usual)[-2])

        found = [each for each in self._old_days.changes(newest) if each.excess > limit(each.measure)]
        ranked = sorted(found, key=lambda each: (each.rank, -each.excess))
        is_explained = any(each.rank < 4 for each in ranked)
        by_column = {each.doubt.column: each.doubt for each in reversed(ranked) if each.rank < 4 or not is_explained}
        overwritten = [doubt for doubt in self._overwritten() if doubt.column not in by_column]
        return [each.doubt for each in ranked if by_column.get(each.doubt.column) is each.doubt] + overwritten

    def _overwritten(self) -> Iterator[Doubt]:
        """Compare each fixed column with what its rows first had, since a few changes a day add up."""
        now, first = self.today.marks, self.remembered.marks
        pairs = [(first[row], digits) for row, digits in now.items() if row in first]
        for n, column in enumerate(self.today.columns[1:]):
            changed = sum(one[2 * n : 2 * n + 2] != other[2 * n : 2 * n + 2] for one, other in pairs)
            if self.is_fixed(column.name) and changed > max(_FEW_KEYS, _SHARE_OF_KEYS * len(pairs)):
                text = f"'{column.name}' is listed as fixed, and has changed for {changed:,} of {len(pairs):,} keys"
                yield Doubt(self.today.table, column.name, f"{text}, so the model may have learned from the future")

    def odd_days(self, newest: date) -> dict[date, list[Doubt]]:
        """Judge `newest`, and each earlier day that is not remembered, in order. Return those in doubt."""
        days = self._days_to_judge(newest)
        for day in (day for day in days if day not in self._verdicts):
            own = self._day(day)
            is_vouched_for = day in self.released and self.remembered.days.get(day, own) == own
            self._verdicts[day] = [] if is_vouched_for else self._history.doubts(day, own, self.released)
            if self._verdicts[day]:
                self._history.remove(day)
            elif day not in self.remembered.days:
                self._history.add({day: own})
        return {day: self._verdicts[day] for day in days if self._verdicts[day]}

    def learn(self, scored: date, newest: date, starts_anew: bool) -> None:
        """Remember the healthy and the released days up to `newest`.

        With `starts_anew`, a person has accepted the whole delivery, so no day is kept as it was.
        """
        memory, changes = self.remembered, self.remembered.changes.get(scored, {})
        for each in self._old_days.changes(newest):
            changes[each.measure] = round(max(each.excess, changes.get(each.measure, 0)), 3)
        memory.changes = dict(sorted((memory.changes | {scored: changes}).items())[-_KEPT_CHANGES:])
        if self.today.view == "whole":
            memory.days = {max([scored, *memory.days]): self._day(WHOLE)}
            kept = {} if starts_anew else memory.marks
            memory.marks = {row: kept.get(row, digits) for row, digits in self.today.marks.items()} or kept
        else:
            self._learn_days(newest, starts_anew)
        if starts_anew or memory.forgotten != self.today.forgotten:
            memory.forgotten, memory.first_seen = self.today.forgotten, {}

    def _learn_days(self, newest: date, starts_anew: bool) -> None:
        memory, odd = self.remembered, set() if starts_anew else self.odd_days(newest).keys() - self.released
        again = [day for day in memory.days if day >= self.today.first and (starts_anew or day <= newest)]
        for day in (day for day in [*again, *self._days_to_judge(newest)] if day not in odd):
            if memory.days.get(day, own := self._day(day)) != own and day not in self.released:
                memory.first_seen.setdefault(day, memory.days[day])
            memory.days[day] = own
        kept = max(memory.days, default=newest) - timedelta(_KEPT_DAYS)
        memory.days = {day: own for day, own in sorted(memory.days.items()) if day >= kept}
        memory.first_seen = {day: own for day, own in memory.first_seen.items() if day >= kept}
        memory.first = max(memory.first, kept)

    def _day(self, day: date) -> Day:
        return self.today.days.get(day, Day())

    def _days_to_judge(self, newest: date) -> list[date]:
        if self.today.view == "whole" or newest < self.today.first:
            return []
        days = every_day(min(max(self.today.first, self.remembered.first), newest), newest)
        return [day for day in days if (day == newest or day not in self.remembered.days) and day not in self.quiet]

    @cached_property
    def _history(self) -> History:
        days = self.remembered.days | self.remembered.first_seen
        healthy = {day: own for day, own in days.items() if day not in self.gaps and day not in self.quiet}
        return History(self.today, healthy, self.last)

    @cached_property
    def _old_days(self) -> OldDays:
        then = self.remembered.days
        if self.today.view == "whole":
            return OldDays(self.today, then, dict.fromkeys(then, self._day(WHOLE)), self.when)
        compared = {day for day in then if day >= self.today.first and day not in self.quiet} - self.released
        return OldDays(self.today, {day: then[day] for day in compared}, self.today.days, self.when)
