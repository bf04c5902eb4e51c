"""The Prefect server and the MLflow UI that `fmpipe serve` starts, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from fmpipe.flows.server.connection import prefect_storage
from fmpipe.runtime import child_process
from fmpipe.runtime.errors import UserError
from fmpipe.storage.workspace import Workspace

_SECONDS_TO_START = 300


@dataclass(frozen=True)
class Service:
    url: str
    health: str
    process: "subprocess.Popen[bytes]"
    log: Path

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if httpx.get(self.url + self.health, trust_env=False).is_success:
                    return
            time.sleep(0.3)
        self.fail()

    def fail(self) -> None:
        raise OSError(f"The server at {self.url} is not running. See {self.log}.")

    def interrupt_if_it_ends(self) -> None:
        """Terminate this process if the server ends, so that a supervisor notices and restarts both."""

        def watch() -> None:
            self.process.wait()
            if self.process.stdin and not self.process.stdin.closed:
                os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def prefect_server(workspace: Workspace, port: int | None) -> Iterator[Service]:
    port = _free_port(port, 4200, "--prefect-port")
    settings = prefect_storage(workspace) | {
        "PREFECT_UI_STATIC_DIRECTORY": str(workspace.root / "prefect" / "ui"),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_API_AUTH_STRING": workspace.password(),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default any web page that the user opens could call the API.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port}",
    }
    command = child_process.module_command("prefect", "server", "start", "--host", "127.0.0.1", "--port", port)
    with _started(workspace.folder("logs") / "prefect.log", command, port, "/api/health", settings) as service:
        yield service


@contextmanager
def mlflow_ui(workspace: Workspace, port: int | None) -> Iterator[Service]:
    port = _free_port(port, 5000, "--mlflow-port")
    # With docker on its PATH, MLflow would call it to clean up containers.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PATH": str(Path(sys.executable).parent)}
    command = child_process.module_command("fmpipe.registry.ui", workspace.root, port)
    with _started(workspace.folder("logs") / "mlflow.log", command, port, "/health", settings) as service:
        yield service


@contextmanager
def _started(log: Path, command: list[str], port: int, health: str, settings: dict[str, str]) -> Iterator[Service]:
    log.write_bytes(b"")
    with log.open("a") as file:  # appending goes on at the start once `fmpipe clean` has emptied it
        process = child_process.start_program(command, settings, stdout=file, stderr=file)
    with process:  # leaving it closes stdin, and waits
        yield Service(f"http://127.0.0.1:{port}", health, process, log)


def _free_port(asked: int | None, usual: int, option: str) -> int:
    for port in [asked] if asked else [usual, 0]:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as listener:
            return int(listener.getsockname()[1])
    raise UserError(f"{option}: port {asked} is in use. Choose another.")
