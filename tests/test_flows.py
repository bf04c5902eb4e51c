"""The public functions, on a real Prefect server and MLflow store."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from datetime import timedelta

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import fmpipe
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.run import run
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.scoring.score_table import day_file, replacing, write_parts
from fmpipe.storage.workspace import Workspace
from tests.logs import DAY, FORECAST, PLAIN, job_over, shop, with_candidates
from tests.stages import assert_same

LOG = shop()
GOOD = {"train.epochs": 4}


def registry(workspace, name):
    return Registry(Workspace(workspace), name)


@pytest.fixture(scope="module")
def ran(workspace, tmp_path_factory):
    job = job_over(tmp_path_factory.mktemp("shop"), LOG, GOOD)
    return job, fmpipe.run(job, "2024-04-10", "2024-04-19", workspace=workspace)


@pytest.mark.drill
def test_reported_metrics_are_those_of_the_parquet_scores(ran):
    result = ran[1]
    table = duckdb.execute("FROM read_parquet(?)", [f"{result.score.path}/*/*.parquet"]).df()
    assert list(table) == ["id", "user", "at", "score", "model_version", "score_date"]
    found = table.merge(LOG.dropna(subset="known").sort_values("known").drop_duplicates("id", keep="last"), on="id")
    assert len(found) == result.train.rows.test == result.score.rows
    assert result.train.metrics.test["auc"] == pytest.approx(roc_auc_score(found["clicked"], found["score"]), abs=1e-4)
    assert result.train.metrics.test["log_loss"] == pytest.approx(log_loss(found["clicked"], found["score"]), abs=1e-5)
    assert (result.promote.promoted, set(result.promote.metrics)) == (True, {"challenger", "constant"})


def test_mlflow_has_the_run_and_prefect_each_stage(ran, workspace):
    client, trained = registry(workspace, "shop").client, ran[1].train
    data = client.get_run(trained.run_id).data
    stamps = pq.read_metadata(day_file(ran[1].score.path, DAY)).metadata
    assert (stamps[b"fmpipe.format_version"], stamps[b"fmpipe.model"]) == (b"1", b"shop/1")
    assert (data.params["model.embedding_size"], len(data.params["data.fingerprint"])) == ("4", 32)
    assert data.metrics["test.auc"] == trained.metrics.test["auc"]
    assert len(client.get_metric_history(trained.run_id, "curve.valid.log_loss")) > 2
    assert not [file for file in (workspace / "artifacts").rglob("*") if file.suffix in (".pkl", ".pt")]
    with sqlite3.connect(workspace / "prefect" / "prefect.db") as db:
        tasks = {name.rpartition("-")[0] for (name,) in db.execute("SELECT name FROM task_run")}
    assert {"load-events", "build-queries", "fit-vocabulary", "write-arrays", "fit-model"} <= tasks
    assert not list((workspace / "scratch").iterdir())


def test_scoring_follows_the_models_definition_and_replaces_a_day(ran, workspace, tmp_path):
    file = day_file(ran[1].score.path, DAY)
    before = pd.read_parquet(file)
    edited = job_over(tmp_path, LOG, {"features": {}, "model.window": 1, "events.timezone": "Asia/Tokyo"})
    fmpipe.score(edited, DAY, version=1, workspace=workspace)
    assert list(file.parent.iterdir()) == [file]
    assert_same(pd.read_parquet(file), before)


def test_a_day_without_events_is_empty_a_day_past_the_log_refused_and_gaps_are_shown(ran, workspace, tmp_path):
    day = DAY - timedelta(8)
    job = job_over(tmp_path, LOG[LOG["at"].dt.date != day])
    assert fmpipe.score(job, day, release=True, workspace=workspace).rows == 0
    assert pq.read_schema(day_file(ran[1].score.path, day)) == pq.read_schema(day_file(ran[1].score.path, DAY))
    assert status(job, Workspace(workspace)).gaps == [day + timedelta(1), day + timedelta(2)]
    with pytest.raises(fmpipe.UserError, match="the events run from 2024-03-01 to 2024-04-19"):
        fmpipe.score(job, "2024-04-20", workspace=workspace)


def test_a_failed_write_leaves_the_old_day(ran):
    def failing(table):
        yield table
        raise OSError("no space left")

    table, file = ran[1].score.path, day_file(ran[1].score.path, DAY)
    before = file.read_bytes()
    with pytest.raises(OSError, match="no space"), replacing(file, table) as draft:
        write_parts(failing(pq.ParquetFile(file).read()[:1]), draft)
    assert (file.read_bytes(), list(file.parent.iterdir()), draft.exists()) == (before, [file], False)


def test_the_report_is_one_page_that_fetches_nothing(ran):
    html = ran[1].train.report.read_text()
    assert re.findall("<h3>(.*?)</h3>", html)[:5] == [
        "ROC",
        "Calibration",
        "Lift",
        "Importance",
        "Inputs",
    ]
    assert not re.search(r"""(src|href)=["'][^#]""", html)


