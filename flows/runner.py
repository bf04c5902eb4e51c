"""Running a pipeline as a Prefect flow, with each of its steps as a task."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from prefect import State, flow, get_run_logger, tags, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TagsContext
from prefect.runtime import deployment, flow_run
from prefect.states import Completed
from prefect.transactions import CommitMode, transaction

from fmpipe.flows import old_runs
from fmpipe.flows.artifacts import show_markdown, summarise
from fmpipe.flows.cluster import dask_workers
from fmpipe.flows.run_logs import keep_readable
from fmpipe.flows.server.connection import connected
from fmpipe.job import Job
from fmpipe.registry.store import Registry
from fmpipe.results import Result
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.faults import explain_faults
from fmpipe.runtime.runner import Runner, WorkerPool
from fmpipe.storage.workspace import Workspace

P = ParamSpec("P")
R = TypeVar("R")
Outcome = TypeVar("Outcome", bound=Result)

WITH_ALERTS = "CompletedWithAlerts"
"""The name of the final state of a run that has done its work, and needs a person's attention."""
_MOST_FLAGS = 3


def run_flow(pipeline: Callable[..., Outcome], job: Job, workspace: Workspace, **arguments: Any) -> Outcome:
    """Run a function of `fmpipe.pipeline` as a flow of the same name."""
    name, results = pipeline.__name__, list[Outcome]()

    @flow(name=name, flow_run_name=f"{name} {job.name}", description=pipeline.__doc__, persist_result=False)
    def perform(job: Any, workspace: Path, arguments: dict[str, Any]) -> State[Any]:
        runner = PrefectRunner()
        with runner.summarising_failure(registry := Registry(Workspace(workspace), job.name)):
            results.append(pipeline(job, Workspace(workspace), **arguments, runner=runner))
        return runner.finish(registry, [*results])

    with connected(workspace), tags(old_runs.workspace_tag(workspace)):
        perform(job, workspace.root, arguments)
    return results[0]


class PrefectRunner(Runner):
    """The runner of one flow run."""

    def __init__(self) -> None:
        self._flags, self._results = list[str](), dict[type, Result]()
        keep_readable(str(flow_run.id))

    def finish(self, registry: Registry, results: list[Result]) -> State[Any]:
        """Show the run's summary, and return its final state."""
        self._summarise(registry, results)
        if not (flags := list(dict.fromkeys(self._flags))):
            return Completed()
        more = f" And {len(flags) - _MOST_FLAGS} more." if flags[_MOST_FLAGS:] else ""
        return Completed(name=WITH_ALERTS, message=" ".join(flags[:_MOST_FLAGS]) + more)

    @contextmanager
    def summarising_failure(self, registry: Registry) -> Iterator[None]:
        """If the block fails after some work, as when it holds a day, show the cause above that work's summary."""
        try:
            yield
        except (UserError, OSError) as error:
            if self._results:
                self._summarise(registry, list(self._results.values()), str(error))
            raise

    def _summarise(self, registry: Registry, results: list[Result], failure: str = "") -> None:
        for name, url in summarise(registry, flow_run.flow_name or "", results, failure).items():
            self.log(f"{name}: {url}")

    def record(self, result: object) -> None:
        if isinstance(result, Result):
            self._results[type(result)] = result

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
        return _as_task(explain_faults()(partial(function, *args, **kwargs)), name=name)

    def retrying(self, name: str, work: Callable[[], R], delays: list[float], final: tuple[type[Exception], ...]) -> R:
        return _as_task(
            explain_faults()(work),
            name=name,
            retries=len(delays),
            retry_delay_seconds=delays or None,
            retry_condition_fn=lambda _task, _run, state: not isinstance(state.data, final),
        )

    def workers(self, dask: int | str | None, folder: Path) -> AbstractContextManager[WorkerPool | None]:
        return dask_workers(dask, folder) if dask else nullcontext()

    def log(self, text: str) -> None:
        get_run_logger().info(text)

    def flag(self, line: str) -> None:
        self._flags += self.warn([line]) if flow_run.id else []  # a crash is notified from outside its run

    def runs_before(self, job: str, workspace: Path, moment: datetime) -> list[str]:
        return old_runs.runs_before(job, Workspace(workspace), moment)

    def delete_runs(self, ids: list[str]) -> None:
        old_runs.delete_runs(ids)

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
    # By default, a task that fails shows the steps that it has finished as rolled back, though their work stands.
    with transaction(commit_mode=CommitMode.EAGER):
        call.result = call.work()


def _as_task(work: Callable[[], R], **options: Any) -> R:
    # A task with tags first asks the server for concurrency slots, which takes seconds while its database is busy.
    with TagsContext(current_tags=set()):
        _step.with_options(**options)(call := _Call(work))
    return call.result
