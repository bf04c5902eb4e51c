"""What the schedule runs: score every missing day, then monitor and clean."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial

from fmpipe.job import Job, Retention
from fmpipe.job.days import listed
from fmpipe.job.schedule_times import day_of
from fmpipe.pipeline.clean import clean
from fmpipe.pipeline.holds import Held, decide
from fmpipe.pipeline.incremental import discard_unused, incremental_snapshot, notes_on_days, specs_of_a_morning
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.notifications import alert
from fmpipe.pipeline.retries import with_retries
from fmpipe.pipeline.score import (
    fetch_bundle,
    naming_the_model,
    open_scorer,
    publish,
    score_in_shadow,
    update_published_table,
)
from fmpipe.registry.store import Registry
from fmpipe.results import CleanResult, DailyResult, MonitorResult
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.arrival import (
    NotArrived,
    absent_markers,
    changed_since_scored,
    is_being_written,
    missing_days,
    within_log,
)
from fmpipe.scoring.guards import describe
from fmpipe.scoring.publishing import FailedCheck
from fmpipe.scoring.score_table import damaged_days, day_versions, scored_days, table_of
from fmpipe.scoring.scorer import Scorer
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.queries.day_fingerprints import day_fingerprints
from fmpipe.warehouse.queries.kinds import kind_of
from fmpipe.warehouse.sources.snapshot import Snapshot


def daily(
    job: Job,
    workspace: Workspace,
    day: date | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
    full_read: bool = False,
) -> DailyResult:
    """Score every missing day up to `day`, by default that of the run's scheduled time. Then monitor and clean."""
    last = day or day_of(job, runner.scheduled_time)
    with incremental_snapshot(job, workspace, full_read) as snapshot:
        try:
            scoring = partial(_score_missing_days, job, workspace, snapshot, last, as_of, runner)
            scored = with_retries(job, runner, "daily scoring", scoring)
        except (NotArrived, Held, FailedCheck, Damaged):  # the other days are still published and watched
            with suppress(UserError, OSError):  # which has been notified
                _after_scoring(job, workspace, as_of, runner)
            raise
        monitored, cleaned = _after_scoring(job, workspace, as_of, runner)
        if scored.dates:
            discard_unused(snapshot)
    warnings = scored.warnings + (monitored.warnings if monitored else [])
    return scored.model_copy(update={"monitor": monitored, "clean": cleaned, "warnings": warnings})


def _score_missing_days(
    job: Job, workspace: Workspace, snapshot: Snapshot, last: date, as_of: date | None, runner: Runner
) -> DailyResult:
    """Write each missing day that has arrived and passes the guards. Then fail if any other is left."""
    registry, table, schedule = Registry(workspace, job.name), table_of(job, workspace), job.schedule
    with workspace.lock(f"daily-{job.name}"), workspace.scratch() as scratch, ExitStack() as stack:
        version, missing = registry.resolve(None), missing_days(job, table, last)
        bundle = fetch_bundle(job, registry, version, scratch, runner)
        snapshot.renew(specs_of_a_morning(job, registry, bundle.manifest.spec))
        kind = kind_of(bundle.manifest.spec.reading(job).for_scoring())
        absent = absent_markers(missing, kind, schedule)
        _refuse_future(job, last, runner, waits=last in absent)
        damaged = runner.step("verify-scores", damaged_days, table, scored_days(table))
        whole = [day for day in scored_days(table) if day not in damaged]
        recent = [day for day in whole if last - timedelta(schedule.late_days) < day <= last]
        with _unless_still_arriving(absent.get(last)):
            with naming_the_model(version, is_champion=True):
                compared = notes_on_days(job, workspace, kind, "compared", as_of, runner)
                compared = None if kind.other_tables else compared  # the notes follow the main log alone
            recent = sorted(set(recent) - set(compared.valid(day_versions(table, recent)) if compared else ()))
            first, since = min([last, *missing, *(recent if schedule.redo_late else ())]), min(recent, default=None)
            scorer = stack.enter_context(open_scorer(job, workspace, bundle, version, first, as_of, runner, since))
        late = runner.step("find-late-data", _days_with_late_data, scorer, table, recent)
        days, too_old = within_log(missing, last, scorer.log) if kind.has_days else ([], [])
        days = sorted({*days, *(late if schedule.redo_late else [])})
        decisions = decide(job, scorer.guards, days, absent, trusted=set(whole) - set(late))
        _refuse_future(job, last, runner, waits=last in decisions.waiting)
        scored, failed = publish(job, scorer, decisions.ready, table)
        if compared:
            compared.add(day_versions(table, [*set(recent) - set(late), *scored.dates]))
    warnings = scored.warnings + too_old + score_in_shadow(job, registry, scored, as_of, runner)
    if decisions.doubted:
        warnings.append(f"Published, but these scores may be wrong. {describe(decisions.doubted)}")
        alert(job, workspace, runner, "doubtful data", warnings[-1:])
    if late:
        redo = f"To score it again, run `fmpipe score JOB --date {late[0]} --until {late[-1]}`."
        redo = "It was scored again." if set(late) <= set(scored.dates) else redo
        warnings.append(f"Data for {listed(late)} came after scoring. {redo}")
        alert(job, workspace, runner, "late data", warnings[-1:])
    runner.warn(warnings)
    replace(decisions, failed=failed, damaged=damaged).raise_unless_complete(last)
    return DailyResult(**scored.model_dump(exclude={"warnings"}), warnings=warnings, late=late, monitor=None)


def _after_scoring(
    job: Job, workspace: Workspace, as_of: date | None, runner: Runner
) -> tuple[MonitorResult | None, CleanResult | None]:
    """Update the published table, monitor and clean. The days are monitored even if they could not be published."""
    monitored = cleaned = None
    try:
        if job.output.publish:
            with_retries(job, runner, "publishing", partial(update_published_table, job, workspace, runner))
    finally:
        if scored_days(table_of(job, workspace)):
            monitored = with_retries(job, runner, "monitoring", partial(monitor, job, workspace, as_of, runner))
    if job.retention != Retention():
        cleaned = with_retries(job, runner, "cleaning", partial(clean, job, workspace, runner=runner))
    return monitored, cleaned


def _refuse_future(job: Job, day: date, runner: Runner, waits: bool) -> None:
    """Refuse to wait for a future day. One whose rows are already there, as planned flights are, can be scored."""
    if waits and day > (today := day_of(job, max(datetime.now(UTC), runner.scheduled_time))):
        raise UserError(f"{day} is in the future, and its data has not arrived. Choose {today} or an earlier day.")


@contextmanager
def _unless_still_arriving(absent_marker: Location | None) -> Iterator[None]:
    """Take a fault in the files for data that has not arrived, if its marker is absent or a file is being written."""
    try:
        yield
    except UserError as error:
        if not (absent_marker or is_being_written(error)):
            raise
        marker = f"There is no marker file {absent_marker} yet. " if absent_marker else ""
        raise NotArrived(f"The data has not arrived, or a file is still being written. {marker}{error}") from None


def _days_with_late_data(scorer: Scorer, table: Location, days: list[date]) -> list[date]:
    return sorted(changed_since_scored(table, day_fingerprints(scorer.warehouse, scorer.kind, days)))
