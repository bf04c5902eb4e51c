"""The guards of one run: every table that the scores depend on is watched alike, and so are the scores."""

from collections.abc import Collection, Iterator
from datetime import date, timedelta
from statistics import median

import pyarrow as pa

from fmpipe.events.log import EventLog
from fmpipe.events.profile import Profile
from fmpipe.guards import extent, scores
from fmpipe.guards.doubts import Doubt, Sign
from fmpipe.guards.memory import Memory, Remembered
from fmpipe.guards.watch import Watch
from fmpipe.inference.bundle import Manifest
from fmpipe.job.days import every_day
from fmpipe.queries.task import Task

_ONE_DAY = timedelta(1)
_STRETCH, _SPOILED_BY_STRETCH, _SPOILED_BY_LASTING = 3, 7, 28
"""So many odd days in a row also hold the days after them, for this long. So does a lasting doubt, for longer."""
_DAYS_OF_BURSTS, _FEW_KEYS = 100, 5

_OddDays = list[tuple[Watch, date, dict[date, list[Doubt]]]]
"""For each watch: the newest day that is needed, and the days in doubt up to it."""


class Guards:
    """Judges the scored `days`. What it learns goes into `memory`, which the caller stores."""

    def __init__(
        self, manifest: Manifest, task: Task, log: EventLog, trained: list[Profile], memory: Memory, days: list[date]
    ) -> None:
        self.manifest, self.task, self.log, self.memory = manifest, task, log, memory
        self._schemas = {schema.name: schema for schema in (task.schema, *task.other_tables)}
        self._trained = {profile.name: profile for profile in trained}
        self._watches = [self._watch(profile, min(days), max(days)) for profile in log.profiles] if days else []
        self._score_changes: dict[date, dict[str, float]] = {}

    def doubts(self, day: date, reported: Collection[date] = ()) -> list[Doubt]:
        """Return the doubts about the tables that `day` is scored from. The `reported` days have their own verdict."""
        found = extent.lost_history(self.manifest, self.task, self.log, day, self.memory.short_histories)
        odd: _OddDays = []
        for watch in self._watches:
            newest = self._newest(watch.today, day)
            if doubts := watch.restated(newest) or self._stale(watch, day, newest):
                found += doubts
            else:
                odd.append((watch, newest, watch.odd_days(newest)))
        return list(dict.fromkeys([*found, *self._holding(day, odd, reported), *self._respelled()]))

    def _respelled(self) -> Iterator[Doubt]:
        """Doubt more than a few keys with a second spelling, beyond twice as many as a person has released."""
        for each in self.log.respelled:
            if each.keys > _FEW_KEYS + 2 * self.memory.respelled.get(f"{each.table}/{each.column}", 0):
                text = f"{each.keys:,} keys of '{each.column}' are written in two ways"
                yield Doubt(each.table, each.column, text, Sign.RESPELLED)

    def _holding(self, day: date, odd: _OddDays, reported: Collection[date]) -> Iterator[Doubt]:
        """Yield the doubts of the odd days that hold `day`: each table's newest, and those that spoil later days.

        What the main log's own day explains in other tables is not held against the next day.
        """
        main = next((days for watch, _, days in odd if watch is self._watches[0]), {})
        busy = {each for each, doubts in main.items() if {Sign.BUSY, Sign.COPIED} & _signs(doubts) == {Sign.BUSY}}
        told = {each for each in main if each < day and each in reported} if self.task.sampler.is_event else set()
        for _, newest, days in odd:
            own = {newest, day - _ONE_DAY} if self.task.sampler.has_history else {newest}
            holding = (own - told) | _spoiling({each: days[each] for each in days if each not in busy}, newest)
            yield from (doubt for each in sorted(holding & days.keys(), reverse=True) for doubt in days[each])

    @property
    def compares_scores(self) -> bool:
        """Whether each day scores the same entities again."""
        return self.task.sampler.key_columns == self.task.spec.events.entity

    def score_doubts(self, day: date, rows: pa.Table, before: date, earlier: pa.Table, same_model: bool) -> list[Doubt]:
        """Return the doubts about a day's `rows` of scores, beside the `earlier` ones of the day `before`."""
        entity, items = self.task.sampler.key_columns, self.task.item_columns
        changes = scores.changes_of(earlier, rows, entity, items, same_model)
        if before == day - _ONE_DAY:
            self._score_changes[day] = changes
        counts = [count for each, count in self.log.rows_by_day.items() if 0 < (day - each).days <= _DAYS_OF_BURSTS]
        burst = max(counts) / median(counts) if counts else 1
        return scores.doubts_about(changes, day, before, self.memory.scores, burst, max(len(rows), 1))

    def learn(self, day: date, released: list[Doubt]) -> None:
        """Remember a published day as healthy. What its `released` doubts found is normal from now on."""
        self.memory.released.update(doubt.day for doubt in released if doubt.day)
        for table in (doubt.table for doubt in released if doubt.sign is Sign.SHORT):
            self.memory.short_histories[table] = (day - extent.first_day(self.log, table)).days
        if Sign.RESPELLED in _signs(released):
            for each in sorted(self.log.respelled, key=lambda each: each.keys):
                self.memory.respelled[f"{each.table}/{each.column}"] = each.keys
        for watch in self._watches:
            newest, own = self._newest(watch.today, day), [each for each in released if each.table == watch.today.table]
            if (starts_anew := any(doubt.day is None for doubt in own)) and watch.today.view != "whole":
                self.memory.released.add(newest)
            watch.learn(day, newest, starts_anew)
            self.memory.tables[watch.today.name] = watch.remembered
        if day in self._score_changes:
            self.memory.scores[day] = {name: round(share, 4) for name, share in self._score_changes[day].items()}
        self.memory.scores = dict(sorted(self.memory.scores.items())[-_DAYS_OF_BURSTS:])

    def _watch(self, today: Profile, first: date, last: date) -> Watch:
        """Compare with the memory, or else with what training saw, or else with the table's own earlier days."""
        schema, trained = self._schemas.get(today.table), self._trained.get(today.name)
        sql, when = schema.sql if schema else None, "on the last healthy morning"
        remembered = self.memory.tables.get(today.name)
        if not (remembered and (remembered.form, remembered.sql) == (today.form, sql)):
            seed = today.before(min(self._newest(today, first), first - _ONE_DAY))
            if trained and trained.form == today.form:
                seed, when = extent.labelled(trained), "in training"
            remembered = Remembered.model_validate({**dict(seed), "sql": sql})
        quiet = _days_of([*schema.events.outages, *schema.events.closures] if schema else [])
        gaps = self.log.related.get(today.table, self.log).coverage.gaps if schema and schema.is_log else []
        empty, is_fixed = _days_of([gap[:2] for gap in gaps]), (schema or self.task.schema).events.is_fixed
        return Watch(today, remembered, when, self.memory.released, quiet, empty, last, is_fixed)

    def _newest(self, profile: Profile, day: date) -> date:
        return extent.newest_needed(profile, day, self.task, self.log, self._trained.get(profile.name))

    def _stale(self, watch: Watch, day: date, newest: date) -> list[Doubt]:
        """Judge the end of a table beside the main log, whose own end is a question of arrival."""
        profile = watch.today
        if (log := self.log.related.get(profile.table)) and not log.events:
            return [Doubt(profile.table, "", "no rows", Sign.THIN, newest)]
        if not log or profile.view in ("outcomes", "whole"):
            return []
        return extent.stale(profile, day, newest, self.task, watch.quiet, self.memory.released)


def _days_of(stretches: Collection[tuple[date, date]]) -> set[date]:
    return {day for first, last in stretches for day in every_day(first, last)}


def _signs(doubts: list[Doubt]) -> set[Sign]:
    return {doubt.sign for doubt in doubts}


def _spoiling(odd: dict[date, list[Doubt]], newest: date) -> set[date]:
    """Return the odd days that also hold later ones: their rows are still part of every history."""
    lasting = {day for day in odd if Sign.LASTING in _signs(odd[day]) and (newest - day).days < _SPOILED_BY_LASTING}
    stretches = (
        {day - timedelta(n) for n in range(_STRETCH)} for day in odd if (newest - day).days < _SPOILED_BY_STRETCH
    )
    return lasting.union(*(days for days in stretches if days <= odd.keys()))
