"""Deployments and their runs on a real Prefect server. The drills start `fmpipe serve` itself."""

import uuid
from datetime import UTC, datetime, timedelta

import httpx
import prefect
import pytest
from prefect.events.worker import EventsWorker
from prefect.states import Cancelled, Pending, Running

import fmpipe
from fmpipe.flows import heartbeats
from fmpipe.flows.heartbeats import has_heartbeat
from fmpipe.flows.server import serving
from fmpipe.flows.server.deployments import apply, deployments_of
from fmpipe.flows.server.watchdog import Watched, crash_silent_runs, restart_stopped_runs
from fmpipe.scoring.score_table import day_file
from fmpipe.storage.workspace import Workspace
from tests.drills.servers import until
from tests.logs import DAY
from tests.processes import Site, flow_runs, one_server


@pytest.fixture(scope="module")
def site(workspace, tmp_path_factory):
    with one_server(workspace) as url:
        yield Site.new(tmp_path_factory.mktemp("site"), url)


def runs_of(client, deployment):
    return [run for run in flow_runs(client, deployment_id={"any_": [deployment]}) if not run.auto_scheduled]


def test_the_embedded_server_refuses_a_request_without_its_password(site):
    assert httpx.post(f"{site.prefect}/flow_runs/filter", trust_env=False).status_code == 401


def test_a_workspaces_password_is_its_own_lasts_and_is_for_its_owner_alone(tmp_path):
    password, file = Workspace(tmp_path).password(), tmp_path / "password"
    assert (file.read_text(), file.stat().st_mode & 0o777) == (password, 0o600)
    file.chmod(0o644)
    assert (Workspace(tmp_path).password(), file.stat().st_mode & 0o777) == (password, 0o600)
    file.write_text("\n")
    assert len({"", password, Workspace(tmp_path).password()}) == 3


def test_runs_that_wait_in_a_copy_are_sent_to_the_copy(site, tmp_path):
    def deploy(space):
        job = fmpipe.load_job(site.job, {"name": "moved", "schedule.score": "0 0 29 2 *"})
        apply(next(deployments_of(site.job, job, [], space)))

    with prefect.get_client(sync_client=True) as client:
        deploy(site.workspace)
        run = client.create_flow_run_from_deployment(client.read_deployment_by_name("daily/moved").id)
        deploy(copy := Workspace(tmp_path))
        assert client.read_flow_run(run.id).parameters["workspace"] == str(copy.root)


def test_deployments_lose_the_schedule_and_the_pool_that_the_job_has_lost(site):
    def retrain(schedule):
        job = fmpipe.load_job(site.job, {"name": "edited", "schedule": schedule})
        stored = apply(list(deployments_of(site.job, job, [], site.workspace))[1])
        with prefect.get_client(sync_client=True) as client:
            found = client.read_deployment(stored)
        return [each.schedule.cron for each in found.schedules], found.work_pool_name, bool(found.job_variables)

    assert retrain({"retrain": "0 0 29 2 *", "train_pool": "gpu"}) == (["0 0 29 2 *"], "gpu", True)
    assert retrain({"retrain": ""}) == ([], None, False)


@pytest.mark.drill
def test_a_silent_run_is_crashed_and_started_again_once_and_one_with_heartbeats_is_not(site, hook):
    job = fmpipe.load_job(site.job, {"name": "silent", "schedule": {"score": "0 0 29 2 *", "webhook": hook.url}})
    stored, start = apply(next(deployments_of(site.job, job, [], site.workspace))), datetime.now(UTC)

    def state_after(run, minutes, up_for=60):
        now = start + timedelta(minutes=minutes)
        crash_silent_runs({stored: Watched(job, "daily")}, now - timedelta(minutes=up_for), now)
        return client.read_flow_run(run.id).state_name

    def started(run):
        assert client.set_flow_run_state(run.id, Pending()).status.value == "ACCEPT"  # so its slot was free
        client.set_flow_run_state(run.id, Running())
        return run

    def reruns():
        return [run for run in runs_of(client, stored) if "rerun" in run.tags]

    with prefect.get_client(sync_client=True) as client:
        run = started(client.create_flow_run_from_deployment(stored, parameters={"day": "2024-04-15"}))
        beat = {
            "event": "prefect.flow-run.heartbeat",
            "id": str(uuid.uuid4()),
            "occurred": str(start + timedelta(minutes=5)),
        }
        client.request(
            "POST", "/events", json=[beat | {"resource": {"prefect.resource.id": f"prefect.flow-run.{run.id}"}}]
        )
        until(lambda: has_heartbeat(client, run.id, start, start), 30)
        assert [state_after(run, 6), state_after(run, 10, up_for=1)] == ["Running"] * 2
        assert (state_after(run, 10), "daily crashed" in hook.messages[0]["text"]) == ("Crashed", True)
        (again,) = reruns()
        assert (again.parameters["day"], state_after(started(again), 10), len(reruns())) == ("2024-04-15", "Crashed", 1)


def test_a_run_shows_that_it_is_alive_without_a_websocket(site, monkeypatch):
    monkeypatch.setattr(EventsWorker, "send", lambda *_: None)  # all that Prefect sends over one
    monkeypatch.setattr(heartbeats, "_SECONDS_APART", 0.05)

    @prefect.flow
    def waiting():
        run, now = prefect.runtime.flow_run.id, datetime.now(UTC)
        with heartbeats.heartbeats(), prefect.get_client(sync_client=True) as client:
            return until(lambda: has_heartbeat(client, run, now, now), 30)

    assert waiting()


def test_a_restart_leaves_a_paused_schedule_paused_and_catches_up_only_on_one_that_is_not(site):
    job = fmpipe.load_job(site.job, {"name": "paused"})
    (file := day_file(site.workspace.scores("paused"), DAY)).parent.mkdir(parents=True)
    file.touch()

    def restarted():
        stored = apply(next(deployments_of(site.job, job, [], site.workspace)))
        serving._catch_up(job, site.workspace)
        return client.read_deployment(stored)

    with prefect.get_client(sync_client=True) as client:
        first = restarted()
        assert len(runs_of(client, first.id)) == 1
        client.update_deployment_schedule(first.id, first.schedules[0].id, active=False)
        assert not restarted().schedules[0].active
        assert len(runs_of(client, first.id)) == 1


def test_a_run_that_a_stop_cuts_short_is_reported_and_scheduled_again_and_one_that_a_person_cancelled_is_not(
    site, hook
):
    job, began = fmpipe.load_job(site.job, {"name": "stopped", "schedule.webhook": hook.url}), datetime.now(UTC)
    stored = apply(list(deployments_of(site.job, job, [], site.workspace))[2])
    with prefect.get_client(sync_client=True) as client:
        for model, message in {"fm": "Runner is shutting down.", "lr": None}.items():
            client.create_flow_run_from_deployment(
                stored, parameters={"model": model}, state=Cancelled(message=message)
            )
        for _ in range(2):
            restart_stopped_runs({stored: Watched(job, "train")}, began)
        assert [run.parameters["model"] for run in runs_of(client, stored) if run.state.is_scheduled()] == ["fm"]
    assert [message["text"].splitlines()[0] for message in hook.messages] == ["stopped: train was stopped"]
