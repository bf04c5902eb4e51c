"""What the schedule runs: score every missing day, then monitor and clean."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from fmpipe.events.store import EventStore
from fmpipe.job import Job, Retention
from fmpipe.job.days import due_day, listed
from fmpipe.pipeline.clean import clean
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.morning import Morning, Policy, update_published_table
from fmpipe.pipeline.notifications import alert, with_retries
from fmpipe.pipeline.record import record
from fmpipe.pipeline.shared_read import expected_schemas
from fmpipe.pipeline.shared_scores import claimed_table
from fmpipe.queries.day_fingerprints import day_fingerprints
from fmpipe.registry.store import Registry
from fmpipe.reports.views import logged
from fmpipe.results import CleanResult, DailyResult, MonitorResult, ScoreResult
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.runtime.terms import command
from fmpipe.scoring.arrival import (
    NotArrived,
    absent_markers,
    changed_since_scored,
    is_being_written,
    marked_days,
    missing_days,
    too_old_for,
    within_log,
)
from fmpipe.scoring.days import refuse_future
from fmpipe.scoring.holds import Decisions, Held, decide
from fmpipe.scoring.publishing import FailedCheck, scores_have_changed
from fmpipe.scoring.score_table import count_rows, damaged_days, day_file, day_versions, scored_days, table_of
from fmpipe.scoring.scorer import Scorer
from fmpipe.session import Session
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace


def daily(
    job: Job,
    workspace: Workspace,
    day: date | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
    full_read: bool = False,
    take_over: bool = False,
    shared: EventStore | None = None,
) -> DailyResult:
    """Score every missing day up to `day`, by default that of the run's scheduled time. Then monitor and clean."""
    last = day or due_day(job, runner.scheduled_time)
    with _recording(job, workspace, runner), EventStore.of_morning(job, workspace, full_read) as own:
        store = own.reading_with(shared) if shared else own
        after_scoring = partial(_after_scoring, job, workspace, store, as_of, runner, take_over)
        try:
            scoring = partial(_score_missing_days, job, workspace, store, last, as_of, runner, take_over)
            scored = with_retries(job, runner, "daily scoring", scoring)
        except (NotArrived, Held, FailedCheck, Damaged):  # the other days are still published and watched
            with suppress(UserError, OSError):  # which has been notified
                after_scoring()
            raise
        published, monitored, cleaned = after_scoring()
        if scored.dates:
            store.discard_unused()
    warnings = scored.warnings + (monitored.warnings if monitored else [])
    changes = {"published": published, "monitor": monitored, "clean": cleaned, "warnings": warnings}
    return scored.model_copy(update=changes)


@contextmanager
def _recording(job: Job, workspace: Workspace, runner: Runner) -> Iterator[None]:
    """Record today's tables first. A failure is raised after the block, since the day's scores read earlier records."""
    try:
        if any(table.record for table in job.all_related.values()):
            with_retries(job, runner, "recording", lambda: logged(runner, record(job, workspace, runner)))
    except (UserError, OSError) as error:
        failure: Exception | None = error
    else:
        failure = None
    yield
    if failure:
        raise failure


def _score_missing_days(
    job: Job, workspace: Workspace, store: EventStore, last: date, as_of: date | None, runner: Runner, take_over: bool
) -> DailyResult:
    """Write each missing day that has arrived and passes the guards. Then fail if any other is left."""
    registry, policy = Registry(workspace, job.name), _Missing(last)
    with Session.of_job(job, workspace, runner, store) as session:
        with workspace.lock(f"daily-{job.name}"):
            version, table = registry.resolve(None), claimed_table(job, workspace, take_over)
            morning = Morning(session, job, registry, version, table, as_of)
            store.begin_attempt(expected_schemas(job, registry, morning.bundle.manifest.spec))
            scored, decisions = morning.score(policy)
            if policy.compared:
                policy.compared.add(day_versions(table, [*set(policy.recent) - set(policy.late), *scored.dates]))
        warnings = scored.warnings + decisions.notes + morning.score_in_shadow(scored)
    for subject, lines in {"doubtful data": decisions.doubts, "late data": _late_warnings(policy.late, scored)}.items():
        if lines:
            alert(job, workspace, runner, subject, lines)
            warnings += lines
    runner.warn(warnings)
    decisions.raise_unless_complete(awaited=last)
    return DailyResult(**scored.model_dump(exclude={"warnings"}), warnings=warnings, late=policy.late, monitor=None)


