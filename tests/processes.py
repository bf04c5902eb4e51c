"""Commands in processes of their own, forked from one that has done the seconds of imports."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from fmpipe.flows.server.connection import connected
from fmpipe.storage.workspace import Workspace
from tests.logs import shop

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preloaded"])

JOB = """
name = "shop"
events = { path = "log.parquet", entity = "user", time = "at", id = "id", known_at = "known" }
features = { categorical = ["item"], numeric = ["price"], summaries = false }
target = { kind = "binary", column = "clicked" }
split = { valid_from = "2024-04-01", test_from = "2024-04-10" }
model = { name = "lr" }
train = { epochs = 2, ensemble = 1, learning_rate = 0.05 }
promotion = { margin = -0.9, confidence = 0 }
"""
"""Any of its models passes the gate."""
_PASSWORDS = {}


@contextmanager
def one_server(workspace):
    """Flows of any workspace report to the embedded server of this one. Gives its address."""
    from prefect.settings import get_current_settings

    with connected(Workspace(workspace)):
        api = get_current_settings().api
        _PASSWORDS[api.url] = api.auth_string.get_secret_value()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PREFECT_API_AUTH_STRING", _PASSWORDS[api.url])
            yield api.url


def flow_runs(client, **wanted):
    """The runs that match a filter. The server applies it, since it holds other tests' runs and lists only 200."""
    from prefect.client.schemas.filters import FlowRunFilter

    return client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted))


@dataclass(frozen=True)
class Site:
    """A folder with a tiny job, its log and its workspace."""

    folder: Path
    prefect: str | None
    """Without it, each command starts its embedded server."""

    @classmethod
    def new(cls, folder, prefect):
        folder.mkdir(parents=True, exist_ok=True)
        shop(rows=600, users=12, messy=False).to_parquet(folder / "log.parquet")
        (folder / "job.toml").write_text(JOB)
        return cls(folder, prefect)

    @property
    def job(self):
        return self.folder / "job.toml"

    @property
    def workspace(self):
        return Workspace(self.folder / "workspace")

    def start(self, command, before=None):
        """`before` is called in the new process."""
        handle, output = tempfile.mkstemp(".log", dir=self.folder)
        os.close(handle)
        process = FORKS.Process(target=_perform, args=[self, command, output, before, _PASSWORDS.get(self.prefect)])
        process.start()
        return Started(process, Path(output))

    def run(self, command, before=None):
        return self.start(command, before).end()

    def must(self, *commands):
        """Run these at the same time."""
        ends = [started.end() for started in list(map(self.start, commands))]
        assert [status for status, _ in ends] == [0] * len(ends), ends
        return [output for _, output in ends]


@dataclass(frozen=True)
class Started:
    process: multiprocessing.Process
    output: Path

    def end(self):
        """The exit status, and all that was printed."""
        self.process.join(600)
        self.process.kill()
        return self.process.exitcode, self.output.read_text()


def set_environment(**settings):
    os.environ.update(settings)


def small_disk(folder, kilobytes, **settings):
    """Mount a file system with this much room over the folder. Only this process sees it."""
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    Path(folder).mkdir(parents=True, exist_ok=True)
    assert libc.unshare(0x10000000 | 0x20000) == 0  # CLONE_NEWUSER | CLONE_NEWNS
    for name, text in {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}.items():
        Path("/proc/self", name).write_text(text)
    assert libc.mount(b"none", os.fsencode(folder), b"tmpfs", 0, f"size={kilobytes + 4}k".encode()) == 0
    Path(folder, "filler").write_bytes(bytes(4096))  # a size of 0 would mean no limit
    os.environ.update(settings)


needs_small_disks = pytest.mark.skipif(
    subprocess.run("unshare --map-root-user --mount true", shell=True, capture_output=True).returncode != 0,
    reason="this system gives a process no mounts of its own",
)


def _perform(site, command, output, before, password):
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    from fmpipe.cli.app import app

    os.chdir(site.folder)
    with Path(output).open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    if before:
        before()
    verb, *options = command.split()
    with temporary_settings({PREFECT_API_URL: site.prefect, PREFECT_API_AUTH_STRING: password} if site.prefect else {}):
        app([verb, "job.toml", *options])
