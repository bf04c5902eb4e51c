"""One function per command. `fmpipe.__all__` names those that are public.

Each refuses what it can quickly, then starts the Prefect server, and imports its pipeline while that server starts.
"""

import datetime
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fmpipe.flows.server.connection import start_early
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.days import check_request, today
from fmpipe.job.reading import job_of, read_job
from fmpipe.models.catalog import MODELS, check_settings, settings_for
from fmpipe.registry.champion_history import plan_rollback, version_to_promote
from fmpipe.registry.store import Registry
from fmpipe.results import (
    BacktestResult,
    CleanResult,
    CompareResult,
    DailyResult,
    EffectResult,
    MonitorResult,
    PromoteResult,
    Result,
    RunResult,
    ScoreResult,
    TrainResult,
    TuneResult,
    UnscoreResult,
)
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.runtime.runner import uses_prefect
from fmpipe.scoring.score_table import check_table, scored_days, table_of
from fmpipe.storage.locations import DatabaseUrl, locate
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.finding import list_files

if TYPE_CHECKING:
    from fmpipe.events.store import EventStore

JobOrPath = Job | str | Path | Mapping[str, Any]
Folder = str | Path | None
Day = datetime.date | str | None
R = TypeVar("R", bound=Result)


def load_job(path: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Job:
    """Read and check a job file, or a dict with its keys. `overrides` work like `--set`: `{"train.epochs": 3}`.
    The override `env` chooses an environment.

    A dict may leave out the paths of tables that will be given as frames.
    """
    if not isinstance(path, str | os.PathLike | Mapping):
        raise UserError(f"A job is a path or a dict, and not a {type(path).__name__}.")
    if isinstance(path, Mapping):
        return job_of(path, overrides or {}, check_settings)
    return read_job(Path(path), overrides or {}, check_settings)


def train(job: JobOrPath, *, as_of: Day = None, sample: float | None = None, workspace: Folder = None) -> TrainResult:
    """Train the job's model and register it as `@challenger`. With a `sample` of the entities, only report on it."""
    space, cutoff, job = Workspace.at(workspace), parse_day(as_of), as_job(job)
    _start_training(job, space)
    from fmpipe.pipeline.train import train, trial

    if sample is not None:
        return _run_flow(trial, job, space, as_of=cutoff, sample=sample)
    return _run_flow(train, job, space, as_of=cutoff)


def promote(
    job: JobOrPath,
    *,
    force: bool = False,
    reason: str | None = None,
    approve: bool = False,
    version: int | None = None,
    as_of: Day = None,
    workspace: Folder = None,
) -> PromoteResult:
    """Move `@champion` to `version`, by default the challenger, if it is better. A refusal is a result, not an error.

    With `promotion.mode = "manual"` it moves only if `approve` is given.
    """
    space, cutoff, job = Workspace.at(workspace), parse_day(as_of), as_job(job)
    if force != bool(reason and reason.strip()):
        raise UserError("--force and --reason go together: the reason is recorded on the model version.")
    version_to_promote(Registry(space, job.name), version, approve)
    _start(job, space)
    from fmpipe.pipeline.promote import promote

    return _run_flow(
        promote, job, space, as_of=cutoff, forced_because=reason if force else None, approved=approve, version=version
    )


def score(
    job: JobOrPath,
    date: Day = None,
    until: Day = None,
    *,
    version: int | None = None,
    as_of: Day = None,
    release: bool = False,
    take_over: bool = False,
    publish: bool = True,
    workspace: Folder = None,
) -> ScoreResult:
    """Score a day (default: the newest) or an inclusive range, with `version` (default: the champion).

    `release`, `take_over` and `publish=False` are the command's `--release`, `--take-over` and `--no-publish`.
    """
    space, first, last, job = Workspace.at(workspace), parse_day(date), parse_day(until), _writing(job, publish)
    check_request(first, last, parse_day(as_of))
    if not (job.events.table or isinstance(job.events.path, DatabaseUrl)):
        list_files(job.events.path, "events.path")
    check_table(job, space)
    Registry(space, job.name).resolve(version)
    _start(job, space)
    from fmpipe.pipeline.score import score

    days = {"first": first, "last": last, "as_of": parse_day(as_of)}
    return _run_flow(score, job, space, **days, version=version, release=release, take_over=take_over)


def run(
    job: JobOrPath,
    date: Day = None,
    until: Day = None,
    *,
    as_of: Day = None,
    release: bool = False,
    take_over: bool = False,
    publish: bool = True,
    workspace: Folder = None,
) -> RunResult:
    """Train, promote, then score."""
    from fmpipe.scoring.days import check_dated, refuse_future
    from fmpipe.tasks import task_of

    space, first, last, cutoff = Workspace.at(workspace), parse_day(date), parse_day(until), parse_day(as_of)
    check_request(first, last, cutoff)
    job = _writing(job, publish)
    check_dated(task := task_of(DataSpec.of(job).for_scoring()), first)
    refuse_future(last or first, today(job), task, release)
    check_table(job, space)
    _start_training(job, space)
    from fmpipe.pipeline.run import run

    return _run_flow(run, job, space, first=first, last=last, as_of=cutoff, release=release, take_over=take_over)


def compare(job: Job, models: list[str], as_of: Day, workspace: Workspace) -> CompareResult:
    if unknown := next((name for name in models if name not in MODELS), None):
        raise UserError(f"--models: there is no model '{unknown}'. {suggest(unknown, MODELS)}")
    cutoff = parse_day(as_of)
    _start_training(job, workspace)
    from fmpipe.pipeline.compare import compare

    return _run_flow(compare, job, workspace, models=models, as_of=cutoff)


def tune(job: Job, trials: int | None, minutes: float | None, as_of: Day, workspace: Workspace) -> TuneResult:
    cutoff = parse_day(as_of)
    _start_training(job, workspace)
    from fmpipe.pipeline.tune import tune

    return _run_flow(tune, job, workspace, trials=trials, minutes=minutes, as_of=cutoff)


def backtest(
    job: Job, folds: int | None, against: str | None, top: int | None, workspace: Workspace, sample: float | None = None
) -> BacktestResult:
    file = locate(against) if against else None
    if file:
        list_files(file, "--against")
    _start_training(job, workspace)
    from fmpipe.pipeline.backtest import backtest

    return _run_flow(backtest, job, workspace, folds=folds, against=file, top=top, sample=sample)


def effect(job: JobOrPath, *, as_of: Day = None, workspace: Folder = None) -> EffectResult:
    """Compare the treated with the controls, over the horizon that follows each treatment."""
    from fmpipe.pipeline.effect import effect, refuse_without_controls

    space, cutoff, job = Workspace.at(workspace), parse_day(as_of), as_job(job)
    refuse_without_controls(job)
    _start_training(job, space)
    return _run_flow(effect, job, space, as_of=cutoff)


def join(job: Job, workspace: Workspace) -> None:
    if job.train.hosts == 1:
        raise UserError("train.hosts is 1, so this job trains on one host and there is nothing to join.")
    from fmpipe.training import launch

    launch.join(workspace.rendezvous(job.name))


def rollback(job: Job, steps: int, reason: str | None, workspace: Workspace) -> PromoteResult:
    plan_rollback(Registry(workspace, job.name), steps)
    _start(job, workspace)
    from fmpipe.pipeline.promote import rollback

    return _run_flow(rollback, job, workspace, steps=steps, reason=reason)


def daily(
    job: Job,
    day: Day,
    as_of: Day,
    workspace: Workspace,
    full_read: bool = False,
    take_over: bool = False,
    publish: bool = True,
    shared: "EventStore | None" = None,
) -> DailyResult:
    last, cutoff = parse_day(day), parse_day(as_of)
    check_request(last, None, cutoff)
    Registry(workspace, job.name).resolve(None)
    _start(job, workspace)
    from fmpipe.pipeline.daily import daily

    return _run_flow(
        wraps(daily)(partial(daily, shared=shared)),  # Prefect would store a flow's parameters
        _writing(job, publish),
        workspace,
        day=last or cutoff,
        as_of=cutoff,
        full_read=full_read,
        take_over=take_over,
    )


def shared_read(
    jobs: list[Job], workspace: Workspace, full_read: bool
) -> "AbstractContextManager[dict[str, EventStore]]":
    if not jobs[1:]:
        return nullcontext({})
    if uses_prefect():
        start_early(workspace)
    from fmpipe.pipeline.shared_read import shared_read

    return shared_read(jobs, workspace, full_read)


def unscore(job: Job, date: Day, until: Day, workspace: Workspace, publish: bool = True) -> UnscoreResult:
    first, last = parse_day(date), parse_day(until)
    check_request(first, last)
    if not first:
        raise UserError("--date is missing. Name the first day to remove.")
    from fmpipe.pipeline.unscore import unscore

    return unscore(_writing(job, publish), workspace, first, last or first)


def monitor(job: Job, as_of: Day, workspace: Workspace) -> MonitorResult:
    cutoff = parse_day(as_of)
    Registry(workspace, job.name).resolve(None)
    if not scored_days(table := table_of(job, workspace)):
        raise UserError(f"'{job.name}' has no scored day to monitor in {table}. Run `fmpipe score` first.")
    _start(job, workspace)
    from fmpipe.pipeline.monitor import monitor

    return _run_flow(monitor, job, workspace, as_of=cutoff)


def clean(job: Job, dry_run: bool, workspace: Workspace) -> CleanResult:
    check_table(job, workspace)
    _start(job, workspace)
    from fmpipe.pipeline.clean import clean

    return _run_flow(clean, job, workspace, dry_run=dry_run)


def as_job(job: JobOrPath) -> Job:
    return job if isinstance(job, Job) else load_job(job)


def _writing(job: JobOrPath, publish: bool) -> Job:
    """Return the job, or without `publish` one that writes the Parquet table only."""
    job = as_job(job)
    if publish or not job.output.publish:
        return job
    output = job.output.model_copy(update={"publish": None, "table": None})
    # A day that left the Parquet table alone would stay published without its record.
    return job.model_copy(update={"output": output, "retention": job.retention.model_copy(update={"scores": None})})


def _start_training(job: Job, workspace: Workspace) -> None:
    """Refuse a job that cannot be trained. The server starts before the last check, which has to import torch."""
    from fmpipe.pipeline.check import preflight

    settings_for(job.model)
    preflight(job)
    _start(job, workspace)
    from fmpipe.inference.devices import check_devices

    check_devices(job.train)


def _start(job: Job, workspace: Workspace) -> None:
    if uses_prefect():
        start_early(workspace)
    elif key := "resources.dask" if job.resources.dask else "schedule.notify" if job.schedule.notify else None:
        raise UserError(f"{key} needs Prefect. Remove the key, or run without --no-prefect.")


def _run_flow(pipeline: Callable[..., R], job: Job, workspace: Workspace, **arguments: Any) -> R:
    if not uses_prefect():
        return pipeline(job, workspace, **arguments)
    from fmpipe.flows.runner import run_flow

    return run_flow(pipeline, job, workspace, **arguments)


def parse_day(day: Day) -> datetime.date | None:
    if isinstance(day, datetime.datetime):
        return day.date()
    if not isinstance(day, datetime.date | str | None):
        raise UserError(f"{day!r} is not a date. Write it as 'YYYY-MM-DD'.")
    try:
        return datetime.date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise UserError(f"'{day}' is not a date. Write it as YYYY-MM-DD.") from None
