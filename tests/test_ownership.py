"""What one job and workspace has stored, no other replaces or removes."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

import fmpipe
from fmpipe import api
from fmpipe.pipeline import clean as cleaning
from fmpipe.pipeline.check import check
from fmpipe.pipeline.clean import clean
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.forget import forget
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.reports.views import render
from fmpipe.scoring.score_table import day_file
from fmpipe.storage.workspace import Workspace
from tests.processes import flow_runs
from tests.trained import NEXT, WEEK


def versions(file):
    with duckdb.connect(file) as db:
        return dict(db.sql("SELECT DISTINCT score_date, model_version FROM shop").fetchall())


@pytest.fixture
def file(operated):
    return operated.folder / "bi.duckdb"


@pytest.mark.drill
def test_a_copy_of_the_workspace_does_not_write_the_published_table_until_it_takes_over(operated, file):
    job = operated.job({"output.publish": file})
    assert f"Published to shop in {file}" in render(score(job, operated.space, NEXT))
    before, dev = versions(file), Workspace(shutil.copytree(operated.space.root, operated.folder / "dev"))
    for attempt in (
        lambda: score(job, dev, NEXT, version=1),
        lambda: daily(job, dev, NEXT),
        lambda: api.unscore(job, NEXT, None, dev),
        lambda: forget(job, dev, ["1"]),
        lambda: clean(operated.job({"output.publish": file, "retention.scores": "1 day"}), dev),
    ):
        with pytest.raises(
            fmpipe.UserError, match=f"belongs to the job 'shop' of the workspace {operated.space.root} "
        ):
            attempt()
    assert "Publishing will be refused" in " ".join(check(job, dev).warnings)
    assert versions(file) == before
    score(job, dev, NEXT, version=1, take_over=True)
    assert versions(file)[NEXT] == 1
    with pytest.raises(fmpipe.UserError, match="--take-over"):
        score(job, operated.space, NEXT)


def test_a_moved_workspace_keeps_its_table(operated, file):
    score(job := operated.job({"output.publish": file}), operated.space, NEXT)
    moved = Workspace(operated.space.root.rename(operated.folder / "moved"))
    score(job, moved, NEXT, version=1)
    assert versions(file)[NEXT] == 1


@pytest.mark.drill
def test_a_second_job_is_refused_and_can_score_without_publishing(operated, file, space):
    score(operated.job({"output.publish": file}), operated.space, NEXT)
    before, other = versions(file), operated.job({"name": "rival", "output.publish": file, "output.table": "shop"})
    train(other, space)
    promote(other, space, forced_because="a test")
    with pytest.raises(fmpipe.UserError, match="belongs to the job 'shop'"):
        fmpipe.score(other, NEXT, workspace=space.root)
    assert fmpipe.score(other, NEXT, publish=False, workspace=space.root).published is None
    assert versions(file) == before


@pytest.mark.drill
def test_a_table_that_records_no_writer_belongs_to_the_workspace_whose_ledger_lists_it(operated, file):
    dev = Workspace(shutil.copytree(operated.space.root, operated.folder / "dev"))
    score(job := operated.job({"output.publish": file}), operated.space, NEXT)
    with duckdb.connect(file) as db:
        db.execute("COMMENT ON TABLE shop IS 'Churn scores'")
    ledger = json.loads((path := operated.space.ledger("shop")).read_text())
    days = {day: entry[:2] for day, entry in ledger["days"].items()}
    path.write_text(json.dumps({"format_version": 1, "place": ledger["place"], "days": days}))
    with pytest.raises(fmpipe.UserError, match="another job or workspace has written"):
        score(job, dev, NEXT, version=1)
    score(job, operated.space, NEXT, version=2)
    assert versions(file)[NEXT] == 2
    with duckdb.connect(file) as db:
        assert db.execute("SELECT comment FROM duckdb_tables()").fetchone()[0].startswith("Churn scores\nWritten by")


def test_a_parquet_table_outside_the_workspace_has_an_owner_too(operated, tmp_path):
    job, dev = operated.job({"output.path": tmp_path}), Workspace(tmp_path / "dev")
    before = day_file(score(job, operated.space, NEXT).path, NEXT).read_bytes()
    train(operated.job({"train.seed": 1}), dev)
    promote(job, dev, forced_because="a test")
    for _ in ("as recorded", "as an earlier release left it"):
        with pytest.raises(fmpipe.UserError, match=r"output\.path.*--take-over"):
            score(job, dev, NEXT)
        shutil.rmtree(tmp_path / ".owners", ignore_errors=True)
    assert day_file(tmp_path / "shop", NEXT).read_bytes() == before
    assert score(job, operated.space, WEEK[0]).dates == [WEEK[0]]


@pytest.mark.drill
def test_clean_leaves_the_deleted_experiment_of_another_job(operated):
    other = operated.job({"name": "other"})
    run = train(other, operated.space).run_id
    promote(other, operated.space, forced_because="a test")
    client = operated.registry.client
    client.delete_experiment(client.get_run(run).info.experiment_id)
    cleaned = clean(operated.job({"retention": {"versions": 0, "rollbacks": 0}}), operated.space)
    assert cleaned.versions == [1, 2]
    assert not [path for path in operated.space.root.rglob("*.json") if cleaned.mlflow_runs[0] in path.parts]
    assert Registry(operated.space, "other").exists(1)
    assert score(other, operated.space, NEXT).rows > 0


def test_clean_deletes_only_its_own_workspaces_runs_on_a_shared_prefect_server(operated, space, monkeypatch):
    from prefect import get_client

    from fmpipe.flows.server.connection import connected

    job, staging = operated.job({"name": "shared", "retention.runs": "1 day"}), operated.space
    with connected(space), get_client(sync_client=True) as client:
        monkeypatch.setenv("PREFECT_API_URL", str(client.api_url))
        for each in (space, staging):
            api.clean(job, True, each)
        before = {str(run.id): run.parameters["workspace"] for run in flow_runs(client, name={"like_": "shared"})}
        assert len(before) == 2
        monkeypatch.setattr(cleaning, "_ago", lambda duration: datetime.now(UTC) + timedelta(1))
        assert [before[run] for run in api.clean(job, False, staging).prefect_runs] == [str(staging.root)]
