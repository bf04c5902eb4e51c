"""The model that scores has learned from every complete label, and a weekly retraining keeps it so."""

import tracemalloc
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import fmpipe
from fmpipe.inference.bundle import Bundle
from fmpipe.pipeline.check import check
from fmpipe.pipeline.promote import promote, rollback
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.progress import listening
from fmpipe.storage.workspace import Workspace
from fmpipe.training.fading import fading, reweighted
from tests.random_arrays import random_arrays

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIRST, DAYS = pd.Timestamp("2022-01-01"), 730
TODAY = (FIRST + pd.Timedelta(days=DAYS)).date()
JOB = {
    "name": "visits",
    "events": {"entity": "user", "time": "at", "id": "id"},
    "features": {"numeric": ["a", "b"], "categorical": ["shop"]},
    "target": {"kind": "binary", "column": "bought"},
    "model": {"window": 4},
    "train": {"ensemble": 1},
}
QUICK = {"model.name": "lr", "features.summaries": False}


def visits(logit, per_day=30, seed=0):
    """Two years and one more day, which has many rows. `logit` takes the rows, with their `age` in days."""
    random = np.random.default_rng(seed)
    day = np.append(np.arange(DAYS).repeat(per_day), [DAYS] * 3_000)
    rows = pd.DataFrame({"id": np.arange(len(day)), "user": random.integers(500, size=len(day)), "age": DAYS - day})
    rows["at"] = FIRST + pd.to_timedelta(day * 86_400 + random.integers(1, 86_400, len(day)), unit="s")
    rows[["a", "b"]], rows["shop"] = random.normal(size=(len(day), 2)), random.choice(list("pqr"), len(day))
    rows["truth"] = 1 / (1 + np.exp(-logit(rows)))
    return rows.assign(bought=random.random(len(day)) < rows["truth"])


def changed(days_ago):
    return visits(lambda rows: 1.6 * rows["a"].where(rows["age"] > days_ago, rows["b"]))


def fit(log, changes=None):
    return fmpipe.fit(fmpipe.load_job(JOB, changes), log, as_of=TODAY)


def live(model, log):
    return model.predict(log, TODAY).merge(log, on="id")


def excess_loss(rows):
    """By what share the scores' expected log loss exceeds that of the true probabilities."""
    truth = rows["truth"]
    ours, best = (-(truth * np.log(each) + (1 - truth) * np.log(1 - each)).mean() for each in (rows["score"], truth))
    return ours / best - 1


def saved(folder, log, changes=None):
    log.to_parquet(folder / "log.parquet")
    return fmpipe.load_job(JOB, {"events.path": folder / "log.parquet"} | (changes or {}))


@pytest.mark.drill
def test_ninety_days_after_a_change_the_champion_knows_it(tmp_path):
    job, space = saved(tmp_path, log := changed(90)), Workspace(tmp_path / "workspace")
    learned = train(job, space, TODAY).learned
    assert (learned.refit, learned.until, learned.half_life <= 45) == (True, TODAY - timedelta(1), True)
    assert promote(job, space, TODAY).champion == 1
    assert excess_loss(live(fmpipe.load_model("models:/visits@champion", workspace=space.root), log)) < 0.12


@pytest.mark.drill
def test_a_change_after_the_training_period_reaches_the_champion_through_the_refit(tmp_path):
    job, space = saved(tmp_path, log := changed(40), {"features.summaries": False}), Workspace(tmp_path / "workspace")

    def champion_after_retraining(as_of):
        train(job, space, as_of)
        verdict = promote(job, space, as_of)
        return verdict, excess_loss(live(fmpipe.load_model("models:/visits@champion", workspace=space.root), log))

    assert champion_after_retraining(TODAY - timedelta(42))[1] > 0.5
    verdict, excess = champion_after_retraining(TODAY)
    assert (verdict.promoted, verdict.metrics["challenger"]["log_loss"] > 0.75, excess < 0.2) == (True, True, True)


@pytest.mark.drill
def test_without_a_change_nothing_fades_and_the_metrics_are_those_of_the_validated_model():
    log = changed(-1)
    model, validated = fit(log, QUICK), fit(log, QUICK | {"promotion.refit": False})
    assert (model.learned.half_life, model.learned.follows_level, model.learned.rows) == (None, False, 30 * DAYS)
    assert (model.metrics, validated.learned.refit) == (validated.metrics, False)
    assert excess_loss(live(model, log)) < excess_loss(live(validated, log)) + 0.005
    assert ("refitted on all 21,900 labels" in repr(model), "without a refit" in repr(validated)) == (True, True)


@pytest.mark.drill
def test_every_progress_bar_of_a_refit_ends(tmp_path):
    left = {}
    with listening(lambda stage, done, total, _: left.update({stage: total - done})):
        train(saved(tmp_path, changed(-1), QUICK), Workspace(tmp_path / "workspace"), TODAY)
    assert left["Training for the refit"] == max(left.values()) == 0


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("name", ["fm", "lightgbm"])
def test_a_category_that_is_new_since_the_training_period_is_learned(name):
    log = changed(-1)
    is_new = (log["age"] < 40) & (log["id"] % 3 == 0)
    log = log.assign(shop=log["shop"].mask(is_new, "new"), bought=log["bought"] | is_new)
    rows = live(fit(log, QUICK | {"model.name": name, "train.half_life": "never"}), log)
    means = rows.groupby(rows["shop"] == "new")["score"].mean()
    assert means[True] > means[False] + 0.15


