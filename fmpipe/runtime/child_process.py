"""Child processes that end with their parent, even after `kill -9`.

The parent holds a pipe to the child's stdin, which the system closes however the parent ends. Our own children wait
for that with `on_parent_exit`. Other programs are started through this module: `python -m` it with their command.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

_SECONDS_TO_STOP = 10


def module_command(module: str, *arguments: object) -> list[str]:
    """Return the command that runs a Python module, with the current folder left off the import path."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def start(command: list[str], environment: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a child that calls `on_parent_exit`, with more environment variables. Close its stdin to stop it."""
    return subprocess.Popen(command, stdin=subprocess.PIPE, env={**os.environ, **environment}, **options)


def start_program(command: list[str], environment: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start any program under a supervisor that stops it, with all its children, when its stdin closes."""
    return start(module_command(__name__, *command), environment, start_new_session=True, **options)


def on_parent_exit(stop: Callable[[], object]) -> None:
    """Call `stop` from a thread as soon as stdin closes."""

    def wait() -> None:
        os.read(0, 1)
        stop()

    threading.Thread(target=wait, daemon=True).start()


def _supervise(command: list[str]) -> int:
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def stop() -> None:
        os.killpg(program.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            program.wait(_SECONDS_TO_STOP)
        program.kill()

    on_parent_exit(stop)
    status = program.wait()
    with suppress(ProcessLookupError):
        os.killpg(program.pid, signal.SIGKILL)
    return status


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:]))