class _Missing(Policy):
    """The days up to `last` that have no scores, and the recent ones whose data has changed, where that is allowed."""

    def __init__(self, last: date) -> None:
        self.last = last

    def plan(self, morning: Morning) -> tuple[date | None, date | None]:
        session, table, schedule, last = morning.session, morning.table, morning.job.schedule, self.last
        refuse_future(last, morning.today, morning.task)
        self.missing = missing_days(morning.job, table, last)
        self.absent = absent_markers(self.missing, morning.task, schedule)
        self.damaged = session.runner.step("verify-scores", damaged_days, table, scored_days(table))
        self.whole = [day for day in scored_days(table) if day not in self.damaged]
        with self.while_reading():
            notes = session.notes(morning.task, "compared", morning.as_of)
        self.compared = None if morning.task.other_tables else notes  # the notes follow the main log alone
        recent = [day for day in self.whole if last - timedelta(schedule.late_days) < day <= last]
        unchanged = self.compared.valid(day_versions(table, recent)) if self.compared else {}
        self.recent = [day for day in recent if day not in unchanged]
        # A day without rows has told its readers nothing, so it is no record to keep.
        self.replaceable = {day for day in self.recent if schedule.redo_late or not count_rows(day_file(table, day))}
        return min([last, *self.missing, *self.replaceable]), min(self.recent, default=None)

    @contextmanager
    def while_reading(self) -> Iterator[None]:
        """Take a faulty file for data that has not arrived, if its marker is absent or it is being written."""
        try:
            yield
        except UserError as error:
            if not ((absent := self.absent.get(self.last)) or is_being_written(error)):
                raise
            marker = f"There is no marker file {absent} yet. " if absent else ""
            raise NotArrived(f"The data has not arrived, or a file is still being written. {marker}{error}") from None

    def decide(self, morning: Morning, scorer: Scorer) -> Decisions:
        schedule, last, step = morning.job.schedule, self.last, morning.session.runner.step
        newest = last if last in self.whole and not any(last < day <= morning.today for day in self.whole) else None
        self.late: list[date] = step("find-late-data", _days_with_late_data, scorer, morning.table, self.recent, newest)
        days, too_old = within_log(self.missing, last, scorer.log) if scorer.task.has_days else ([], [])
        days = sorted({*days, *(day for day in self.late if day in self.replaceable or day == newest)})
        if schedule.marker:  # a job with markers waits for those alone
            not_arrived = {day: f"there is no marker file {marker}" for day, marker in self.absent.items()}
        else:
            not_arrived = too_old_for(days, scorer.task, scorer.log, schedule)
        marked, guards = marked_days(days, self.absent, schedule), morning.guards(scorer, days)
        found = decide(morning.job, guards, days, not_arrived=not_arrived, marked=marked, scored=self.whole)
        return replace(found, damaged=self.damaged, notes=too_old)


def _late_warnings(late: list[date], scored: ScoreResult) -> list[str]:
    redone, kept = [day for day in late if day in scored.dates], [day for day in late if day not in scored.dates]
    lines = [f"Data for {listed(redone)} came after scoring. It was scored again."] if redone else []
    if kept:
        redo = f"To score it again, run {command('score', date=kept[0], until=kept[-1])}."
        lines.append(f"Data for {listed(kept)} came after scoring. {redo}")
    return lines


def _after_scoring(
    job: Job, workspace: Workspace, store: EventStore, as_of: date | None, runner: Runner, take_over: bool
) -> tuple[str | None, MonitorResult | None, CleanResult | None]:
    """Update the published table, monitor and clean. The days are monitored even if they could not be published."""
    published = monitored = cleaned = None
    try:
        if job.output.publish:
            update = partial(update_published_table, job, workspace, runner, take_over)
            published = with_retries(job, runner, "publishing", update)
    finally:
        if scored_days(table_of(job, workspace)):
            monitored = with_retries(job, runner, "monitoring", partial(monitor, job, workspace, as_of, runner, store))
    if job.retention != Retention():
        cleaned = with_retries(job, runner, "cleaning", partial(clean, job, workspace, runner=runner))
    return published, monitored, cleaned


def _days_with_late_data(scorer: Scorer, table: Location, days: list[date], newest: date | None) -> list[date]:
    """Return the days whose fingerprint has changed, and the `newest` also if anything else changes its scores."""
    late = set(changed_since_scored(table, day_fingerprints(scorer.warehouse, scorer.task, days)))
    if newest and newest not in late and newest >= scorer.log.first_day and scores_have_changed(scorer, table, newest):
        late.add(newest)
    return sorted(late)
