"""`fmpipe serve` with its real servers: schedules, downtime, a work pool and the browser."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from fmpipe.scoring.score_table import day_file, scored_days
from tests.drills.servers import TODAY, Prefect, free_port, listens, module, running, until, write_files

pytestmark = pytest.mark.drill


class Site:
    def __init__(self, folder):
        self.folder, self.job, self.ports = folder, write_files(folder), (free_port(), free_port())
        self.prefect, self.table = Prefect(self.ports[0]), folder / "workspace" / "scores" / "shop"

    def command(self, name, *arguments):
        return subprocess.run(module("fmpipe", name, self.job, *arguments), cwd=self.folder, check=False).returncode

    @contextmanager
    def serving(self, *keys):
        ports = ["--prefect-port", self.ports[0], "--mlflow-port", self.ports[1]]
        command, log = (
            module("fmpipe", "serve", self.job, *ports, *(f"--set={key}" for key in keys)),
            self.folder / "serve.log",
        )
        log.write_text("")
        with running(command, log, cwd=self.folder) as process:
            until(lambda: "Serving" in log.read_text() or process.poll() is not None)
            assert f"Prefect: {self.prefect.url}" in log.read_text()
            yield process
        until(lambda: not any(map(listens, self.ports)), 30)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_scheduled_run_writes_its_day_and_a_restart_fills_the_gap(site):
    week = [TODAY - timedelta(back) for back in range(6, -1, -1)]
    assert site.command("run", "--date", week[-2]) == 0
    shutil.rmtree(site.table)  # with no day scored, only the schedule starts a run
    with site.serving("schedule.score=* * * * *") as process:
        scheduled = {"tags": {"all_": ["auto-scheduled"]}, "state": {"type": {"any_": ["COMPLETED"]}}}
        run = until(lambda: site.prefect.call("POST", "flow_runs/filter", flow_runs=scheduled))[0]
        assert scored_days(site.table) == [TODAY]
        assert (run["name"], site.prefect.artifacts(run)["progress"]) == ("daily shop", 100)
        assert f"http://127.0.0.1:{site.ports[1]}/#/experiments/" in site.prefect.artifacts(run)["markdown"]
        assert site.command("score", "--date", week[0]) == 0
        assert site.prefect.call("POST", "flow_runs/filter", flow_runs={"name": {"any_": ["score shop"]}})
        # Runs from before the server started are in its database too.
        assert site.prefect.call("POST", "flow_runs/filter", flow_runs={"name": {"any_": ["run shop"]}})
    assert process.returncode == 0
    for day in week[1:]:
        day_file(site.table, day).unlink(missing_ok=True)
    assert site.command("status", "--check") == 1
    with site.serving("schedule.score=0 0 * * *") as process:
        until(lambda: scored_days(site.table) == week)
        assert [each["schedule"]["cron"] for each in site.prefect.deployment("daily")["schedules"]] == ["0 0 * * *"]
        assert site.command("status", "--check") == 0
        process.kill()  # even this leaves no server


def test_a_run_that_is_killed_is_reported(site, hook):
    endless = ["train.epochs=100000", "train.patience=100000"]
    with site.serving(f"schedule.webhook={hook.url}", *endless) as process:
        site.prefect.call("POST", f"deployments/{site.prefect.deployment('train')['id']}/create_flow_run")
        until(lambda: list(site.folder.glob("workspace/cache/shop/train/*/features.json")))
        (run,) = (
            child
            for child in psutil.Process(process.pid).children()
            if "fmpipe.runtime.child_process" not in child.cmdline()
        )
        run.kill()
        assert "shop: train crashed" in until(lambda: hook.messages, 90)[0]["text"]


def test_training_goes_through_a_work_pool_with_the_model_as_a_parameter(site, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("worker")
    shared = {"PREFECT_API_URL": f"{site.prefect.url}/api", "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{site.ports[1]}"}
    worker = module("prefect", "worker", "start", "--pool", "gpu", "--type", "process")
    with (
        site.serving("schedule.train_pool=gpu"),
        running(worker, elsewhere / "log", cwd=elsewhere, env=os.environ | shared),
    ):
        run = site.prefect.run("train", model="dcnv2", workspace=str(elsewhere / "workspace"))
        assert (run["name"], run["work_pool_name"]) == ("train shop dcnv2", "gpu")
        assert "Trained dcnv2" in site.prefect.artifacts(run)["markdown"]
        assert not list(site.folder.glob("workspace/scratch/*")) + list(elsewhere.glob("workspace/scratch/*"))
        assert "Version 1 is now the champion" in site.prefect.artifacts(site.prefect.run("promote"))["markdown"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_backfill_starts_from_the_form_and_mlflow_shows_the_champion(site):
    days, pictures = [TODAY - timedelta(back) for back in (3, 2)], Path(os.environ.get("SCREENSHOTS", site.folder))
    assert site.command("run") == 0
    with site.serving(), sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_here])
        page = browser.new_page(viewport={"width": 1200, "height": 725})
        page.goto(f"{site.prefect.url}/v2/deployments/deployment/{site.prefect.deployment('backfill')['id']}/run")
        page.get_by_role("tab", name="date").click()
        for day in days:
            page.get_by_text("Pick a date").first.click()
            page.get_by_placeholder("yyyy-MM-dd").fill(str(day))
            page.keyboard.press("Enter")
            page.keyboard.press("Escape")
            expect(page.get_by_role("dialog")).to_have_count(0)
        page.screenshot(path=pictures / "backfill.png")
        page.get_by_role("button", name="Submit").click()
        asked = {"flows": {"name": {"any_": ["backfill"]}}}
        run = site.prefect.finished(until(lambda: site.prefect.call("POST", "flow_runs/filter", **asked))[0]["id"])
        assert scored_days(site.table) == [*days, TODAY]
        page.goto(f"{site.prefect.url}/v2/runs/flow-run/{run['id']}?tab=Artifacts")
        expect(page.get_by_text("shop-backfill").first).to_be_visible(timeout=30_000)
        page.screenshot(path=pictures / "run.png")

        page.set_viewport_size({"width": 1500, "height": 500})
        page.goto(f"http://127.0.0.1:{site.ports[1]}/#/models")
        expect(page.get_by_role("row").filter(has_text="shop")).to_contain_text("champion", timeout=60_000)
        page.keyboard.press("Escape")  # MLflow's welcome
        expect(page.get_by_role("dialog")).to_have_count(0)
        page.screenshot(
            path=pictures / "mlflow.png", animations="disabled", clip={"x": 0, "y": 0, "width": 1112, "height": 290}
        )
