"""Which days a run publishes, waits for, or holds."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from fmpipe.guards.doubts import SCORES, Doubt, Sign, describe
from fmpipe.guards.guards import Guards
from fmpipe.guards.memory import Memory
from fmpipe.job import Job
from fmpipe.job.days import listed, stretches
from fmpipe.results import HeldDay
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.terms import command
from fmpipe.scoring.arrival import NotArrived, StillMissing
from fmpipe.scoring.publishing import FailedCheck, Failures, describe_failures
from fmpipe.scoring.score_table import day_file, read_metadata, read_rows, read_schema, scored_days, version_of
from fmpipe.storage.locations import Location

_MOST_RECORDED = 5


class Held(UserError):
    """A day was not published, because a guard doubts it. Waiting will not help."""


@dataclass
class Decisions:
    ready: list[date] = field(default_factory=list)
    waiting: dict[date, str] = field(default_factory=dict)
    held: dict[date, list[Doubt]] = field(default_factory=dict)
    doubted: dict[date, list[Doubt]] = field(default_factory=dict)
    """The days that are ready in spite of doubts."""
    thin: dict[date, list[Doubt]] = field(default_factory=dict)
    """Those of the waiting days that have some rows."""
    failed: Failures = field(default_factory=dict)
    damaged: dict[date, str] = field(default_factory=dict)
    """The days that were published earlier, and can no longer be read."""
    notes: list[str] = field(default_factory=list)
    """Warnings about the choice of days."""
    guards: Guards | None = None
    """None if the days are not judged."""
    release: bool = False
    only_warns: bool = False

    @property
    def published(self) -> list[date]:
        return [day for day in self.ready if day not in self.failed and day not in self.held]

    @property
    def doubts(self) -> list[str]:
        doubted = {day: self.doubted[day] for day in self.published if day in self.doubted}
        return [f"Published, but these scores may be wrong. {describe(doubted)}"] if doubted else []

    @property
    def warnings(self) -> list[str]:
        return self.notes + self.doubts

    def accepts(self, table: Location, version: int, day: date, draft: Path) -> bool:
        """Judge a ready day's scores beside the last ones in `table`. Return whether they may be published."""
        with suppress(Damaged):  # an earlier day that cannot be read, which `daily` reports by itself
            if doubts := self._score_doubts(table, version, day, draft):
                found = self.doubted if self.release or self.only_warns or day in self.doubted else self.held
                found[day] = [*found.get(day, []), *doubts]
        return day not in self.held

    def _score_doubts(self, table: Location, version: int, day: date, draft: Path) -> list[Doubt]:
        if not (self.guards and self.guards.compares_scores):
            return []
        keys = self.guards.task.unique_columns
        columns = [*keys, self.guards.task.score_columns[0]]
        before = max((each for each in scored_days(table) if each < day), default=None)
        if not (before and set(columns) <= set(read_schema(file := day_file(table, before)).names)):
            return []
        same_model = version_of(read_metadata(file)) == version
        rows, earlier = (read_rows(each, columns).rename_columns([*keys, "score"]) for each in (draft, file))
        return self.guards.score_doubts(day, rows, before, earlier, same_model)

    def remember(self, stored: Memory) -> None:
        """Teach the guards the days that were healthy or released, and record those that were held."""
        assert self.guards is not None
        for day in self.published:
            if self.release or day not in self.doubted:
                self.guards.learn(day, self.doubted.get(day, []))
        learned = self.guards.memory
        stored.tables, stored.scores, stored.short_histories = learned.tables, learned.scores, learned.short_histories
        stored.released |= learned.released
        stored.respelled |= learned.respelled
        stored.held = self._held_days(stored.held)

    def _held_days(self, before: list[HeldDay]) -> list[HeldDay]:
        """A day that only waited for its data leaves no record."""
        unpublished = {day: [Doubt("events", "", text)] for day, text in self.waiting.items()} | self.thin
        failed = {day: [Doubt(SCORES, "", text)] for day, text in self.failed.items() if day}
        doubted = {day: self.doubted[day] for day in self.published if day in self.doubted}
        outcomes = {
            "waiting": unpublished,
            "held": self.held | failed,
            "released" if self.release else "published": doubted,
        }
        new = [
            HeldDay.model_validate(
                {"day": day, "table": each.table, "column": each.column, "reason": each.text, "outcome": outcome}
            )
            for outcome, days in outcomes.items()
            for day, doubts in days.items()
            for each in doubts[:_MOST_RECORDED]
        ]
        kept = [each for each in before if each.day not in {own.day for own in new}]
        mended = [each for each in kept if each.day in self.published and each.is_open]
        new += [each.model_copy(update={"outcome": "mended"}) for each in mended if each.outcome == "held"]
        return sorted([*(each for each in kept if each not in mended), *new], key=lambda each: each.day)

    def raise_unless_complete(self, awaited: date | None = None) -> None:
        """Raise one error for all days that have no good scores. It is retried only if `awaited` may still arrive."""
        causes: list[tuple[type[Exception], str]] = []
        if self.waiting:
            text = f"The data for {listed(list(self.waiting))} has not arrived: {next(iter(self.waiting.values()))}."
            causes.append((NotArrived if awaited in self.waiting else StillMissing, text))
        if self.held:
            causes.append((Held, f"Held, and not published: {describe(self.held)} Mend the data and run this again."))
        if days := sorted([*self.waiting, *self.held]):
            ranges = ({"date": first} | ({"until": last} if first < last else {}) for first, last in stretches(days))
            releases = " and ".join(command("score", **each, release=True) for each in ranges)
            causes.append((Held, f"If the data is complete and right, publish it with {releases}."))
        if self.failed:
            causes.append((FailedCheck, describe_failures(self.failed)))
        causes += [(Damaged, text) for text in list(self.damaged.values())[:3]]
        if causes:
            raise causes[0][0](" ".join(text for _, text in causes))


def decide(
    job: Job,
    guards: Guards,
    days: list[date],
    *,
    not_arrived: dict[date, str],
    marked: Collection[date],
    scored: Collection[date],
    release: bool = False,
) -> Decisions:
    """Sort `days` by whether their data has arrived, and by the guards. With `release`, all are ready.

    The `marked` days have their marker file, and the `scored` ones were published by an earlier run.
    """
    found = Decisions(guards=guards, release=release, only_warns=job.output.guards == "warn")
    reported = {*days, *scored, *(each.day for each in guards.memory.held)}
    for day in days:
        if day in not_arrived and not release:
            found.waiting[day] = not_arrived[day]
            continue
        doubts = guards.doubts(day, reported)
        # A marker, or a day within an explicit lag after the log's end, is the user's word that no more will come.
        complete = day in marked or (
            job.schedule.allowed_lag and day - timedelta(guards.task.sampler.days_ahead) > guards.log.last_day
        )
        only_thin = all(doubt.sign is Sign.THIN for doubt in doubts)
        if not doubts or release or found.only_warns or (only_thin and complete):
            found.ready.append(day)
            found.doubted |= {day: doubts} if doubts else {}
        elif only_thin:
            found.waiting[day], found.thin[day] = f"it has {doubts[0]}", doubts
        else:
            found.held[day] = doubts
    return found
