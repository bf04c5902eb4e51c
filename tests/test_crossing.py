"""Each way to say who is asked, with each target and all other capabilities at once. It works, or is refused.

A seeded few of those that work run with the tests, and the others as a drill.
"""

from datetime import timedelta
from itertools import product

import mlflow
import numpy as np
import pandas as pd
import pytest

import fmpipe
from fmpipe.pipeline.check import check
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.scoring.score_table import day_file
from tests.jobs import SEVERAL
from tests.logs import DAY, ITEMS, JOB, START, shop
from tests.related import tables
from tests.stages import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOG = shop(users=60, rows=2_000, messy=False).drop(columns="tags").assign(note=lambda rows: "I feel " + rows["mood"])
COUPONS = LOG[["user", "at"]][::40].assign(control=lambda rows: rows["user"] % 2 == 0)
MEMBERS = pd.DataFrame({"user": range(70), "since": START + pd.to_timedelta(np.arange(70) * 5 - 99, unit="h")})
MEMBERS["until"] = (START + pd.to_timedelta(MEMBERS["user"] * 17, unit="h")).where(MEMBERS["user"] % 3 == 0)
WHO = {
    "the log": {},
    "a condition": {"population": {"where": "price > 1"}},
    "members": {"population": {"path": "members.parquet", "since": "since", "until": "until"}},
    "candidates": {"candidates": {"path": "items.parquet", "id": "item"}},
    "no entity": {"events.entity": [], "derived": {"dear": "price > 5"}, "treatment": None},
}
WHAT = {
    "a column": {"target": {"kind": "binary", "column": "clicked"}},
    "listed labels": {
        "target": {
            "kind": "binary",
            "path": "labels.parquet",
            "time": "cutoff",
            "column": "lapsed",
            "horizon": "2 days",
        }
    },
    "an amount": {"target": SEVERAL["targets"]["spend"]},
    "a class": {"target": {"kind": "multiclass", "aggregate": "mode(mood)", "horizon": "2 days", "when_null": "fill"}},
    "survival": {"target": SEVERAL["targets"]["when"] | {"lead": "1 day"}},
    "several": {"targets": SEVERAL["targets"]},
    "a ranking": {"target": {"kind": "ranking", "item": "item", "horizon": "2 days", "top_k": 2}},
    "next basket": {"target": {"kind": "ranking", "item": "item", "top_k": 2}},
}
WITH_HORIZON = ["an amount", "a class", "survival", "several", "a ranking"]
WORKING = {
    "the log": list(WHAT),
    "a condition": WITH_HORIZON,
    "members": WITH_HORIZON,
    "candidates": ["a column", "a ranking", "next basket"],
    "no entity": ["a column"],
}
PAIRS = [(who, what) for who in WORKING for what in WORKING[who]]
ALWAYS = [("members", "several"), *(PAIRS[n] for n in np.random.default_rng(0).choice(len(PAIRS), 2, replace=False))]


def crossed(folder, who, what, monkeypatch):
    frames = {"log": LOG, "coupons": COUPONS, "members": MEMBERS, "items": ITEMS, "labels": tables()["labels"]}
    for name, rows in frames.items():
        rows.to_parquet(folder / f"{name}.parquet")
    monkeypatch.chdir(folder)
    is_ranking = WHAT[what].get("target", {}).get("item")
    keys = {
        "name": f"{who} {what}".replace(" ", "-"),
        "events": JOB["events"] | {"path": "log.parquet"},
        "features": {
            "categorical": [] if is_ranking else ["item"],
            "numeric": ["price"],
            "text": [] if is_ranking else ["note"],
        },
        "derived": {"spent": {"value": "sum(price)", "over": "9 days"}},
        "treatment": {"path": "coupons.parquet", "time": "at", "control": "control", "lasts": "1 day"},
        "output": {"percentile": True, "guards": "warn"},
        "model": JOB["model"] | {"blend": not is_ranking, "trees": 10},
        "promotion": {"min_rows": 5},
        "train": {"epochs": 1, "ensemble": 1},
    }
    if who == "candidates":
        keys["candidates"] = WHO[who]["candidates"] | ({} if is_ranking else {"from_last_event": "note"})
    changes = WHAT[what] | ({"treatment": None} if is_ranking else {}) | ({} if who == "candidates" else WHO[who])
    return fmpipe.load_job(keys, changes)


@pytest.mark.parametrize(("who", "what"), [pair for pair in product(WHO, WHAT) if pair not in PAIRS])
def test_check_refuses_what_does_not_combine_with_the_reason(who, what, tmp_path, space, monkeypatch):
    with pytest.raises(fmpipe.UserError, match=r"(\[population]|\[candidates]|events\.entity)"):
        check(crossed(tmp_path, who, what, monkeypatch), space)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("who", "what"), [pytest.param(*pair, marks=() if pair in ALWAYS else pytest.mark.drill) for pair in PAIRS]
)
def test_a_morning_of_the_refit_equals_the_pyfunc_model(who, what, tmp_path, space, monkeypatch):
    job = crossed(tmp_path, who, what, monkeypatch)
    trained = train(job, space, as_of=DAY - timedelta(1))
    assert trained.learned.refit
    assert promote(job, space, DAY - timedelta(1)).rows == trained.rows.test
    promote(job, space, forced_because="a tiny model may lose to the constant")
    assert daily(job, space, DAY).monitor.warnings == []
    stored = pd.read_parquet(day_file(space.scores(job.name), DAY), partitioning=None)
    source = Registry(space, job.name).client.get_model_version(job.name, str(trained.version)).source
    found = mlflow.pyfunc.load_model(source).predict(LOG, {"date": pd.Timestamp(DAY)})
    assert_same(*(rows.drop(columns="probabilities", errors="ignore") for rows in (found, stored)))
