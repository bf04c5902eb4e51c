"""A registered model as others install, serve and run it."""

import ctypes
import json
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import mlflow
import pandas as pd
import polars
import pytest
import torch
from fastapi.testclient import TestClient
from mlflow.pyfunc import scoring_server

import fmpipe
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from tests.databases import arrow, iceberg_table, in_catalog, in_delta, in_postgresql
from tests.logs import DAY, job_over, shop
from tests.stages import assert_same

LOG = shop(rows=400, messy=False).drop(columns=["tags", "dwell", "mood"])
WEIGHTS = pd.DataFrame({"item": list("abcdef"), "weight": [1.0, 2, 3, 5, 8, 13]})
SMALL = {"features": {"categorical": ["item"], "numeric": ["price"], "summaries": False}, "model.name": "lr"}


def registered(job, space):
    version = train(job, space).version
    return Registry(space, job.name).client.get_model_version(job.name, str(version)).source


def test_a_model_requires_the_libraries_of_its_sources_and_no_others(tmp_path, space, postgres, monkeypatch):
    def extras(name, keys):
        source = registered(job_over(tmp_path, LOG, SMALL | keys | {"name": name}), space)
        lines = Path(mlflow.pyfunc.get_model_dependencies(source)).read_text().split()
        return {line for line in lines if line.startswith(("adbc", "delta", "pyiceberg", "s3fs"))}

    table, properties = iceberg_table(tmp_path, WEIGHTS)
    table.append(arrow(WEIGHTS))
    tables = {"a": in_delta(tmp_path, WEIGHTS), "b": in_catalog(tmp_path, properties, monkeypatch)}
    related = {
        name: {"path": keys["events.path"], "table": keys.get("events.table"), "on": "item", "numeric": ["weight"]}
        for name, keys in tables.items()
    }
    assert extras("of_files", {}) == set()
    assert extras("of_lakes", in_postgresql(postgres, LOG) | {"related": related}) == {
        f"{name}=={metadata.version(name.partition('[')[0])}"
        for name in ("adbc-driver-manager", "adbc-driver-postgresql", "deltalake", "pyiceberg[sql-sqlite]")
    }


@pytest.mark.drill
def test_the_signature_names_the_inputs_and_every_kind_of_request_is_still_taken(tmp_path, space):
    model = mlflow.pyfunc.load_model(registered(job_over(tmp_path, LOG, SMALL | {"name": "signed"}), space))
    assert model.metadata.signature.inputs.input_names() == ["user", "at", "id", "known", "clicked", "item", "price"]
    params = {"date": str(DAY)}
    expected = model.predict(LOG, params)
    assert_same(model.predict({"events": LOG.rename(columns={"price": "PRICE"})}, params), expected)
    assert_same(model.predict(polars.from_pandas(LOG), params).to_pandas(), expected)
    served = TestClient(scoring_server.init(model))
    rows = json.loads(LOG.to_json(orient="split", index=False, date_format="iso"))
    answer = served.post("/invocations", json={"dataframe_split": rows, "params": params})
    assert [row["score"] for row in answer.json()["predictions"]] == pytest.approx(expected["score"].tolist())
    answer = served.post("/invocations", content=LOG.to_csv(index=False), headers={"Content-Type": "text/csv"})
    assert len(answer.json()["predictions"]) == len(LOG)


def test_on_macos_lightgbm_has_one_thread_in_every_call(tmp_path, space, monkeypatch):
    library, threads, most = lightgbm.basic._LIB, [], ctypes.c_int()

    def watch(name):
        def watched(*arguments):
            library.LGBM_GetMaxThreads(ctypes.byref(most))
            threads.append((name, most.value))
            return call(*arguments)

        call = getattr(library, name)
        monkeypatch.setattr(library, name, watched)

    calls = ["DatasetCreateFromMat", "BoosterUpdateOneIter", "BoosterLoadModelFromString", "BoosterPredictForMat"]
    for name in calls:
        watch(f"LGBM_{name}")
    job = job_over(tmp_path, LOG, SMALL | {"name": "trees", "model": {"name": "lightgbm"}})
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr("fmpipe.inference.trees.sys", SimpleNamespace(platform="darwin"), raising=False)
    try:
        train(job, space)
    finally:
        library.LGBM_SetMaxThreads(-1)
    assert set(threads) == {(f"LGBM_{name}", 1) for name in calls}


def test_related_features_count_towards_the_limit(tmp_path):
    def job(related):
        table = {"path": "wide.parquet", "on": "item", "numeric": [f"x{n}" for n in range(related)]}
        return job_over(tmp_path, None, SMALL | {"related": {"wide": table}})

    assert isinstance(job(998), fmpipe.Job)
    with pytest.raises(ValueError, match="1,001 columns are listed, and the limit is 1,000"):
        job(999)
