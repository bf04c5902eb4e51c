"""`fmpipe.fit`, its model, and backtests."""

import json
import re
from datetime import timedelta
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import fmpipe
from fmpipe.cli.app import app
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.scoring.score_table import day_file
from tests.logs import DAY, FORECAST, JOB, job_over, shop
from tests.related import SECTIONS, tables
from tests.stages import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LOG, PLANS = shop(rows=1_500), tables()["plans"]
KEYS = {"name": "notebook", "related.plans": SECTIONS["plans"], "output.reasons": 2, "model.blend": True}
KEYS |= {"features": {"categorical": ["item"], "numeric": ["price"]}}
KEYS |= {key: value for key, value in FORECAST.items() if value} | {"target.column": None}


@pytest.fixture(scope="module")
def model():
    return fmpipe.fit(fmpipe.load_job(JOB, KEYS), events=LOG, related={"plans": PLANS})


@pytest.mark.drill
def test_predict_equals_fmpipe_score_and_the_pyfunc_model_after_registering(model, tmp_path, space):
    LOG.to_parquet(tmp_path / "log.parquet")
    PLANS.to_csv(tmp_path / "plans.csv")
    paths = {"events.path": tmp_path / "log.parquet", "related.plans.path": tmp_path / "plans.csv"}
    job = fmpipe.load_job(JOB, KEYS | paths)
    assert model.register(job, workspace=space.root) == 1
    promote(job, space, forced_because="a test")
    stored = pd.read_parquet(day_file(score(job, space, DAY).path, DAY), partitioning=None)
    assert_same(model.predict(LOG, DAY).drop(columns="model_version"), stored.drop(columns="model_version"))
    champion = fmpipe.load_model("models:/notebook@champion", workspace=space.root)
    assert_same(champion.predict(date=str(DAY)), stored)
    assert champion.metrics == model.metrics
    pyfunc = mlflow.pyfunc.load_model(Registry(space, "notebook").client.get_model_version("notebook", "1").source)
    found = pyfunc.predict(pl.from_pandas(LOG), {"date": pd.Timestamp(DAY)})
    assert found["score"].to_list() == pytest.approx(stored["score"].tolist(), abs=1e-5)


def test_loading_a_job_leaves_the_callers_dicts_as_they_were():
    changes = {"related.plans": {"on": "user", "categorical": ["plan"]}, "related.plans.since": "since"}
    fmpipe.load_job(JOB, changes)
    assert (changes["related.plans"], "path" in JOB["events"]) == ({"on": "user", "categorical": ["plan"]}, False)


@pytest.mark.drill
def test_frames_come_back_in_the_kind_that_went_in_and_a_saved_model_asks_for_its_tables(model, tmp_path):
    loaded = fmpipe.load_model(model.save(tmp_path / "model"))
    with pytest.raises(fmpipe.UserError, match=r"related\.plans\.path is not set"):
        loaded.predict(LOG, DAY)
    as_polars = loaded.predict(pl.from_pandas(LOG).lazy(), DAY, related={"plans": PLANS.set_index("user")})
    as_arrow = model.predict(pa.Table.from_pandas(LOG), DAY)
    assert (type(as_polars), type(as_arrow)) == (pl.DataFrame, pa.Table)
    assert as_polars["score"].to_list() == as_arrow["score"].to_pylist()


def test_features_and_reasons_tell_the_numbers_of_the_log(model):
    found, midnight = model.features(LOG, DAY).set_index("user"), pd.Timestamp(DAY)
    seen = LOG[LOG["known"] < midnight].sort_values(["known", "at", "id"]).drop_duplicates("id", keep="last")
    recent = seen[seen["known"] >= midnight - pd.Timedelta(days=12)].groupby("user")["price"]
    month = seen[seen["known"] >= midnight - pd.Timedelta(days=30)].groupby("user").size()
    expected = {
        "price": seen.groupby("user")["price"].last(),
        "events in the last 30 days": month,
        "sum of price in the last 12 days": recent.sum(),
        "maximum of price in the last 12 days": recent.max(),
    }
    for name, values in expected.items():
        assert found[name].tolist() == pytest.approx(values[found.index].tolist(), rel=1e-3), name
    reasons = model.predict(LOG, DAY).explode("reasons")
    for user, reason in zip(reasons["user"], reasons["reasons"], strict=True):
        fact, value = reason["text"].partition(";")[0], reason["value"]
        assert not re.match(r"1 (event|row|day|distinct value)s", fact)
        fact = re.sub(r"^1 (event|row|day|distinct value)", r"\g<0>s", fact)
        if value and (name := fact.removeprefix(f"{value} ").removesuffix(f" is {value}")) in found:
            cell = found.loc[user, name]
            assert value == cell if isinstance(cell, str) else float(value) == pytest.approx(cell, rel=0.01)
        else:
            assert fact.endswith(("is missing", "of the last events"))
    quoting = reasons["reasons"][reasons["reasons"].str["value"].notna()]
    assert len(quoting) > len(reasons) / 2
    assert quoting.str["text"].str.contains("; typical is ").mean() > 0.9