@pytest.mark.drill
def test_a_level_that_keeps_moving_is_followed():
    log = visits(lambda rows: rows["a"] - 2 + (90 - rows["age"]).clip(0) / 45, per_day=60)
    model = fit(log, QUICK | {"model.name": "lightgbm", "train.half_life": "never"})
    rows = live(model, log)
    assert (model.learned.follows_level, model.metrics.test["total_ratio"] < 0.6) == (True, True)
    assert 0.85 < rows["score"].sum() / rows["truth"].sum() < 1.1


@pytest.mark.drill
def test_an_unchanged_job_refreshes_its_champion_and_a_changed_one_must_prove_itself(tmp_path):
    job, space = saved(tmp_path, log := changed(-1), QUICK), Workspace(tmp_path / "workspace")

    def retrained(job, days_ago):
        train(job, space, as_of := TODAY - timedelta(days_ago))
        return promote(job, space, as_of)

    verdicts = [retrained(job, days_ago) for days_ago in (21, 14, 14)]
    assert [(each.promoted, each.champion) for each in verdicts] == [(True, 1), (True, 2), (False, 2)]
    assert (verdicts[1].evidence["refresh"], verdicts[1].evidence["confidence"] < 0.9) == (True, True)
    assert not retrained(saved(tmp_path, log, QUICK | {"train.seed": 1}), 7).promoted
    spoiled = log.assign(a=log["a"].mask((log["age"] > 30) & (log["id"] % 5 > 0), log["b"]))
    assert "but clearly worse" in retrained(saved(tmp_path, spoiled, QUICK), 0).reason
    assert promote(job, space, forced_because="a test").learned.refit
    assert rollback(job, space, 2).champion == 1


@pytest.mark.drill
def test_a_saved_refit_keeps_its_validated_model_under_its_checksums(tmp_path):
    job, space = saved(tmp_path, log := changed(-1), QUICK), Workspace(tmp_path / "workspace")
    folder = fit(log, QUICK).save(tmp_path / "model")
    fmpipe.load_model(folder).register(job, workspace=space.root)
    assert promote(job, space, TODAY).rows == 28 * 30
    assert Bundle.load_whole(Registry(space, "visits").download(1, tmp_path / "copy")).validated
    (folder / "validated" / "weights.safetensors").write_bytes(b"")
    with pytest.raises(Damaged, match="damaged"):
        fmpipe.load_model(folder)


CHURN = {"target": {"kind": "binary", "aggregate": "count(*) = 0", "horizon": "90 days"}, "model.name": "lightgbm"}


def groceries(days):
    """Households shop at their own pace, and each day some leave for good."""
    random = np.random.default_rng(0)
    pace, leaves = random.lognormal(-2.6, 1.0, 1_200).clip(max=0.4), random.exponential(4_000, 1_200)
    user, day = np.nonzero((random.random((1_200, days)) < pace[:, None]) & (np.arange(days) < leaves[:, None]))
    rows = pd.DataFrame({"id": np.arange(len(day)), "user": user, "a": 1.0, "b": 1.0, "shop": "p"})
    return rows.assign(at=FIRST + pd.to_timedelta(day * 24 + 12, unit="h"))


@pytest.mark.drill
def test_a_long_horizon_on_a_short_log_is_validated_on_other_entities_and_finds_the_rate():
    log, day = groceries(425), date(2022, 12, 2)
    model = fmpipe.fit(fmpipe.load_job(JOB, CHURN), log, as_of=day)
    assert model.rows.train > 3 * model.rows.valid
    scores = model.predict(log, day)
    rate = 1 - scores["user"].isin(log["user"][log["at"] >= pd.Timestamp(day)]).mean()
    assert 0.75 < scores["score"].mean() / rate < 1.25


def test_a_log_that_is_too_short_is_refused_with_a_length_that_suffices(tmp_path, space):
    with pytest.raises(UserError, match=r"too short to judge a model: it has 1\d\d days, and needs about") as refusal:
        check(saved(tmp_path, groceries(170), CHURN), space)
    needed = int(str(refusal.value).split("needs about ")[1].split(".")[0])
    assert needed < 230
    assert check(saved(tmp_path, groceries(needed), CHURN), space).rows.train > 1_000


def test_reweighting_keeps_the_expected_weight_in_little_more_memory_than_its_result(tmp_path):
    count = 4_000_000
    arrays = replace(random_arrays(tmp_path), split=np.zeros(count, np.int8), weight=np.ones(count, np.float32))
    factors = fading(np.arange(count) % 200, half_life=30)
    tracemalloc.start()
    try:
        faded = reweighted(arrays, factors)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    kept = faded.rows("train")
    assert len(kept) < 0.6 * count
    assert faded.weight[kept].sum(dtype=np.float64) == pytest.approx(factors.sum(), rel=0.002)
    assert peak / count < 18, "a row's number, split and weight take 13 bytes"
