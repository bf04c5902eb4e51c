"""The flows that `fmpipe serve` deploys. Prefect's forms show their parameters, described by these docstrings.

Stored deployments name this module and these parameters, so keep both. Each flow reads the job file anew, so an edit
holds from the next run on. Each imports its pipeline when it runs, so that `fmpipe serve` itself needs no torch.
"""

from collections.abc import Callable, Sequence
from datetime import date
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ParamSpec

from prefect import Flow, State, flow
from prefect.client.schemas import FlowRun
from prefect.runtime import deployment, flow_run
from pydantic import Field

from fmpipe.flows.artifacts import progress_shown, summarise
from fmpipe.flows.runner import PrefectRunner
from fmpipe.job import Job, Schedule
from fmpipe.job.days import check_request
from fmpipe.job.reading import parse_override, read_job
from fmpipe.models.catalog import CATALOG, settings_for, with_model
from fmpipe.pipeline.notifications import notify
from fmpipe.pipeline.retries import with_retries
from fmpipe.registry.store import Registry
from fmpipe.results import PromoteResult, Result, ScoreResult
from fmpipe.storage.workspace import Workspace

P = ParamSpec("P")

RUNNER = PrefectRunner()

ModelName = StrEnum("ModelName", {name: name for name in CATALOG})  # type: ignore[misc]

JobFile = Annotated[str, Field(description="The job file, as the worker sees it.")]
Folder = Annotated[str, Field(description="The workspace, as the worker sees it.")]
Overrides = Annotated[tuple[str, ...], Field(description="Job keys for this run alone, such as train.epochs=3.")]


def _name() -> str:
    """Such as `backfill churn 2025-03-01 2025-03-07`."""
    shown = (flow_run.parameters.get(key) for key in ("model", "first_day", "last_day"))
    return " ".join(map(str, filter(None, [flow_run.flow_name, deployment.name, *shown])))


def _read_job(job_file: str, overrides: Sequence[str], what: str) -> Job:
    try:
        job = read_job(Path(job_file), dict(map(parse_override, overrides)))
        settings_for(job.model)
    except Exception as error:  # without a job, only FMPIPE_WEBHOOK can be notified
        notify(
            Job.model_construct(name=job_file, schedule=Schedule()), RUNNER, "failure", f"{what} failed", [str(error)]
        )
        raise
    return job


def _notify_of_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A process that was killed, as for memory, cannot speak for itself. The runner calls this."""
    job = _read_job(flow_run.parameters["job_file"], flow_run.parameters.get("overrides", ()), flow.name)
    notify(job, RUNNER, "failure", f"{flow.name} crashed", [state.message or ""])


def deployable(function: Callable[P, None]) -> Flow[P, None]:
    return flow(flow_run_name=_name, persist_result=False, on_crashed=[_notify_of_crash])(function)


def _perform(
    job_file: str,
    workspace: str,
    overrides: tuple[str, ...],
    work: Callable[[Job, Workspace], list[Result]],
    retry: bool = True,
) -> None:
    what = flow_run.flow_name or ""
    job = _read_job(job_file, overrides, what)
    registry = Registry(Workspace.at(workspace), job.name)
    attempt = partial(work, job, registry.workspace)
    with progress_shown():
        results = with_retries(job, RUNNER, what, attempt) if retry else attempt()
    summarise(registry, what, results, _run_of(registry, results[0]))


def _run_of(registry: Registry, result: Result) -> str:
    """A training's own MLflow run, or else that of the version which the result is about."""
    if isinstance(result, ScoreResult):
        return registry.run_of(result.version)
    if isinstance(result, PromoteResult):
        return registry.run_of((result.champion if result.promoted else result.challenger) or registry.challenger())
    return str(result.model_dump()["run_id"])


@deployable
def daily(day: date | None = None, overrides: Overrides = (), job_file: JobFile = "", workspace: Folder = "") -> None:
    """Score every missing day, then monitor.

    Args:
        day: The last day to score. Default: that of the run's scheduled time.
    """
    from fmpipe.pipeline.daily import daily

    # It retries its scoring and its monitoring separately.
    _perform(job_file, workspace, overrides, lambda job, space: [daily(job, space, day, runner=RUNNER)], retry=False)


@deployable
def retrain(overrides: Overrides = (), job_file: JobFile = "", workspace: Folder = "") -> None:
    """Train a challenger, and promote it if the gate agrees."""
    from fmpipe.pipeline.promote import promote
    from fmpipe.pipeline.train import train

    def work(job: Job, space: Workspace) -> list[Result]:
        trained, decided = train(job, space, runner=RUNNER), promote(job, space, runner=RUNNER)
        if not decided.promoted:
            notify(job, RUNNER, "alert", f"version {trained.version} was not promoted", [decided.reason])
        return [trained, decided]

    _perform(job_file, workspace, overrides, work)


@deployable
def train(
    model: ModelName | None = None,
    as_of: date | None = None,
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
) -> None:
    """Train a model and register it as the challenger.

    Args:
        model: Default: the job's own.
        as_of: Hide all that was unknown at this midnight.
    """
    from fmpipe.pipeline.train import train

    def work(job: Job, space: Workspace) -> list[Result]:
        return [train(with_model(job, str(model)) if model else job, space, as_of, RUNNER)]

    _perform(job_file, workspace, overrides, work)


@deployable
def compare(
    models: tuple[ModelName, ...] = (), overrides: Overrides = (), job_file: JobFile = "", workspace: Folder = ""
) -> None:
    """Train several models, rank them, and register the best as the challenger.

    Args:
        models: Default: all.
    """
    from fmpipe.pipeline.compare import compare

    names = list(map(str, models))
    _perform(job_file, workspace, overrides, lambda job, space: [compare(job, space, names, runner=RUNNER)])


@deployable
def backfill(
    first_day: date,
    last_day: date | None = None,
    version: Annotated[int, Field(ge=1)] | None = None,
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
) -> None:
    """Score a range of days, replacing any that are there.

    Args:
        first_day: The first day to score.
        last_day: The last day to score. Default: the first.
        version: The model version. Default: the champion.
    """
    from fmpipe.pipeline.score import score

    def work(job: Job, space: Workspace) -> list[Result]:
        check_request(first_day, last_day)
        return [score(job, space, first_day, last_day, version, runner=RUNNER)]

    _perform(job_file, workspace, overrides, work)


@deployable
def promote(
    approve: bool = False,
    force_because: str = "",
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
) -> None:
    """Make the challenger the champion if the gate agrees.

    Args:
        approve: In manual mode, accept a challenger that passes the gate.
        force_because: A reason to skip the gate. It is recorded on the model version.
    """
    from fmpipe.pipeline.promote import promote

    why = force_because.strip() or None
    _perform(job_file, workspace, overrides, lambda job, space: [promote(job, space, None, why, approve, RUNNER)])


@deployable
def rollback(
    steps: Annotated[int, Field(ge=1)] = 1,
    reason: str = "",
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
) -> None:
    """Make an earlier champion the champion again.

    Args:
        steps: How many champions to go back.
        reason: Why. It is recorded on the model versions.
    """
    from fmpipe.pipeline.promote import rollback

    def work(job: Job, space: Workspace) -> list[Result]:
        return [rollback(job, space, steps, reason or None, RUNNER)]

    _perform(job_file, workspace, overrides, work, retry=False)  # a retry could go back twice
