"""Which days an unattended run publishes, waits for, or holds."""

from dataclasses import dataclass, field
from datetime import date, timedelta

from fmpipe.job import Job
from fmpipe.job.days import listed
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.scoring.arrival import NotArrived, StillMissing, why_not_arrived
from fmpipe.scoring.day_checks import Doubt
from fmpipe.scoring.guards import Guards, describe
from fmpipe.scoring.publishing import FailedCheck, Failures, describe_failures
from fmpipe.storage.locations import Location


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

    def raise_unless_complete(self, last: date) -> None:
        """Raise one error for all days that have no good scores. It is retried only if `last` may still arrive."""
        causes: list[tuple[type[Exception], str]] = []
        if self.waiting:
            text = f"The data for {listed(list(self.waiting))} has not arrived: {next(iter(self.waiting.values()))}."
            causes.append((NotArrived if last in self.waiting else StillMissing, text))
        if self.held:
            text = f"Held, and not published: {describe(self.held)} Mend the data and run `fmpipe daily` again."
            causes.append((Held, text))
        if days := sorted([*self.waiting, *self.held]):
            causes.append((Held, f"If the data is right, release it with `fmpipe score JOB --date {days[0]}`."))
        if self.failed:
            causes.append((FailedCheck, describe_failures(self.failed)))
        causes += [(Damaged, text) for text in list(self.damaged.values())[:3]]
        if causes:
            raise causes[0][0](" ".join(text for _, text in causes))


def decide(job: Job, guards: Guards, days: list[date], absent: dict[date, Location], trusted: set[date]) -> Decisions:
    """Sort `days` by their markers, the newest event and the guards.

    The `trusted` days were published from the same events, so they are not judged again as history.
    """
    schedule, found, spoiled = job.schedule, Decisions(), list[Doubt]()
    for day in days:
        no_marker = day in absent and f"there is no marker file {absent[day]}"
        if why := no_marker if schedule.marker else why_not_arrived(day, guards, schedule):
            found.waiting[day] = why
            continue
        before = day - timedelta(1)
        doubts = guards.doubts(day, day_before=before not in trusted and before not in days) or spoiled
        # A marker, or a day within an explicit lag after the log's end, is the user's word that no more will come.
        complete = schedule.marker or (
            schedule.allowed_lag and day - timedelta(guards.kind.days_ahead) > guards.log.last_day
        )
        only_thin = all(doubt.thin for doubt in doubts)
        if not doubts or job.output.guards == "warn" or (only_thin and complete):
            found.ready.append(day)
            found.doubted |= {day: doubts} if doubts else {}
        elif only_thin:
            found.waiting[day] = "it has " + doubts[0].text
        else:
            found.held[day] = doubts
            spoiled = [doubt for doubt in doubts if doubt.lasting] or spoiled
    return found
