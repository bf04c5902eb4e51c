import sqlite3
import tomllib

import pytest

import fmpipe
from fmpipe import api
from fmpipe.models.catalog import with_model
from fmpipe.pipeline.train import train
from fmpipe.pipeline.tune import tune
from fmpipe.registry.store import Registry
from fmpipe.reports.views import render
from fmpipe.storage.workspace import Workspace
from tests.logs import DAY, job_over, shop, with_candidates


@pytest.mark.drill
def test_compare_ranks_by_validation_survives_a_failure_and_registers_the_winner(workspace, tmp_path):
    changes = {"name": "Many_models", "train.epochs": 3, "model.fusion_heads": 7} | with_candidates(tmp_path)
    job, space = job_over(tmp_path, shop(), changes), Workspace(workspace)
    result = api.compare(job, ["lr", "finalmlp", "fnn", "deepfm"], None, space)
    losses = [standing.metrics.valid["log_loss"] for standing in result.leaderboard]
    assert (len(losses), losses, list(result.failed)) == (3, sorted(losses), ["finalmlp"])
    assert "multiples of fusion_heads" in render(result)[2]
    best, client = result.leaderboard[0], Registry(space, job.name).client
    assert best.intervals["test"]["auc"][0] < best.metrics.test["auc"] < best.intervals["test"]["auc"][1]
    assert client.get_model_version_by_alias(job.name, "challenger").run_id == best.run_id
    assert {client.get_run(each.run_id).data.tags["mlflow.parentRunId"] for each in result.leaderboard} == {
        result.run_id
    }
    with sqlite3.connect(workspace / "prefect" / "prefect.db") as db:
        ((text,),) = db.execute("SELECT data FROM artifact WHERE key = 'many-models-leaderboard'")
    assert f"| {result.winner} | {losses[0]:.4f}" in text
    assert fmpipe.score(job, DAY, version=result.version, workspace=workspace).rows > 0


@pytest.mark.drill
def test_tune_resumes_prunes_and_prints_settings_that_repeat_its_result(space, tmp_path):
    changes = {"name": "tuned", "model.name": "deepfm", "train.epochs": 2, "train.learning_rate": 1e-5}
    job = job_over(tmp_path, shop(), changes | {"features.summaries": False})
    first = tune(job, space, minutes=0.0)
    assert (first.completed, first.toml) == (1, "")
    more = tune(job, space, trials=11)
    assert (more.completed + more.pruned, more.pruned > 0, more.loss < first.loss) == (12, True, True)
    keys = tomllib.loads(render(more)[0])
    again = train(with_model(job, "deepfm", keys["model"]["deepfm"], keys["train"]), space)
    assert again.metrics.valid["log_loss"] == pytest.approx(more.loss)
