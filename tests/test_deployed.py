"""The flows that `fmpipe serve` deploys, called as a worker calls them. The drills run them under real schedules."""

from datetime import timedelta

import prefect
import pytest
from prefect.client.schemas.filters import ArtifactFilter

from fmpipe.flows import deployed
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.score_table import day_file, read_metadata, scored_days
from tests.logs import DAY
from tests.processes import Site, one_server


@pytest.fixture(scope="module")
def site(workspace, tmp_path_factory):
    with one_server(workspace) as prefect_url:
        yield Site.new(tmp_path_factory.mktemp("site"), prefect_url)


def summary_of(flow, site, **parameters):
    """Run the flow, and return the text of the summary on its page."""
    state = flow(job_file=str(site.job), workspace=str(site.workspace.root), **parameters, return_state=True)
    state.result()
    own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [state.state_details.flow_run_id]}})
    with prefect.get_client(sync_client=True) as client:
        found = {each.key or each.type: each.data for each in client.read_artifacts(artifact_filter=own)}
    assert found["progress"] == 100
    return found[f"shop-{flow.name}"]


@pytest.mark.drill
def test_each_flow_does_its_work_with_the_parameters_of_its_form(site, hook):
    table, registry = site.workspace.scores("shop"), Registry(site.workspace, "shop")
    assert "Version 1 is now the champion" in summary_of(deployed.retrain, site)
    assert "Trained fm " in summary_of(deployed.train, site, model="fm", as_of=DAY + timedelta(3))
    assert registry.client.get_run(registry.run_of(2)).data.params["data.as_of"] == "2024-04-18"
    assert "Forced: a test" in summary_of(deployed.promote, site, force_because=" a test ")

    summary_of(deployed.backfill, site, first_day=DAY, last_day=DAY + timedelta(1), version=1)
    assert "Monitored 3 days" in summary_of(deployed.daily, site, day=DAY + timedelta(2))
    assert [read_metadata(day_file(table, day))["model"] for day in scored_days(table)] == ["shop/1"] * 2 + ["shop/2"]

    assert "Rolled back from version 2: why" in summary_of(deployed.rollback, site, reason="why")
    assert "lr is best" in summary_of(deployed.compare, site, models=["lr"])
    strict = ["promotion.margin=0.9", f"schedule.webhook={hook.url}"]
    assert "Version 4 was not promoted" in summary_of(deployed.retrain, site, overrides=strict)
    assert [message["text"].splitlines()[0] for message in hook.messages] == ["shop: version 4 was not promoted"]
    assert registry.aliases() == {"champion": 1, "challenger": 4}


def test_a_failure_is_notified_even_if_the_job_file_cannot_be_read(site, hook, monkeypatch):
    monkeypatch.setenv("FMPIPE_WEBHOOK", hook.url)
    with pytest.raises(UserError, match="Did you mean 'epochs'"):
        summary_of(deployed.train, site, overrides=["train.epoch=1"])
    with pytest.raises(UserError, match="is before"):
        summary_of(deployed.backfill, site, first_day=DAY, last_day=DAY - timedelta(1))
    subjects = [message["text"].splitlines()[0] for message in hook.messages]
    assert subjects == [f"{site.job}: train failed", "shop: backfill failed"]
