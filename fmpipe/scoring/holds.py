"""Which days a run publishes, waits for, or holds."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, timedelta

from fmpipe.job import Job
from fmpipe.job.days import listed
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.terms import command
from fmpipe.scoring.arrival import NotArrived, StillMissing
from fmpipe.scoring.day_checks import Doubt
from fmpipe.scoring.guards import Guards, describe
from fmpipe.scoring.publishing import FailedCheck, Failures, describe_failures


class Held(UserError):
    """A day was not published, because a guard doubts its events. Waiting will not help."""


@dataclass
class Decisions:
    ready: list[date] = field(default_factory=list)
    waiting: dict[date, str] = field(default_factory=dict)
    held: dict[date, list[Doubt]] = field(default_factory=dict)
    doubted: dict[date, list[Doubt]] = field(default_factory=dict)
    """The days that are ready in spite of doubts."""
    failed: Failures = field(default_factory=dict)
    damaged: dict[date, str] = field(default_factory=dict)
    """The days that were published earlier, and can no longer be read."""
    notes: list[str] = field(default_factory=list)
    """Warnings about the choice of days."""

    @property
    def doubts(self) -> list[str]:
        return [f"Published, but these scores may be wrong. {describe(self.doubted)}"] if self.doubted else []

    @property
    def warnings(self) -> list[str]:
        return self.notes + self.doubts

    def raise_unless_complete(self, awaited: date | None = None) -> None:
        """Raise one error for all days that have no good scores. It is retried only if `awaited` may still arrive."""
        causes: list[tuple[type[Exception], str]] = []
        if self.waiting:
            text = f"The data for {listed(list(self.waiting))} has not arrived: {next(iter(self.waiting.values()))}."
            causes.append((NotArrived if awaited in self.waiting else StillMissing, text))
        if self.held:
            causes.append((Held, f"Held, and not published: {describe(self.held)} Mend the data and run this again."))
        if days := sorted([*self.waiting, *self.held]):
            release = f"If the data is right, publish it with {command('score', date=days[0], release=True)}."
            causes.append((Held, release))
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
    trusted: Collection[date],
    release: bool = False,
) -> Decisions:
    """Sort `days` by whether their data has arrived, and by the guards. With `release`, all are ready.

    The `marked` days have their marker file. The `trusted` ones were published from the same events, so they are not
    judged again as history.
    """
    found, spoiled = Decisions(), list[Doubt]()
    for day in days:
        if day in not_arrived and not release:
            found.waiting[day] = not_arrived[day]
            continue
        before = day - timedelta(1)
        doubts = guards.doubts(day, day_before=before not in trusted and before not in days) or spoiled
        # A marker, or a day within an explicit lag after the log's end, is the user's word that no more will come.
        complete = day in marked or (
            job.schedule.allowed_lag and day - timedelta(guards.task.sampler.days_ahead) > guards.log.last_day
        )
        only_thin = all(doubt.thin for doubt in doubts)
        if not doubts or release or job.output.guards == "warn" or (only_thin and complete):
            found.ready.append(day)
            found.doubted |= {day: doubts} if doubts else {}
        elif only_thin:
            found.waiting[day] = "it has " + doubts[0].text
        else:
            found.held[day] = doubts
            spoiled = [doubt for doubt in doubts if doubt.lasting] or spoiled
    return found
