"""`resources.dask`: a run's shards as Prefect tasks on Dask workers."""

import asyncio
import importlib.util
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.events.worker import EventsWorker

from fmpipe.runtime.errors import Fault, UserError
from fmpipe.runtime.runner import R, WorkerPool

if TYPE_CHECKING:
    from distributed import Client
    from prefect_dask.task_runners import DaskTaskRunner

_SECONDS_TO_CONNECT, _SECONDS_FOR_A_WORKER, _SECONDS_TO_REPORT = 10, 300, 5
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def dask_workers(dask: int | str, folder: Path) -> Iterator[WorkerPool]:
    """Yield a pool of that many local workers, or of those at that address. They must all see `folder`."""
    if not importlib.util.find_spec("prefect_dask"):
        raise UserError("resources.dask needs the extra `dask`. In fmpipe's folder, run: pip install '.[dask]'")
    with ExitStack() as stack:
        yield DaskWorkerPool(dask, folder, stack)


class DaskWorkerPool(WorkerPool):
    """Dask workers that are started, or connected to, when the first shard needs them. They end with `stack`."""

    def __init__(self, dask: int | str, folder: Path, stack: ExitStack) -> None:
        self.dask, self.folder, self.stack = dask, folder, stack

    def size(self) -> int:
        return len(self._runner.client.nthreads())

    def map(self, name: str, work: Callable[[int], R], shards: int) -> list[R]:
        from distributed import KilledWorker

        shard_task = task(name=name, cache_policy=NO_CACHE, persist_result=False)(run_shard)
        given = {"work": work, "folder": self.folder}
        futures: list[Any] = [self._runner.submit(shard_task, given | {"shard": shard}) for shard in range(shards)]
        try:
            return [future.result() for future in futures]
        except KilledWorker:
            raise Fault(
                "One shard ended several Dask workers. Give each more memory than resources.memory_limit."
            ) from None
        finally:
            self._runner.client.cancel([future.wrapped_future for future in futures])

    @cached_property
    def _runner(self) -> "DaskTaskRunner":
        from prefect_dask.task_runners import DaskTaskRunner

        if isinstance(self.dask, int):
            runner = DaskTaskRunner(cluster_kwargs=local_cluster(self.dask, self.folder / "dask"))
        else:
            runner = DaskTaskRunner(address=self.dask, client_kwargs={"timeout": _SECONDS_TO_CONNECT})
        try:
            self.stack.enter_context(runner).client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
        except OSError as error:
            raise Fault(f"resources.dask: {self.dask} does not answer, or has no worker. ({error})") from None
        _reset_reporting(runner.client)  # an earlier run may have been killed
        self.stack.callback(_reset_reporting, runner.client)
        return runner


def _reset_reporting(client: "Client") -> None:
    """Make the workers send their pending task states, and forget the Prefect server.

    Prefect keeps a process's first server for good, but each embedded server has another port.
    """

    async def drain() -> None:
        await asyncio.to_thread(EventsWorker.drain_all, _SECONDS_TO_REPORT)

    with suppress(OSError):  # a lost cluster is reported by the shard that needs it
        if client.status == "running":
            client.run(drain, on_error="ignore")


def local_cluster(workers: int, folder: Path) -> dict[str, Any]:
    """Return the options of a Dask cluster on loopback. Its memory limit is off, since Dask counts mapped files."""
    return {
        "n_workers": workers,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        # Without a dashboard, the scheduler would still open its HTTP port on every interface.
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "memory_limit": 0,
        "local_directory": str(folder),
        "silence_logs": logging.ERROR,
    }


def run_shard(work: Callable[[int], R], folder: Path, shard: int) -> R:
    """Run one shard. A worker runs one at a time, since DuckDB and torch already use all its cores."""
    if not folder.is_dir():
        raise UserError(f"A Dask worker cannot see {folder}. Set FMPIPE_SCRATCH to a folder that all hosts share.")
    with _ONE_AT_A_TIME:
        return work(shard)
