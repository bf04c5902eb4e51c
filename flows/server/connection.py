"""The Prefect server that flows report to: a configured one, that of `fmpipe serve`, or else an embedded one."""

import atexit
import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fmpipe.runtime.errors import Fault
from fmpipe.runtime.faults import explain_faults
from fmpipe.storage.workspace import Workspace

_LEAST_ROOM = 10_000_000


def prefect_storage(workspace: Workspace) -> dict[str, str]:
    """The embedded server and that of `fmpipe serve` share a database, so the UI shows every run."""
    url = workspace.sqlite("prefect/prefect.db").replace("sqlite", "sqlite+aiosqlite", 1)
    return {"PREFECT_HOME": str(workspace.folder("prefect")), "PREFECT_SERVER_DATABASE_CONNECTION_URL": url}


@contextmanager
def starting(workspace: Workspace) -> Iterator[None]:
    """Servers start one at a time. A database whose creation was cut short holds no run yet, and is begun again."""
    folder = workspace.folder("prefect")
    with workspace.lock("prefect"):
        if (unfinished := folder / "unfinished").exists():
            for file in [*folder.glob("prefect.db*"), *folder.glob("memo_store.toml")]:
                file.unlink()
        if not (folder / "prefect.db").exists():
            unfinished.touch()
        yield
        unfinished.unlink(missing_ok=True)


class EmbeddedServer:
    """A server on loopback. It takes seconds to start, so it lives until the process ends or changes workspace."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._database, self._url = Path(), ""

    def url(self, workspace: Workspace) -> str:
        database = workspace.folder("prefect") / "prefect.db"
        if not (self._process and self._process.poll() is None and self._database == database and database.exists()):
            self.stop()
            self._start(workspace, database)
        return self._url

    def stop(self) -> None:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        process, self._process = self._process, None
        if process and process.poll() is None:
            APILogWorker.drain_all()
            EventsWorker.drain_all()
            process.communicate()

    def _start(self, workspace: Workspace, database: Path) -> None:
        own = prefect_storage(workspace) | {
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_UI_ENABLED": "false",
        }
        with (workspace.folder("logs") / "prefect-embedded.log").open("w") as log:
            command, pipe = (
                [sys.executable, "-P", "-m", "fmpipe.flows.server.embedded", str(workspace.root)],
                subprocess.PIPE,
            )
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=os.environ | own, text=True, start_new_session=True
            )
        importlib.import_module("fmpipe.flows.whole")  # seconds of imports, done while the server starts
        assert process.stdout is not None
        if not (port := process.stdout.readline().strip()):
            process.communicate()
            fault = OSError(f"The embedded Prefect server did not start. See {log.name}.")
            raise fault from OSError(Path(log.name).read_text(errors="replace"))
        self._process, self._database, self._url = process, database, f"http://127.0.0.1:{port}/api"
        atexit.register(self.stop)


_embedded = EmbeddedServer()


@contextmanager
def orchestrated(workspace: Workspace) -> Iterator[None]:
    """Fail before any work if the disk is full or MLflow does not answer, and say so plainly if that comes later."""
    with explain_faults():
        _require_room(workspace)
        if os.environ.get("MLFLOW_TRACKING_URI"):
            from fmpipe.registry.store import Registry

            Registry(workspace, "fmpipe").aliases()
        with _reporting(workspace):
            yield


def _require_room(workspace: Workspace) -> None:
    """A Prefect server on a full disk tells its clients only of an internal error."""
    free = shutil.disk_usage(workspace.folder("prefect")).free
    if free < _LEAST_ROOM:
        raise Fault(f"The disk is full: {workspace.root} has {free / 1e6:.1f} MB left. Make room, and run it again.")


@contextmanager
def _reporting(workspace: Workspace) -> Iterator[None]:
    workspace.folder("prefect")  # it may be PREFECT_HOME, whose parents Prefect does not create
    from prefect import settings

    served = workspace.served().get("prefect")
    url = settings.get_current_settings().api.url or (served and f"{served}/api") or _embedded.url(workspace)
    # The environment's telemetry switches come too late if the caller imported Prefect first.
    chosen: dict[Any, Any] = {
        settings.PREFECT_API_URL: url,
        settings.PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: False,
        settings.PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: False,
    }
    if served:
        chosen[settings.PREFECT_UI_URL] = served
    with settings.temporary_settings(chosen):
        yield
