"""What someone on call finds on a run's page in Prefect, and in MLflow from there."""

import re
import time
from datetime import UTC, date, datetime, timedelta

import numpy as np
import prefect
import pytest
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter
from prefect.events.worker import EventsWorker
from prefect.exceptions import TerminationSignal
from prefect.logging.handlers import APILogWorker

import fmpipe
from fmpipe import api
from fmpipe.flows import deployed
from fmpipe.flows.form_terms import FormTerms
from fmpipe.guards.memory import Memory
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import tracked
from fmpipe.reports import views
from fmpipe.reports.parts import markdown
from fmpipe.runtime.terms import command, option, speaking
from fmpipe.scoring.score_table import day_file, scored_days
from tests.logs import DAY, shop
from tests.processes import Site, flow_runs, one_server

pytestmark = pytest.mark.drill

LOG = shop(users=100, rows=6_000, messy=False)


class Page:
    """A finished run, as Prefect's API gives it to the UI."""

    def __init__(self, flow, site, *overrides, **parameters):
        paths = {"job_file": str(site.job), "workspace": str(site.workspace.root)}
        self.state = flow(**paths, overrides=overrides, **parameters, return_state=True)
        APILogWorker.drain_all()
        self.id = self.state.state_details.flow_run_id
        own = {"flow_run_id": {"any_": [self.id]}}
        with prefect.get_client(sync_client=True) as client:
            self.log = "\n".join(line.message for line in client.read_logs(LogFilter.model_validate(own)))
            artifacts = client.read_artifacts(artifact_filter=ArtifactFilter.model_validate(own))
        self.summary = next((each.data for each in artifacts if each.description == "Summary"), None)

    def task_states(self, last):
        """Task runs reach the server as events, so this waits until the one named `last` has ended."""
        EventsWorker.drain_all()
        own = FlowRunFilter.model_validate({"id": {"any_": [self.id]}})
        with prefect.get_client(sync_client=True) as client:
            for _ in range(100):
                found = {run.name.rpartition("-")[0]: run.state for run in client.read_task_runs(flow_run_filter=own)}
                if last in found and found[last].is_final():
                    break
                time.sleep(0.3)
        return {name: state.name for name, state in found.items()}


@pytest.fixture(scope="module")
def site(workspace, tmp_path_factory):
    with one_server(workspace) as prefect_url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FMPIPE_MLFLOW_UI", "http://127.0.0.1:5000")
        site = Site.new(tmp_path_factory.mktemp("site"), prefect_url)
        LOG.to_parquet(site.folder / "log.parquet")
        yield site


@pytest.fixture(scope="module")
def trained(site):
    return Page(deployed.retrain, site)


def test_a_good_run_logs_each_stage_and_links_to_its_report(site, trained):
    assert trained.state.name == "Completed"
    for words in ("Read 6,000 events", "Queries: ", "Fitted lr", "log_loss: valid 0.", "1 is now the champion"):
        assert words in trained.log
    assert trained.log.count("Finished in state") == 1
    run = Registry(site.workspace, "shop").run_of(1)
    assert f"/runs/{run}/artifacts/report.html?workflowType=machine_learning)" in trained.summary
    assert str(site.workspace.root) not in trained.summary
    assert Registry(site.workspace, "shop").client.get_run(run).info.run_name == "version 1: lr"


def test_a_refused_promotion_is_logged_with_its_reason(site, trained):
    refused = Page(deployed.retrain, site, "promotion.margin=0.9")
    assert re.search(r"was not promoted\. \w+.*champion", refused.log)
    assert refused.state.name == "CompletedWithAlerts"
    assert Page(deployed.promote, site, "promotion.margin=0.9").state.name == "CompletedWithAlerts"


def test_alerts_stay_open_on_the_page_and_in_status_until_a_day_is_back_within_its_limit(site, trained):
    shifted = LOG["at"].dt.date.between(DAY + timedelta(1), DAY + timedelta(3))
    LOG.assign(item=np.where(shifted, "a", LOG["item"])).to_parquet(site.folder / "log.parquet")
    job, quiet = fmpipe.load_job(site.job), Page(deployed.daily, site, day=DAY)
    assert (quiet.state.name, "scored" in quiet.log) == ("Completed", True)
    assert "Monitoring report" in quiet.summary
    assert ("/#/models/shop/versions/1" in quiet.summary, "Training" in quiet.summary) == (True, False)
    first = DAY + timedelta(1)
    for day in (first, first, first + timedelta(1)):
        night = Page(deployed.daily, site, "output.guards=warn", day=day)
        assert night.state.name == "CompletedWithAlerts"
        assert re.search(rf"Open since {first}: drift of 'item' is [\d.]+, above its limit of [\d.]+", night.log)
        assert re.search(rf"\| drift \| item \| [\d.]+ \| [\d.]+ \| {first} \|", night.summary)
    found = status(job, site.workspace)
    assert [(each.first_day, each.last_day) for each in found.open_alerts if each.column] == [(first, day)]
    assert "item" in markdown(views.render(found))
    Page(deployed.daily, site, "output.guards=warn", day=DAY + timedelta(4))
    assert [each for each in status(job, site.workspace).open_alerts if each.column] == []


