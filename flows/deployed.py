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

from fmpipe.flows.artifacts import progress_shown
from fmpipe.flows.form_terms import FormTerms
from fmpipe.flows.heartbeats import heartbeats
from fmpipe.flows.runner import PrefectRunner
from fmpipe.job import Job, Schedule
from fmpipe.job.days import check_request
from fmpipe.job.reading import parse_override, read_job
from fmpipe.models.catalog import MODELS, check_settings, with_model
from fmpipe.pipeline.notifications import alert, notify, with_retries
from fmpipe.registry.store import Registry
from fmpipe.results import Result
from fmpipe.runtime.faults import explain_faults
from fmpipe.runtime.runner import Runner
from fmpipe.runtime.terms import speaking
from fmpipe.storage.workspace import Workspace

P = ParamSpec("P")

Work = Callable[[Job, Workspace, Runner], Result | list[Result]]

ModelName = StrEnum("ModelName", {name: name for name in MODELS})  # type: ignore[misc]

JobFile = Annotated[str, Field(description="The job file's path on the machine that runs it. Leave it as it is.")]
Folder = Annotated[str, Field(description="The folder of models and scores. Leave it as it is.")]
Overrides = Annotated[
    tuple[str, ...], Field(description="Keys of the job to change for this run, such as train.epochs=3.")
]


def _name() -> str:
    """Such as `backfill churn 2025-03-01 2025-03-07`."""
    shown = (flow_run.parameters.get(key) for key in ("model", "first_day", "last_day"))
    return " ".join(map(str, filter(None, [flow_run.flow_name, deployment.name, *shown])))


def _read_job(job_file: str, overrides: Sequence[str], what: str, runner: Runner) -> Job:
    try:
        job = read_job(Path(job_file), dict(map(parse_override, overrides)), check_settings)
    except Exception as error:  # without a job, only FMPIPE_WEBHOOK can be notified
        unread = Job.model_construct(name=job_file, schedule=Schedule())
        notify(unread, runner, "failure", f"{what} failed", [str(error)])
        raise
    return job


