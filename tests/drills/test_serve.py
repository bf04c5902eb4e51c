"""`fmpipe serve` with its real servers: schedules, downtime, a work pool and the browser."""

import os
import shutil
import time
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect

import fmpipe
from fmpipe.flows.server.connection import prefect_storage
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.scoring.score_table import day_file, scored_days
from fmpipe.storage.workspace import Workspace
from tests.drills.servers import TODAY, Served, browser_page, module, running, until

pytestmark = pytest.mark.drill


@pytest.fixture
def site(tmp_path):
    return Served(tmp_path)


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


def test_both_servers_need_the_password_and_commands_find_it(site, monkeypatch):
    mlflow = f"http://127.0.0.1:{site.ports[1]}"
    with site.serving():
        for url in (
            f"{site.prefect.url}/api/admin/version",
            mlflow,
            f"{mlflow}/api/2.0/mlflow/registered-models/search",
        ):
            tries = (None, ("fmpipe", "wrong"), site.prefect.auth)
            assert [httpx.get(url, auth=auth).status_code for auth in tries] == [401, 401, 200]
        monkeypatch.setenv("PREFECT_API_URL", f"{site.prefect.url}/api")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow)
        assert site.command("clean") == 0
        events = {"filter": {"event": {"prefix": ["prefect.task-run."]}}}  # they come over a WebSocket
        assert until(lambda: site.prefect.call("POST", "events/filter", **events)["events"], 30)
    printed = [file.read_text() for file in site.folder.rglob("*.log")]
    assert str(site.folder / "workspace" / "password") in "".join(printed)
    assert site.prefect.auth[1] not in "".join(printed)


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
    names = ("PREFECT_API_AUTH_STRING", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
    shared |= zip(names, (site.prefect.password, *site.prefect.auth), strict=True)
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
    with site.serving("schedule.score=0 0 * * *"), browser_page(site.prefect) as page:  # today is due at any hour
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


def waiting_run(site):
    """Start a daily run that waits for a marker, and return it with its process."""
    waits = ["schedule.marker=never/{date}", "schedule.retry_seconds=3000"]
    path = f"deployments/{site.prefect.deployment('daily')['id']}/create_flow_run"
    run = site.prefect.call("POST", path, parameters={"overrides": waits})
    logs = {"logs": {"flow_run_id": {"any_": [run["id"]]}}}
    until(lambda: any("Retry 1" in line["message"] for line in site.prefect.call("POST", "logs/filter", **logs)))
    return run


def test_after_its_host_is_killed_a_run_is_crashed_its_slot_freed_and_its_day_filled(site, hook):
    assert site.command("train") == site.command("promote", "--force", "--reason=a test") == 0
    keys = ["schedule.score=0 0 29 2 *", f"schedule.webhook={hook.url}"]
    with site.serving(*keys) as process:
        run = waiting_run(site)
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            each.kill()
    (site.folder / "never").mkdir()
    (site.folder / "never" / str(TODAY)).touch()
    assert list(site.folder.glob("workspace/prefect/concurrency_leases/*-*.json"))
    with site.serving(*keys):
        until(lambda: site.prefect.call("GET", f"flow_runs/{run['id']}")["state_type"] == "CRASHED", 300)
        until(lambda: scored_days(site.table) == [TODAY])
    assert "shop: daily crashed" in hook.messages[0]["text"]


def test_a_run_outlives_a_restart_of_the_prefect_server_and_the_next_one_gets_its_slot(site):
    assert site.command("train") == site.command("promote", "--force", "--reason=a test") == 0
    settings, url = prefect_storage(Workspace(site.folder / "workspace")), f"{site.prefect.url}/api"
    start = module("prefect", "server", "start", "--no-ui", "--host", "127.0.0.1", "--port", site.ports[0])
    server = partial(running, start, site.folder / "prefect.log", env=os.environ | settings)
    serve = module("fmpipe", "serve", site.job, "--mlflow-port", site.ports[1], "--set=schedule.score=0 0 29 2 *")
    with ExitStack() as first:
        first.enter_context(server())
        until(lambda: site.prefect.call("GET", "health"))
        with running(serve, site.folder / "serve.log", cwd=site.folder, env=os.environ | {"PREFECT_API_URL": url}):
            run, began = waiting_run(site), time.monotonic()
            first.close()
            with server():
                until(lambda: site.prefect.call("GET", "health"))
                time.sleep(max(began + 330 - time.monotonic(), 0))  # past its lease's renewal, and the watchdog's limit
                assert site.prefect.call("GET", f"flow_runs/{run['id']}")["state_type"] == "RUNNING"
                site.prefect.call("POST", f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
                site.prefect.run("daily")
    assert scored_days(site.table) == [TODAY]


def test_a_training_that_is_cancelled_is_killed_in_mlflow(site):
    with site.serving("train.epochs=100000", "train.patience=100000"):
        run = site.prefect.call("POST", f"deployments/{site.prefect.deployment('train')['id']}/create_flow_run")
        until(lambda: list(site.folder.glob("workspace/cache/shop/train/*/checkpoints/*/*/*.pt")))
        site.prefect.call("POST", f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
        client = Registry(Workspace(site.folder / "workspace"), "shop").client
        assert until(lambda: client.search_runs(["1"], "attributes.status != 'RUNNING'"))[0].info.status == "KILLED"


def test_the_default_schedule_crosses_a_tick_for_a_forecast_and_for_a_label_on_events_and_a_stop_loses_no_training(
    site, hook
):
    """The log ends last night, as an export's does."""
    log = pd.read_parquet(file := site.folder / "log.parquet")
    log[log["at"].dt.date < TODAY].assign(known=log["at"]).to_parquet(file)
    label = site.job.read_text().replace('"clicked" }', '"clicked", as_of = "event" }')
    forecast = label.replace('"shop"', '"lapse"').replace(
        'column = "clicked", as_of = "event"', 'aggregate = "count(*) > 1", horizon = "3 days"'
    )
    site.job.write_text(label)
    (other := site.folder / "lapse.toml").write_text(forecast)
    space, endless = Workspace(site.folder / "workspace"), ["train.epochs=100000", "train.patience=100000"]
    for job in map(fmpipe.load_job, (site.job, other)):
        train(job, space)
        promote(job, space, forced_because="a test")
    with site.serving("schedule.score=* * * * *", f"schedule.webhook={hook.url}", others=[other]):
        until(lambda: scored_days(site.table) and scored_days(space.scores("lapse")))
        assert scored_days(site.table) == [TODAY - timedelta(1)]
        assert scored_days(space.scores("lapse")) == [TODAY]
        path = f"deployments/{site.prefect.deployment('train')['id']}/create_flow_run"
        site.prefect.call("POST", path, parameters={"overrides": endless})
        until(lambda: list(site.folder.glob("workspace/cache/shop/train/*/checkpoints/*/*/*.pt")))
    assert "shop: train was stopped" in [message["text"].splitlines()[0] for message in hook.messages]