def test_a_run_with_held_days_says_which_it_scored_and_links_to_the_report_that_lists_the_others(site, trained):
    days = [DAY + timedelta(n) for n in range(5)]
    for day in scored_days(table := site.workspace.scores("shop")):
        day_file(table, day).unlink()
    site.workspace.guards("shop").unlink(missing_ok=True)
    LOG.to_parquet(site.folder / "log.parquet")
    score(job := fmpipe.load_job(site.job), site.workspace, days[0])
    fault = LOG["at"].dt.date.isin(days[2:4])
    with Memory.changing(site.workspace, "shop") as memory:  # as if training had ended then
        for each in memory.tables.values():
            each.days = {day: own for day, own in each.days.items() if day <= days[0]}
    LOG.assign(price=LOG["price"].mask(fault, -LOG["price"])).to_parquet(site.folder / "log.parquet")
    page = Page(deployed.daily, site, day=days[4])
    LOG.to_parquet(site.folder / "log.parquet")
    assert page.state.is_failed()
    assert f"rows for {days[1]}, {days[4]} into" in page.log
    assert f"first_day {days[2]}, last_day {days[3]}, release" in page.state.message
    for words in ("Monitoring report", f"| {days[3]} | held | events | price |"):
        assert words in page.summary
    assert {each.day for each in status(job, site.workspace).held} == set(days[2:4])
    site.workspace.guards("shop").unlink()


def test_steps_that_published_stay_completed_when_the_run_then_fails(site, trained):
    page = Page(deployed.backfill, site, "output.min_rows=100000", first_day=DAY - timedelta(1))
    states = page.task_states(last="backfill")
    assert (states["backfill"], states["write-scores"], states["load-events"]) == ("Failed", "Completed", "Completed")


def test_errors_name_the_fields_of_the_form(site, trained):
    page = Page(deployed.backfill, site, first_day=DAY, last_day=DAY - timedelta(1))
    assert f"last_day {DAY - timedelta(1)} is before first_day {DAY}" in page.state.message
    assert ("is before first_day" in page.log, "Traceback" in page.log) == (True, False)
    assert "overrides train.epoch: unknown key" in Page(deployed.train, site, "train.epoch=1").state.message
    with speaking(FormTerms()):
        assert command("score", date=DAY, release=True) == f"the deployment 'backfill' with first_day {DAY}, release"
        assert option("force") == "force_because"
    assert command("score", date=DAY, release=True) == f"`fmpipe score JOB --date {DAY} --release`"


def test_a_future_day_is_refused_without_a_retry_and_without_publishing(site, trained):
    before = status(fmpipe.load_job(site.job), site.workspace).last_scored
    page = Page(deployed.daily, site, "schedule.retries=2", "schedule.retry_seconds=0", day=date.today() + timedelta(9))
    assert ("is in the future" in page.state.message, "Retry" in page.log) == (True, False)
    assert status(fmpipe.load_job(site.job), site.workspace).last_scored == before


def test_a_passing_fault_in_the_promotion_does_not_train_again(site, trained, monkeypatch):
    from fmpipe.pipeline import promote

    faults, registry = [OSError("passing")], Registry(site.workspace, "shop")

    def judge(*arguments, real=promote.judge):
        if faults:
            raise faults.pop()
        return real(*arguments)

    monkeypatch.setattr(promote, "judge", judge)
    before = registry.challenger()
    assert Page(deployed.retrain, site, "schedule.retries=1", "schedule.retry_seconds=0").state.is_completed()
    assert (faults, registry.challenger()) == ([], before + 1)


def test_the_form_promotes_a_named_version(site, trained):
    fmpipe.train(site.job, workspace=site.workspace.root)
    fmpipe.promote(site.job, force=True, reason="a test", workspace=site.workspace.root)
    assert "Version 1 is now the champion" in Page(deployed.promote, site, version=1).summary


def test_a_cancelled_training_is_killed_in_mlflow(site):
    registry = Registry(site.workspace, "shop")
    with pytest.raises(TerminationSignal), tracked(registry, "cancelled", {}) as run:
        raise TerminationSignal(15)
    assert registry.client.get_run(run.id).info.status == "KILLED"


def test_clean_removes_only_this_jobs_old_flow_runs(site, monkeypatch):
    from fmpipe.pipeline import clean

    jobs = [fmpipe.load_job(site.job, {"name": name, "retention.runs": "1 day"}) for name in ("old", "old-2")]
    for job in jobs:
        assert api.clean(job, False, site.workspace).prefect_runs == []
    monkeypatch.setattr(clean, "_ago", lambda duration: duration and datetime.now(UTC))
    assert len(api.clean(jobs[0], False, site.workspace).prefect_runs) == 1
    with prefect.get_client(sync_client=True) as client:
        names = [run.name for run in flow_runs(client, name={"like_": "clean old"})]
    assert sorted(names) == ["clean old", "clean old-2"]
