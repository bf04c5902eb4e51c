"""Scoring the days that a person asks for."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

from fmpipe.events.store import EventStore
from fmpipe.job import Job
from fmpipe.pipeline.morning import Morning, Policy, update_published_table
from fmpipe.pipeline.questions import how_to_change_it, other_question
from fmpipe.pipeline.shared_scores import claimed_table
from fmpipe.registry.store import Registry
from fmpipe.results import ScoreResult
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.runtime.terms import option
from fmpipe.scoring.arrival import absent_markers, marked_days, too_old_for
from fmpipe.scoring.days import check_dated, days_to_score, newest_day, refuse_future
from fmpipe.scoring.holds import Decisions, Held, decide
from fmpipe.scoring.score_table import scored_days
from fmpipe.scoring.scorer import Scorer
from fmpipe.session import Session
from fmpipe.storage.workspace import Workspace


def score(
    job: Job,
    workspace: Workspace,
    first: date | None = None,
    last: date | None = None,
    version: int | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
    release: bool = False,
    take_over: bool = False,
    store: EventStore | None = None,
) -> ScoreResult:
    """Score the days from `first` to `last` with `version`; by default the newest day, with the champion."""
    registry = Registry(workspace, job.name)
    chosen, table = registry.resolve(version), claimed_table(job, workspace, take_over)
    with Session.of_job(job, workspace, runner, store) as session:
        morning = Morning(session, job, registry, chosen, table, as_of)
        if not (version or release) and (changed := other_question(job, morning.task.spec, chosen, True)):
            anyway = f"To publish its answers anyway, use {option('release')}."
            raise Held(f"Nothing was scored. {changed} {how_to_change_it()} {anyway}")
        check_dated(morning.task, first)
        first = first or (as_of if morning.task.sampler.days_ahead else None)
        scored, decisions = morning.score(_Requested(first, last, release))
        warnings = scored.warnings + decisions.warnings + ([] if version else morning.score_in_shadow(scored))
    runner.warn(warnings)
    published = update_published_table(job, workspace, runner, take_over)  # the good days, whatever the others did
    decisions.raise_unless_complete()
    return scored.model_copy(update={"warnings": warnings, "published": published})


@dataclass(frozen=True)
class _Requested(Policy):
    """The days from `first` to `last`, by default the newest. A table without times has no days to judge."""

    first: date | None
    last: date | None
    release: bool

    def plan(self, morning: Morning) -> tuple[date | None, date | None]:
        refuse_future(self.last or self.first, morning.today, morning.task, self.release)
        return self.first, None

    def decide(self, morning: Morning, scorer: Scorer) -> Decisions:
        if not scorer.task.has_days:
            return Decisions()
        scored, schedule = scored_days(morning.table), morning.job.schedule

        def judge(first: date, last: date) -> Decisions:
            days = days_to_score(first, last, scorer.task, scorer.log)
            marked = marked_days(days, absent_markers(days, scorer.task, schedule), schedule)
            late = too_old_for([day for day in days if day not in marked], scorer.task, scorer.log, schedule)
            return decide(
                morning.job,
                morning.guards(scorer, days),
                days,
                not_arrived=late,
                marked=marked,
                scored=scored,
                release=self.release,
            )

        day = self.first or newest_day(scorer.task, scorer.log, morning.today)
        found, before = judge(day, self.last or day), day - timedelta(1)
        # An export that is cut within its last day leaves the day before as the newest whole one.
        is_new = not self.first and before >= scorer.log.first_day and before > max(scored, default=date.min)
        if found.waiting and is_new and (earlier := judge(before, before)).ready:
            note = f"{before} was scored, since the data for {day} has not arrived: {found.waiting[day]}."
            return replace(earlier, notes=[note])
        return found
