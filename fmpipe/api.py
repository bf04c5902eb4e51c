"""The public functions. Each mirrors a command, and refuses what it can before Prefect starts."""

import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fmpipe.flows.server.connection import orchestrated
from fmpipe.inference.devices import check_devices
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.reading import read_job
from fmpipe.models.catalog import settings_for
from fmpipe.pipeline.check import preflight
from fmpipe.results import PromoteResult, RunResult, ScoreResult, TrainResult
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.days import check_dated, check_request
from fmpipe.scoring.score_table import check_table
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.sources.finding import find_files

JobOrPath = Job | str | Path
Folder = str | Path | None
Day = datetime.date | str | None


def load_job(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Job:
    """Read and check a job file. `overrides` work like `--set`: `{"train.epochs": 3}`."""
    job = read_job(Path(path), overrides or {})
    try:
        settings_for(job.model)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return job


def train(job: JobOrPath, *, as_of: Day = None, workspace: Folder = None) -> TrainResult:
    """Train the job's model and register it as `@challenger`."""
    space, moment, job = Workspace.at(workspace), parse_day(as_of), trainable(job)
    with orchestrated(space):
        from fmpipe.flows import training

        return training.train(job, space.root, moment)


def promote(
    job: JobOrPath,
    *,
    force: bool = False,
    reason: str | None = None,
    approve: bool = False,
    as_of: Day = None,
    workspace: Folder = None,
) -> PromoteResult:
    """Move `@champion` to the challenger if it is better. A refusal is a result, not an error.

    With `promotion.mode = "manual"` it moves only if `approve` is given.
    """
    space, moment, job = Workspace.at(workspace), parse_day(as_of), _job(job)
    if force != bool(reason and reason.strip()):
        raise UserError("--force and --reason go together: the reason is recorded on the model version.")
    from fmpipe.registry.store import Registry

    Registry(space, job.name).challenger()
    with orchestrated(space):
        from fmpipe.flows import promotion

        return promotion.promote(job, space.root, moment, reason if force else None, approve)


def score(
    job: JobOrPath,
    date: Day = None,
    until: Day = None,
    *,
    version: int | None = None,
    as_of: Day = None,
    workspace: Folder = None,
) -> ScoreResult:
    """Score a day (default: the newest) or an inclusive range, with `version` (default: the champion)."""
    space, first, last, job = Workspace.at(workspace), parse_day(date), parse_day(until), _job(job)
    check_request(first, last, parse_day(as_of))
    find_files(job.events.path, "events.path")
    check_table(job, space)
    from fmpipe.registry.store import Registry

    Registry(space, job.name).resolve(version)
    with orchestrated(space):
        from fmpipe.flows import scoring

        return scoring.score(job, space.root, first, last, version, parse_day(as_of))


def run(
    job: JobOrPath, date: Day = None, until: Day = None, *, as_of: Day = None, workspace: Folder = None
) -> RunResult:
    """Train, promote, then score."""
    space, first, last, moment = Workspace.at(workspace), parse_day(date), parse_day(until), parse_day(as_of)
    check_request(first, last, moment)
    job = trainable(job)
    check_dated(DataSpec.of(job), first)
    check_table(job, space)
    with orchestrated(space):
        from fmpipe.flows import whole

        return whole.run(job, space.root, first, last, moment)


def _job(job: JobOrPath) -> Job:
    return job if isinstance(job, Job) else load_job(job)


def trainable(job: JobOrPath) -> Job:
    job = _job(job)
    settings_for(job.model)
    check_devices(job.train)
    preflight(job)
    return job


def parse_day(day: Day) -> datetime.date | None:
    if isinstance(day, datetime.datetime):
        return day.date()
    try:
        return datetime.date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise UserError(f"'{day}' is not a date. Write it as YYYY-MM-DD.") from None
