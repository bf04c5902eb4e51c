"""A workspace that a release has stored must open and work in every later one. `store_release.py` makes the archives.

These tests use only commands and public names.
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import chdir, closing
from pathlib import Path

import duckdb
import mlflow
import pandas as pd
import pyarrow.parquet as pq
import pytest
from prefect.flows import load_flow_from_entrypoint

from tests.store_release import JOBS, RELEASES, fmpipe

DATED_JOBS = [name for name in JOBS if name != "plain"]
DAY = "2024-04-14"
OF_QUANTILES = ("pinball", "coverage", "below_p10", "below_p90")
"""The gate does not judge these."""
OF_ORDER = ["auc", "concordance", "calibration_error"]
"""These depend a little on the order that a processor's rounding gives to equal scores."""
UNFINISHED = {"cases": 74}
"""The rows that a release tested on though their horizon was not over."""


class Site:
    """An unpacked archive: the inputs, the job files, the workspace, and what the release printed and wrote."""

    def __init__(self, folder):
        self.folder, self.results = folder, json.loads((folder / "results.json").read_text())
        self.original = shutil.copytree(folder / "workspace", folder / "original")

    def run(self, verb, job, *options, workspace="workspace"):
        with chdir(self.folder):
            return fmpipe(verb, f"{job}.toml", *options, "--workspace", workspace)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    sites = {}
    for version in RELEASES:
        folder = tmp_path_factory.mktemp("release")
        with tarfile.open(Path(__file__).parent / f"data/release-{version}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        sites[version] = Site(folder)
    return sites


@pytest.fixture
def site(unpacked, job):
    return next(site for site in unpacked.values() if job in site.results)


def score_file(root, job, day=DAY):
    return root / "scores" / job / (f"score_date={day}" if job in DATED_JOBS else "") / "scores.parquet"


def assert_same_frame(found, stored):
    """Floats may differ in their last digits between processors, also inside `reasons` and `probabilities`."""
    assert (len(stored) > 0, list(found)) == (True, list(stored))
    nested = [name for name in ("reasons", "probabilities") if name in stored]
    pd.testing.assert_frame_equal(found.drop(columns=nested), stored.drop(columns=nested), atol=1e-4, rtol=1e-4)
    for name in nested:
        ours, theirs = (
            pd.json_normalize(frame[name].explode() if name == "reasons" else frame[name]) for frame in (found, stored)
        )
        for column in {"value", "text"} & set(theirs):  # 0.2.0 told the most unusual input, whatever its effect
            assert ours.pop(column).notna().any() == theirs.pop(column).notna().any()
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)


def read_scores(file):
    return pq.ParquetFile(file).read().to_pandas(maps_as_pydicts="strict")


def assert_same_file(found, stored):
    assert pq.read_schema(found) == pq.read_schema(stored)
    assert_same_frame(read_scores(found), read_scores(stored))
    ours, theirs = (pq.read_metadata(file).metadata for file in (found, stored))
    assert ours.keys() >= theirs.keys()
    for key in (b"fmpipe.model", b"fmpipe.error", b"fmpipe.error_limit"):
        assert ours[key] == theirs[key]
    target, stored_target = (json.loads(each[b"fmpipe.target"]) | {"path": "has moved"} for each in (ours, theirs))
    assert target == stored_target


@pytest.mark.drill_after(4)
@pytest.mark.parametrize("job", JOBS)
def test_status_and_check_say_what_the_release_said(site, job):
    status, stored = site.run("status", job, workspace="original"), site.results[job]
    for key in ("champion", "last_scored", "gaps"):
        assert status[key] == stored["status"][key]
    checked = site.run("check", job, workspace="original")
    assert len(checked["warnings"]) >= len(stored["check"]["warnings"])  # a later release may warn of more
    assert checked["summaries"] >= stored["check"]["summaries"]  # and give a new model more
    for field in (*checked["fields"], *stored["check"]["fields"]):
        if field["name"] == "(gap)":  # its bins are fitted on the stored histories, which a later release may shorten
            del field["size"]
    checked["rows"]["test"] += UNFINISHED.get(job, 0)
    for key in stored["check"].keys() - {"warnings", "summaries"}:
        assert checked[key] == stored["check"][key], key


