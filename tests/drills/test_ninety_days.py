"""Ninety simulated days on real Prefect and MLflow, with weekly retraining, retention and seeded faults."""

import random
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import fmpipe
from fmpipe.pipeline.status import status
from fmpipe.registry.store import Registry
from fmpipe.scoring.score_table import day_file, read_metadata, scored_days
from tests.processes import Site, one_server

pytestmark = pytest.mark.drill

DAYS = [date(2025, 3, 1) + timedelta(n) for n in range(90)]
JOB = """
name = "shop"
events = { path = "days", entity = "user", time = "at" }
features = { categorical = ["item"], numeric = ["price"] }
target = { kind = "binary", column = "clicked" }
split = { valid_days = 7, test_days = 7 }
model = { name = "lr" }
train = { epochs = 2, ensemble = 1, learning_rate = 0.05 }
promotion = { margin = -0.9, confidence = 0 }
schedule = { webhook = "%s" }
# The days pass in seconds, but runs and logs age by the clock.
retention = { scores = "14 days", monitoring = "21 days", versions = 1, rollbacks = 1, runs = "1 min", logs = "1 min" }
"""
FAULTS = ["late", "thin", "doubled", "cents", "killed", "down", "no webhook", "experiment", "registry"] * 2


def day_rows(day):
    draw = np.random.default_rng(day.toordinal())
    price = draw.lognormal(2, 1, rows := draw.poisson(120))
    at = pd.Timestamp(day) + pd.to_timedelta(draw.integers(86_400, size=rows), "s")
    cells = {"user": draw.integers(60, size=rows), "item": draw.choice(list("abc"), rows), "price": price}
    return pd.DataFrame({**cells, "at": at, "clicked": draw.logistic(size=rows) < np.log(price) - 2})


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def run_ids(workspace):
    with closing(sqlite3.connect(workspace.root / "mlflow.db")) as store:
        return {run for (run,) in store.execute("SELECT run_uuid FROM runs")}


def test_every_day_is_scored_once_and_the_workspace_stops_growing(tmp_path, hook, monkeypatch):
    # Prefect removes its events by itself, after seven days on the clock.
    monkeypatch.setenv("PREFECT_SERVER_EVENTS_RETENTION_PERIOD", "PT60S")
    monkeypatch.setenv("PREFECT_SERVER_SERVICES_DB_VACUUM_LOOP_SECONDS", "10")
    (days := tmp_path / "days").mkdir()
    (tmp_path / "job.toml").write_text(JOB % hook.url)
    pd.concat(day_rows(DAYS[0] - timedelta(n)) for n in range(1, 60)).to_parquet(days / "0.parquet")
    draw, runs, sizes = random.Random(0), set(), []
    faults = dict(zip(draw.sample(DAYS[2:-2:2], len(FAULTS)), FAULTS, strict=True))
    with one_server(tmp_path / "workspace") as prefect:
        site = Site(tmp_path, prefect)
        space, table = site.workspace, site.workspace.scores("shop")
        for n, day in enumerate(DAYS):
            fault, rows, file = faults.get(day), day_rows(day), days / f"{day}.parquet"
            if n % 7 == 0:
                site.must("train")
                site.must("promote")
            bad = {"thin": rows[:3], "doubled": pd.concat([rows] * 2), "cents": rows.assign(price=100 * rows["price"])}
            if fault != "late":
                bad.get(fault, rows).to_parquet(file)
            hook.status = 500 if fault == "no webhook" else 200
            if fault == "experiment":
                Registry(space, "shop").client.delete_experiment("1")
            if fault == "registry":
                before = run_ids(space)
                (space.root / "mlflow.db").write_bytes(b"x" * 999)
            if fault == "killed":
                (started := site.start(f"daily --date {day}")).process.join(draw.uniform(0.3, 1.5))
                started.process.kill()
                assert started.end()[0] == -signal.SIGKILL
            elif fault != "down":
                code, output = site.run(f"daily --date {day}")
                assert (code != 0) == (fault in ("late", "registry", *bad)), (day, fault, output)
                assert "Traceback" not in output
            if fault == "registry":
                shutil.copy(space.root / "backups" / "mlflow.db", space.root / "mlflow.db")
                for lost in before - run_ids(space):  # their files stay, as the runbook says, and are no daily growth
                    shutil.rmtree(space.root / "artifacts" / "shop" / lost)
            rows.to_parquet(file)
            runs |= {(each, read_metadata(day_file(table, each))["run"]) for each in scored_days(table)}
            stored, history = megabytes(space.root) - megabytes(space.root / "cache"), megabytes(space.root / "prefect")
            sizes.append((stored - history, history))
    print("MB without and of prefect/, every seventh day:", np.round(sizes[6::7], 1).tolist())
    assert Counter(day for day, _ in runs) == dict.fromkeys(DAYS, 1)
    found = status(fmpipe.load_job(site.job), space)
    assert (scored_days(table), found.gaps, found.champion) == (DAYS[-14:], [], 13)
    # The cache is left out: it holds one encoding of the growing log. Prefect's share varies with the machine's speed.
    for own, slack in zip(zip(*sizes, strict=True), (1.05, 1.25), strict=True):
        assert max(own[-14:]) < slack * max(own[28:42])
    assert len(list(space.cache("shop").glob("*/*/features.json"))) == 1