def test_embeddings_have_the_key_and_differ_by_entity(model):
    found = model.embed(LOG, DAY)
    assert list(found) == ["user", "embedding"]
    assert len(np.unique(np.stack(found["embedding"]), axis=0)) == len(found) > 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: fmpipe.fit(7), "A job is a path or a dict"),
        (lambda model: fmpipe.fit(JOB), "events.path is not set"),
        (lambda model: fmpipe.fit(JOB, events="log.csv"), "events must be a pandas, Polars or Arrow frame"),
        (lambda model: fmpipe.fit(JOB, LOG.drop(columns="price")), "no column 'price' in the frame 'events'"),
        (lambda model: fmpipe.fit(JOB, LOG, related=PLANS), "related must be a dict"),
        (lambda model: model.predict(LOG, DAY, related={"plan": PLANS}), "Did you mean 'plans'"),
        (lambda model: model.predict(LOG, 20240415), "is not a date"),
        (lambda model: fmpipe.load_model("models:/notebook"), "Write 'models:/notebook' as"),
        (lambda model: fmpipe.load_model("nowhere"), "There is no model in nowhere"),
        (lambda model: fmpipe.backtest(JOB, LOG, folds=0), "folds must be a whole number"),
        (lambda model: model.register(JOB), "answers another question"),
    ],
)
def test_wrong_arguments_give_a_user_error(model, call, message):
    with pytest.raises(fmpipe.UserError, match=message):
        call(model)


@pytest.mark.drill
def test_a_folds_scores_equal_those_of_a_training_as_of_its_cutoff(tmp_path, space):
    changes = FORECAST | {"name": "folds", "split": {}, "model.blend": True, "features": {"categorical": ["item"]}}
    job = job_over(tmp_path, LOG, changes)
    result = fmpipe.backtest(job, folds=2, workspace=space.root)
    first, second = result.folds
    assert (second.first_day, len(first.later), second.later) == (first.last_day + timedelta(1), 1, [])
    assert not Registry(space, "folds").aliases()
    found = pd.read_parquet(result.predictions)
    assert (list(found), len(found)) == (["user", "score_date", "score", "label"], first.rows + second.rows)
    train(job, space, as_of=first.first_day)
    expected = pd.read_parquet(day_file(score(job, space, first.first_day, version=1).path, first.first_day))
    own = found[found["score_date"] == first.first_day]
    assert_same(own[["user", "score"]], expected[["user", "score"]])
    losses = -np.log(np.where(own["label"], own["score"], 1 - own["score"]))
    assert (first.metrics["log_loss"], "recency" in first.rules) == (pytest.approx(losses.mean()), True)


@pytest.mark.drill
def test_the_command_compares_with_someone_elses_points_and_writes_its_report(tmp_path, workspace):
    log = shop(messy=False).replace({"item": dict.fromkeys("ab", "<b>")})
    log.to_parquet(tmp_path / "log.parquet")
    theirs = log.assign(score_date=log["at"].dt.date, score=50 * log["clicked"] + log["dwell"] / 100)[::2]
    theirs[["id", "score_date", "score"]].to_csv(tmp_path / "theirs.csv", sep=";", decimal=",")
    (tmp_path / "job.toml").write_text(
        'name = "against"\nevents = { path = "log.parquet", entity = "user", time = "at", id = "id" }\n'
        'features = { categorical = ["item"], summaries = false }\ntarget = { kind = "binary", column = "clicked" }\n'
        'model.name = "lightgbm"\nsplit = { valid_from = 2024-04-15, test_from = 2024-04-17 }'
    )
    flags = ["--folds", "2", "--top", "7", "--against", str(tmp_path / "theirs.csv"), "--workspace", str(workspace)]
    done = CliRunner().invoke(app, ["backtest", str(tmp_path / "job.toml"), *flags, "--json"])
    assert done.exit_code == 0, done.output
    result = json.loads(done.stdout)
    for fold in result["folds"]:
        assert (fold["against"]["metrics"]["auc"], "log_loss" in fold["against"]["metrics"]) == (1, False)
        assert (
            fold["against"]["rows"]
            == theirs["score_date"].astype(str).between(fold["first_day"], fold["last_day"]).sum()
        )
    assert "--against has a score for" in " ".join(result["warnings"])
    report = Path(result["report"]).read_text()
    for text in ("median threshold", "item = &lt;b&gt;", "Going stale", ">7</td>"):
        assert text in report