@pytest.mark.parametrize("job", JOBS)
def test_the_champion_loads_through_pyfunc_and_gives_the_stored_scores(site, job, monkeypatch):
    site.run("status", job, workspace="original")  # the first command after a move updates MLflow's paths
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{site.original}/mlflow.db")
    with chdir(site.folder), duckdb.connect() as db:
        db.execute("CREATE VIEW source AS FROM 'log.parquet'; CREATE VIEW tiers AS FROM 'tiers.parquet'")
        events = db.sql(Path("tiers.sql").read_text() if job == "clicks" else "FROM source").df()
        if job in ("dated", "plain"):
            events = pd.read_csv("table.csv", sep=";", dtype=str)
        if job in RELEASES["0.3.0"]:
            forgotten = [7] if job == "wide" else []  # which only the workspace knows
            events = {"events": events, "population": pd.read_parquet("members.parquet").drop(forgotten)}
        if others := [name for name in ("tickets", "plans", "labels", "products") if f"{name}.parquet" in JOBS[job]]:
            events = pd.read_parquet("purchases.parquet") if job == "lists" else events
            events = {"events": events} | {name: pd.read_parquet(f"{name}.parquet") for name in others}
    params = {"date": DAY} if job in DATED_JOBS else {}
    params |= {"candidates": str(site.folder / "items.parquet")} if job == "offers" else {}
    found = mlflow.pyfunc.load_model(f"models:/{job}@champion").predict(events, params=params)
    stored = read_scores(score_file(site.original, job))
    assert_same_frame(found.astype(stored.dtypes), stored)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("job", DATED_JOBS)
def test_daily_goes_on_as_the_release_would_and_a_stored_day_scores_the_same(site, job):
    result = site.run("daily", job, "--date", "2024-04-17")
    assert (result["dates"], result["late"]) == (["2024-04-16", "2024-04-17"], [])
    site.run("score", job, "--date", DAY)
    for day in (DAY, *result["dates"]):
        assert_same_file(
            score_file(site.folder / "workspace", job, day), score_file(site.folder / "expected", job, day)
        )
    found, stored = (pd.read_parquet(site.folder / root / "monitoring" / job) for root in ("workspace", "expected"))
    key = ["day", "measure", "column"]
    found = stored[key].merge(found, "left", key)[list(stored)]
    is_close = stored["measure"].isin(OF_ORDER) & ((found["value"] - stored["value"]).abs() < 0.005)
    assert_same_frame(found.assign(value=found["value"].mask(is_close, stored["value"])), stored)


@pytest.mark.drill
@pytest.mark.parametrize("job", ["plain"])
def test_a_plain_table_scores_the_same(site, job):
    site.run("score", job)
    assert_same_file(score_file(site.folder / "workspace", job), score_file(site.original, job))


@pytest.mark.drill
@pytest.mark.parametrize("job", ["amounts", "wide"])
def test_the_published_table_goes_on(site, job):
    site.run("daily", job, "--date", "2024-04-17")
    with duckdb.connect(site.folder / ("bi.duckdb" if job == "amounts" else "wide.duckdb")) as db:
        found = db.sql(f"SELECT day(score_date), count(*) FROM main.{job} GROUP BY 1 ORDER BY 1").fetchall()
    files = {day: score_file(site.folder / "expected", job, f"2024-04-{day}") for day in range(14, 18)}
    assert found == [(day, pq.read_metadata(file).num_rows) for day, file in files.items()]


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("job", JOBS)
def test_the_stored_champion_is_judged_in_the_gate_on_its_own_test_rows(site, job):
    quick = ["train.epochs=1", "train.ensemble=1", *["model.name=lr", "features.summaries=false"] * (job != "lists")]
    changes = [part for key in [*quick, "model.blend=false", "promotion.margin=0.99"] for part in ("--set", key)]
    trained = site.run("train", job, *changes)
    decision, stored = site.run("promote", job, *changes), site.results[job]["train"]
    assert (decision["challenger"], decision["champion"]) == (trained["version"], 1)
    assert decision["evidence"]["against_version"] == 1
    assert decision["rows"] == stored["rows"]["test"] - UNFINISHED.get(job, 0)
    expected = {name: value for name, value in stored["metrics"]["test"].items() if name not in OF_QUANTILES}
    if targets := stored.get("targets"):
        pairs = ((name, own["metrics"]["test"]) for name, own in targets.items())
        expected = {f"{name}.{key}": own[key] for name, own in pairs for key in own if key not in OF_QUANTILES}
    found = {name: decision["metrics"]["champion"][name] for name in expected}
    # With a treatment, the weights depend a little on the challenger's features.
    assert found == pytest.approx(expected, abs=0.1 if job in UNFINISHED else 1e-3, rel=0.02 * (job == "wide"))


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("job", [jobs[-1] for jobs in RELEASES.values()])
def test_a_stored_search_goes_on(site, job):
    result = site.run("tune", job, "--trials", "1")
    assert result["completed"] + result["pruned"] == site.results[job]["tune"]["completed"] + 1


@pytest.mark.parametrize("job", [jobs[0] for jobs in RELEASES.values()])
def test_stored_deployments_find_their_flows_and_parameters(site):
    with closing(sqlite3.connect(site.original / "prefect" / "prefect.db")) as db:
        stored = db.execute("SELECT entrypoint, parameter_openapi_schema FROM deployment").fetchall()
    assert len(stored) == 7
    for entrypoint, schema in stored:
        today, then = load_flow_from_entrypoint(entrypoint).parameters, json.loads(schema)
        assert today.properties.keys() >= then["properties"].keys()
        assert set(today.required) <= set(then.get("required", []))
