"""Which days an unattended run publishes, waits for, or holds."""

from dataclasses import dataclass, field
from datetime import date, timedelta

from fmpipe.job import Job
from fmpipe.job.days import listed
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.arrival import NotArrived, why_not_arrived
from fmpipe.scoring.guards import Doubt, Guards, describe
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

    def raise_unless_complete(self) -> None:
        """Raise one error for all days that were not published. It is retried only if some may still arrive."""
        days = sorted([*self.waiting, *self.held])
        release = days and f"If the data is right, release it with `fmpipe score JOB --date {days[0]}`."
        held = f"Held, and not published: {describe(self.held)} " * bool(self.held)
        if self.waiting:
            why = next(iter(self.waiting.values()))
            raise NotArrived(f"The data for {listed(list(self.waiting))} has not arrived: {why}. {held}{release}")
        if self.held:
            raise Held(f"{held}Mend the data and run `fmpipe daily` again. {release}")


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