def _notify_of_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A process that was killed, as for memory, cannot speak for itself. The runner calls this."""
    runner, given = PrefectRunner(), flow_run.parameters
    job = _read_job(given["job_file"], given.get("overrides", ()), flow.name, runner)
    notify(job, runner, "failure", f"{flow.name} crashed", [state.message or ""])


def deployable(function: Callable[P, State[Any]]) -> Flow[P, State[Any]]:
    return flow(flow_run_name=_name, persist_result=False, on_crashed=[_notify_of_crash])(function)


def _perform(job_file: str, workspace: str, overrides: tuple[str, ...], work: Work, retry: bool = True) -> State[Any]:
    what, runner = flow_run.flow_name or "", PrefectRunner()
    with speaking(FormTerms()), explain_faults():
        job = _read_job(job_file, overrides, what, runner)
        registry = Registry(Workspace.at(workspace), job.name)
        attempt = partial(work, job, registry.workspace, runner)
        with heartbeats(), progress_shown(), runner.summarising_failure(registry):
            results = with_retries(job, runner, what, attempt) if retry else attempt()
        return runner.finish(registry, results if isinstance(results, list) else [results])


@deployable
def daily(
    day: date | None = None,
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
    full_read: bool = False,
) -> State[Any]:
    """Score each day that has no scores yet, then measure drift and how right past scores were.

    Args:
        day: The last day to score. Default: the day for which the run was scheduled.
        full_read: Empty the cache, and read all events again.
    """
    from fmpipe.pipeline.daily import daily

    # It retries its scoring and its monitoring separately.
    return _perform(
        job_file,
        workspace,
        overrides,
        lambda job, space, runner: daily(job, space, day, None, runner, full_read),
        retry=False,
    )


@deployable
def retrain(overrides: Overrides = (), job_file: JobFile = "", workspace: Folder = "") -> State[Any]:
    """Train a new model version. If it beats the champion, the version that scores, it takes its place."""
    from fmpipe.pipeline.promote import promote
    from fmpipe.pipeline.train import train

    def work(job: Job, space: Workspace, runner: Runner) -> list[Result]:
        trained = with_retries(job, runner, "training", lambda: train(job, space, runner=runner))
        promoting = partial(promote, job, space, runner=runner, version=trained.version)
        decided = with_retries(job, runner, "promotion", promoting)
        if not decided.promoted:
            alert(job, space, runner, f"version {trained.version} was not promoted", [decided.reason])
        return [trained, decided]

    # Each step is retried alone, so that a fault in the promotion does not train again.
    return _perform(job_file, workspace, overrides, work, retry=False)


@deployable
def train(
    model: ModelName | None = None,
    as_of: date | None = None,
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
) -> State[Any]:
    """Train a new model version, the challenger. It scores only once it is promoted.

    Args:
        model: The kind of model. Default: the job file's.
        as_of: Replay a past morning: ignore all that became known from this day on.
    """
    from fmpipe.pipeline.train import train

    def work(job: Job, space: Workspace, runner: Runner) -> Result:
        return train(with_model(job, str(model)) if model else job, space, as_of, runner)

    return _perform(job_file, workspace, overrides, work)


@deployable
def compare(
    models: tuple[ModelName, ...] = (), overrides: Overrides = (), job_file: JobFile = "", workspace: Folder = ""
) -> State[Any]:
    """Train several kinds of model. The best becomes the challenger, which scores only once it is promoted.

    Args:
        models: The kinds to train. Default: all.
    """
    from fmpipe.pipeline.compare import compare

    names = list(map(str, models))
    return _perform(
        job_file, workspace, overrides, lambda job, space, runner: compare(job, space, names, runner=runner)
    )


@deployable
def backfill(
    first_day: date,
    last_day: date | None = None,
    version: Annotated[int, Field(ge=1)] | None = None,
    release: bool = False,
    take_over: bool = False,
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
) -> State[Any]:
    """Score a range of days, replacing any that are there.

    Args:
        first_day: The first day to score.
        last_day: The last day to score. Default: the first.
        version: The model version. Default: the champion.
        release: Publish the days even if the guards doubt their data.
        take_over: Become the writer of a table that another job or workspace owns.
    """
    from fmpipe.pipeline.score import score

    def work(job: Job, space: Workspace, runner: Runner) -> Result:
        check_request(first_day, last_day)
        return score(job, space, first_day, last_day, version, None, runner, release, take_over)

    return _perform(job_file, workspace, overrides, work)


@deployable
def promote(
    approve: bool = False,
    force_because: str = "",
    version: Annotated[int, Field(ge=1)] | None = None,
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
) -> State[Any]:
    """Make a version the champion, which scores each day, if it does better on rows that are new to both.

    Args:
        approve: Your approval, which is needed if the job's promotion.mode is manual.
        force_because: To promote without comparing, say why. It is stored with the version.
        version: The model version. Default: the one that awaits approval, or else the challenger.
    """
    from fmpipe.pipeline.promote import promote

    def work(job: Job, space: Workspace, runner: Runner) -> Result:
        return promote(job, space, None, force_because.strip() or None, approve, runner, version)

    return _perform(job_file, workspace, overrides, work)


@deployable
def rollback(
    steps: Annotated[int, Field(ge=1)] = 1,
    reason: str = "",
    overrides: Overrides = (),
    job_file: JobFile = "",
    workspace: Folder = "",
) -> State[Any]:
    """Make an earlier champion the champion again. Stored scores stay as they are.

    Args:
        steps: How many champions to go back.
        reason: Why. It is stored with the versions.
    """
    from fmpipe.pipeline.promote import rollback

    def work(job: Job, space: Workspace, runner: Runner) -> Result:
        return rollback(job, space, steps, reason or None, runner)

    return _perform(job_file, workspace, overrides, work, retry=False)  # a retry could go back twice
