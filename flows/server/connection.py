"""The Prefect server that flows report to: a configured one, that of `fmpipe serve`, or else an embedded one."""

import atexit
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

from fmpipe.flows.run_logs import quiet_console
from fmpipe.registry.store import Registry
from fmpipe.runtime import child_process
from fmpipe.runtime.errors import Fault
from fmpipe.runtime.faults import explain_faults
from fmpipe.storage import sqlite
from fmpipe.storage.workspace import Workspace, new_password

_LEAST_ROOM = 10_000_000


def prefect_storage(workspace: Workspace) -> dict[str, str]:
    """Return the settings for the workspace's Prefect database.

    The embedded server shares it with `fmpipe serve`, so the UI shows every run.
    """
    url = workspace.sqlite("prefect/prefect.db").replace("sqlite", "sqlite+aiosqlite", 1)
    return {
        "PREFECT_HOME": str(workspace.folder("prefect")),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": url,
        # In memory, a restart would lose the leases and block their deployments for good.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    }


def set_aside_damaged_database(workspace: Workspace) -> None:
    """Rename a damaged Prefect database, so that a new one is made. No model or score depends on it."""
    folder = workspace.folder("prefect")

    def damaged() -> bool:
        return (folder / "prefect.db").exists() and sqlite.is_damaged(folder / "prefect.db")

    if damaged():
        with workspace.lock("prefect"):
            if damaged():
                (folder / "prefect.db").replace(kept := folder / "damaged-prefect.db")
                _remove_database(folder)
                logging.getLogger("fmpipe").warning(
                    "Prefect's database was damaged, and is now %s. The new one has no history of runs and no blocks.",
                    kept,
                )


def bypass_proxies() -> None:
    """Keep calls to loopback servers away from a proxy. Prefect's and MLflow's clients make no exception for them."""
    if getproxies().keys() - {"no"} and not proxy_bypass("127.0.0.1"):
        hosts = ",".join(filter(None, [getproxies().get("no"), "127.0.0.1"]))
        os.environ.update(NO_PROXY=hosts, no_proxy=hosts)


@contextmanager
def starting(workspace: Workspace) -> Iterator[None]:
    """Hold this while a server starts, so that only one starts at a time.

    A database whose creation was interrupted is deleted first. It holds no run yet.
    """
    folder = workspace.folder("prefect")
    with workspace.lock("prefect"):
        if (unfinished := folder / "unfinished").exists():
            _remove_database(folder)
        if not (folder / "prefect.db").exists():
            unfinished.touch()
        yield
        unfinished.unlink(missing_ok=True)


def _remove_database(folder: Path) -> None:
    for file in [*folder.glob("prefect.db*"), *folder.glob("memo_store.toml")]:
        file.unlink()


class EmbeddedServer:
    """A Prefect server on loopback. Starting takes seconds, so it runs until the process ends or changes workspace."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._workspace, self._url = Workspace(Path()), ""
        self.password = new_password()

    def start(self, workspace: Workspace) -> None:
        """Start it unless it is running on this workspace. This does not wait until it serves."""
        removed = self._url and not (workspace.root / "prefect" / "prefect.db").exists()
        if self._process and self._process.poll() is None and self._workspace == workspace and not removed:
            return
        self.stop()
        set_aside_damaged_database(workspace)
        settings = prefect_storage(workspace) | {
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",  # it would import every Prefect plugin
            "PREFECT_SERVER_UI_ENABLED": "false",
        }
        command = child_process.module_command("fmpipe.flows.server.embedded", workspace.root)
        with self._log(workspace).open("w") as log:
            self._process = child_process.start(
                command, settings, stdout=subprocess.PIPE, stderr=log, start_new_session=True
            )
        self._workspace = workspace
        atexit.register(self.stop)

    def url(self, workspace: Workspace) -> str:
        """Start it if necessary, wait until it serves, and return the address of its API."""
        self.start(workspace)
        assert self._process is not None
        assert self._process.stdout is not None
        if not self._url:
            if not (port := self._process.stdout.readline().strip()):
                self.stop()
                fault = OSError(
                    f"The embedded Prefect server did not start. See {self._log(workspace)}. If its database is at "
                    f"fault, remove {workspace.root / 'prefect'}, which holds only the history of runs and any blocks."
                )
                raise fault from OSError(self._log(workspace).read_text(errors="replace"))
            self._url = f"http://127.0.0.1:{int(port)}/api"
            atexit.register(self.stop)  # again, so that it runs before the handlers that Prefect has registered
        return self._url

    def stop_if_unused(self) -> None:
        if not self._url:
            self.stop()

    def stop(self) -> None:
        process, used = self._process, self._url
        self._process, self._url = None, ""
        if process and used and process.poll() is None:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            APILogWorker.drain_all()
            EventsWorker.drain_all()
        if process:
            process.communicate()

    @staticmethod
    def _log(workspace: Workspace) -> Path:
        return workspace.folder("logs") / "prefect-embedded.log"


_embedded = EmbeddedServer()


def start_early(workspace: Workspace) -> None:
    """Start the embedded server if flows will need it, so that it gets ready while the caller imports and reads."""
    with explain_faults():
        _require_room(workspace)
        # Importing Prefect takes a second. If its profile turns out to name a server, `connected` stops ours.
        imported = "prefect" in sys.modules
        if not (_other_server(workspace) if imported else os.environ.get("PREFECT_API_URL") or workspace.served()):
            _embedded.start(workspace)


@contextmanager
def connected(workspace: Workspace) -> Iterator[None]:
    """Make the flows inside the block report to the workspace's Prefect server.

    A full disk or an MLflow server that does not answer fails before any work, with one plain message.
    """
    with explain_faults():
        _require_room(workspace)
        bypass_proxies()
        Registry(workspace, "fmpipe").aliases()
        from prefect import settings

        if other := _other_server(workspace):
            _embedded.stop_if_unused()
        # The environment's telemetry switches come too late if the caller imported Prefect first.
        chosen: dict[Any, Any] = {
            settings.PREFECT_API_URL: other or _embedded.url(workspace),
            settings.PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: False,
            settings.PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: False,
        }
        if served := workspace.served().get("prefect"):
            chosen[settings.PREFECT_UI_URL] = served
        if not other or other.rstrip("/") == f"{served}/api":  # no other server is told the password
            chosen[settings.PREFECT_API_AUTH_STRING] = workspace.password() if other else _embedded.password
        with settings.temporary_settings(chosen), quiet_console():
            yield


def _other_server(workspace: Workspace) -> str | None:
    """Return the API address of a configured server, or else of the `fmpipe serve` on this workspace."""
    from prefect.settings import get_current_settings

    served = workspace.served().get("prefect")
    return get_current_settings().api.url or (served and f"{served}/api")


def _require_room(workspace: Workspace) -> None:
    """Refuse a full disk, on which a Prefect server would report only an internal error."""
    free = shutil.disk_usage(workspace.folder("prefect")).free
    if free < _LEAST_ROOM:
        raise Fault(f"The disk is full: {workspace.root} has {free / 1e6:.1f} MB left. Make room, and run it again.")
