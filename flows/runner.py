"""Running a pipeline as a Prefect flow, with each of its steps as a task."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run

from fmpipe.flows.artifacts import show_markdown
from fmpipe.flows.cluster import dask_workers
from fmpipe.flows.server.connection import connected
from fmpipe.job import Job
from fmpipe.runtime.runner import Runner
from fmpipe.runtime.worker_pool import WorkerPool
from fmpipe.storage.workspace import Workspace

P = ParamSpec("P")
R = TypeVar("R")


def run_flow(pipeline: Callable[..., R], job: Job, workspace: Workspace, **arguments: Any) -> R:
    """Run a function of `fmpipe.pipeline` as a flow of the same name."""
    name = pipeline.__name__

    @flow(name=name, flow_run_name=f"{name} {job.name}", description=pipeline.__doc__, persist_result=False)
    def perform(job: Any, workspace: Path, arguments: dict[str, Any]) -> R:
        return pipeline(job, Workspace(workspace), **arguments, runner=PrefectRunner())

    with connected(workspace):
        return perform(job, workspace.root, arguments)


class PrefectRunner(Runner):
    @property
    def run_id(self) -> str:
        return str(flow_run.id)

    @property
    def run_url(self) -> str:
        return flow_run.ui_url or ""

    @property
    def deployed(self) -> bool:
        return bool(deployment.id)

    @property
    def scheduled_time(self) -> datetime:
        return flow_run.scheduled_start_time

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return _as_task(partial(function, *args, **kwargs), name=name)

    def retrying(self, name: str, work: Callable[[], R], delays: list[float], final: tuple[type[Exception], ...]) -> R:
        return _as_task(
            work,
            name=name,
            retries=len(delays),
            retry_delay_seconds=delays or None,
            retry_condition_fn=lambda _task, _run, state: not isinstance(state.data, final),
        )

    def workers(self, dask: int | str | None, folder: Path) -> AbstractContextManager[WorkerPool | None]:
        return dask_workers(dask, folder) if dask else nullcontext()

    def warn(self, warnings: list[str]) -> list[str]:
        for warning in warnings:
            get_run_logger().warning(warning)
        return warnings

    def show_markdown(self, name: str, text: str) -> None:
        show_markdown(name, text)

    def notify_block(self, block: str, subject: str, body: str) -> None:
        from prefect.blocks.core import Block

        cast(Any, Block.load(block)).notify(body, subject)

    def start_deployment(self, name: str) -> None:
        from prefect.deployments import run_deployment

        run_deployment(name, timeout=0, as_subflow=False)


class _Call:
    """A step's function, arguments and result, kept out of Prefect's sight.

    Prefect would search them for futures, and pickle them for Dask workers. An encoding may hold millions of values.
    """

    def __init__(self, work: Callable[[], Any] | None = None) -> None:
        self.work, self.result = work, cast(Any, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, ()


@task(cache_policy=NO_CACHE, persist_result=False)  # steps work on files, whose content a cache key would not see
def _step(call: _Call) -> None:
    assert call.work is not None
    call.result = call.work()


def _as_task(work: Callable[[], R], **options: Any) -> R:
    _step.with_options(**options)(call := _Call(work))
    return call.result
