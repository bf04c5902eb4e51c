"""How the steps of a pipeline are run: as plain calls here, or as Prefect tasks by the subclass in `flows`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class WorkerPool(ABC):
    @abstractmethod
    def size(self) -> int:
        """Return how many workers there are now."""

    @abstractmethod
    def map(self, name: str, work: Callable[[int], R], shards: int) -> list[R]:
        """Return `work` of every shard's number, in order. If a worker dies, another runs its shard again."""

    @cached_property
    def shards(self) -> int:
        """How many shards to use: two per worker, so that a quick one can take a second."""
        return 2 * max(self.size(), 1)


class Runner:
    """Runs each step as a plain call in this process, with no server, retries or workers."""

    @property
    def run_id(self) -> str:
        """The id of the Prefect flow run, if there is one."""
        return ""

    @property
    def run_url(self) -> str:
        """The run's page in Prefect's UI, if there is one."""
        return ""

    @property
    def deployed(self) -> bool:
        """Whether a deployment started the run, so that nobody waits for it at a terminal."""
        return False

    @property
    def scheduled_time(self) -> datetime:
        return datetime.now(UTC)

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `function` as a step named `name`."""
        return function(*args, **kwargs)

    def retrying(self, name: str, work: Callable[[], R], delays: list[float], final: tuple[type[Exception], ...]) -> R:
        """Call `work`. A runner that retries waits each of `delays` in turn, unless the error is one of `final`."""
        return work()

    def workers(self, dask: int | str | None, folder: Path) -> AbstractContextManager[WorkerPool | None]:
        """Provide the workers that `resources.dask` names. With None, shards are not used."""
        return nullcontext()

    def log(self, text: str) -> None:
        """Write a line to the run's log."""

    def record(self, result: object) -> None:
        """Keep a step's result, for the run's page if the run then fails."""

    def flag(self, line: str) -> None:
        """Log something that needs a person's attention, and mark the run as one with alerts."""

    def runs_before(self, job: str, workspace: Path, moment: datetime) -> list[str]:
        """Return the ids of the job's flow runs in this workspace that ended before `moment`."""
        return []

    def delete_runs(self, ids: list[str]) -> None:
        """Delete flow runs with their logs and artifacts."""

    def warn(self, warnings: list[str]) -> list[str]:
        """Write the warnings to the run's log, and return them."""
        return warnings

    def show_markdown(self, name: str, text: str) -> None:
        """Show a text on the run's page."""

    def notify_block(self, block: str, subject: str, body: str) -> None:
        """Send a message through a Prefect notification block."""
        raise NotImplementedError("a notification block needs Prefect")

    def start_deployment(self, name: str) -> None:
        """Start a run of another deployment, without waiting for it. Call this only if `deployed`."""
        raise NotImplementedError("a deployment needs Prefect")


PLAIN_RUNNER = Runner()

_WITHOUT_PREFECT = ContextVar("without_prefect", default=False)


def uses_prefect() -> bool:
    return not (_WITHOUT_PREFECT.get() or os.environ.get("FMPIPE_NO_PREFECT", "").lower() in ("1", "true", "yes"))


@contextmanager
def without_prefect(asked: bool = True) -> Iterator[None]:
    token = _WITHOUT_PREFECT.set(asked)
    try:
        yield
    finally:
        _WITHOUT_PREFECT.reset(token)