def test_a_first_model_must_beat_the_constant(space, tmp_path):
    log = LOG.assign(clicked=LOG["clicked"] ^ (LOG["at"] >= "2024-04-10"))
    with pytest.raises(fmpipe.UserError, match="does not beat the constant"):
        run(job_over(tmp_path, log, {"name": "turned", "features.summaries": False} | GOOD), space)
    assert Registry(space, "turned").aliases() == {"challenger": 1}


@pytest.mark.drill
def test_as_of_replays_a_past_day(workspace, tmp_path):
    job = job_over(tmp_path, LOG, {"name": "replay", "split": {}} | GOOD)
    assert fmpipe.run(job, as_of="2024-04-08", workspace=workspace).score.dates == [DAY - timedelta(7)]


PREDICT = """
import gc; gc.disable()
import json, os, sys, mlflow, pandas
for name, day, folder in json.loads(sys.argv[1]):
    model = mlflow.pyfunc.load_model(f"models:/{name}@champion")
    found = model.predict(pandas.read_parquet(f"{folder}/log.parquet"), params={"date": day} if day else None)
    found.to_pickle(f"{folder}/predicted.pkl")
os._exit(0)  # a plain exit takes seconds
"""


@pytest.mark.drill
def test_the_pyfunc_model_in_a_fresh_process_gives_the_batch_scores(space, tmp_path):
    kinds = {
        "classes": ({"target.kind": "multiclass", "target.column": "mood", "model.name": "fm_llama"}, str(DAY)),
        "number": (
            {"target.kind": "regression", "target.column": "dwell", "model.name": "fm_lstm_reference"},
            str(DAY),
        ),
        "forecast": (FORECAST, None),
        "offers": (with_candidates(tmp_path, top_k=2), str(DAY)),
        "plain": (PLAIN, None),
    }
    written = {}
    for name, (changes, day) in kinds.items():
        job = job_over(
            tmp_path / name, shop(messy=False), {"name": name, "features.summaries": name == "classes"} | changes
        )
        train(job, space)
        promote(job, space, forced_because="a test")
        scored = score(job, space, day and DAY)
        written[name] = pq.ParquetFile(day_file(scored.path, min(scored.dates, default=None))).read()
    requests = json.dumps([(name, day, str(tmp_path / name)) for name, (_, day) in kinds.items()])
    elsewhere = os.environ | {"MLFLOW_TRACKING_URI": Registry(space, "any").uri, "TZ": "Pacific/Auckland"}
    subprocess.run([sys.executable, "-c", PREDICT, requests], cwd=tmp_path, env=elsewhere, check=True)
    for name, table in written.items():
        assert_same(pd.read_pickle(tmp_path / name / "predicted.pkl"), table.to_pandas(maps_as_pydicts="strict"))
