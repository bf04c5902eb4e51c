"""Real processes on loopback, and a job whose log runs up to today."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import httpx
import pandas as pd
import psutil

from fmpipe.storage.workspace import Workspace
from tests.logs import DAYS, START, shop

JOB = """
name = "shop"
events = { path = "log.parquet", entity = "user", time = "at", id = "id", known_at = "known", timezone = "%s" }
features = { categorical = ["item"], numeric = ["price"] }
target = { kind = "binary", column = "clicked" }
train = { epochs = 3, ensemble = 1 }
schedule = { retrain = "" }
"""

# A zone whose date differs from UTC's right now, and whose midnight is at least an hour away.
ZONE = "Etc/GMT-14" if datetime.now(UTC).hour >= 11 else "Etc/GMT+12"
TODAY = pd.Timestamp.now(ZONE).date()


def write_files(folder):
    log, shift = shop(messy=False), pd.Timestamp(TODAY) - START - pd.Timedelta(days=DAYS - 1)
    log.assign(at=log["at"] + shift, known=log["known"] + shift).to_parquet(folder / "log.parquet")
    (folder / "job.toml").write_text(JOB % ZONE)
    return folder / "job.toml"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def listening_addresses():
    """Of this process and all below it."""
    found = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.Error):
            found |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return found


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            if found := condition():
                return found
        time.sleep(0.5)
    raise TimeoutError("the condition never held")


def module(*arguments):
    return [sys.executable, "-m", *map(str, arguments)]


@contextmanager
def running(command, log, **options):
    with log.open("a") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):  # a Prefect worker stays if a shell has it ignore SIGINT
            process.wait(60)
        process.kill()
        process.wait()


class Prefect:
    def __init__(self, port, password):
        self.url, self.password, self.auth = f"http://127.0.0.1:{port}", password, tuple(password.split(":", 1))

    def call(self, method, path, **body):
        url = f"{self.url}/api/{path}"
        while (reply := httpx.request(method, url, json=body, auth=self.auth, timeout=30)).status_code == 503:
            time.sleep(0.5)  # SQLite is busy, and Prefect's own client would retry too
        return reply.raise_for_status().json()

    def deployment(self, flow):
        return until(lambda: self.call("GET", f"deployments/name/{flow}/shop"))

    def run(self, flow, **parameters):
        started = self.call("POST", f"deployments/{self.deployment(flow)['id']}/create_flow_run", parameters=parameters)
        return self.finished(started["id"])

    def finished(self, run_id):
        ends = ("COMPLETED", "FAILED", "CRASHED")
        run = until(lambda: (run := self.call("GET", f"flow_runs/{run_id}"))["state_type"] in ends and run)
        assert run["state_type"] == "COMPLETED", run["state"]["message"]
        return run

    def artifacts(self, run):
        found = self.call("POST", "artifacts/filter", artifacts={"flow_run_id": {"any_": [run["id"]]}})
        return {artifact["type"]: artifact["data"] for artifact in found}


class Served:
    """A folder with the job, for `fmpipe serve` to run in."""

    def __init__(self, folder):
        self.folder, self.job, self.ports = folder, write_files(folder), (free_port(), free_port())
        workspace = Workspace(folder / "workspace")
        self.prefect, self.table = Prefect(self.ports[0], workspace.password()), workspace.scores("shop")

    def command(self, name, *arguments):
        return subprocess.run(module("fmpipe", name, self.job, *arguments), cwd=self.folder, check=False).returncode

    @contextmanager
    def serving(self, *keys, others=()):
        ports = ["--prefect-port", self.ports[0], "--mlflow-port", self.ports[1]]
        command, log = (
            module("fmpipe", "serve", self.job, *others, *ports, *(f"--set={key}" for key in keys)),
            self.folder / "serve.log",
        )
        log.write_text("")
        with running(command, log, cwd=self.folder) as process:
            until(lambda: "Serving" in log.read_text() or process.poll() is not None)
            assert f"Prefect: {self.prefect.url}" in log.read_text()
            yield process
        until(lambda: not any(map(listens, self.ports)), 30)


@contextmanager
def browser_page(prefect=None, width=1200, height=725):
    """A page of a browser that can reach only loopback, signed in to both servers."""
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_here])
        credentials = dict(zip(("username", "password"), prefect.auth, strict=True)) if prefect else None
        page = browser.new_context(viewport={"width": width, "height": height}, http_credentials=credentials).new_page()
        if prefect:
            page.goto(f"{prefect.url}/v2/")
            page.locator("input[type=password]").fill(prefect.password)
            page.keyboard.press("Enter")
            expect(page.locator("input[type=password]")).to_have_count(0, timeout=30_000)
        yield page
