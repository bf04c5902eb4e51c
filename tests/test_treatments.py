"""With `[treatment]` a score is the outcome if left alone, and `effect` finds what the treatment changed."""

import hashlib

import numpy as np
import pandas as pd
import pytest

import fmpipe
from fmpipe.evaluation.effects import Trial, estimate
from fmpipe.features.controls import Exposure, stand_in_weights
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.effect import effect
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.run import run
from fmpipe.pipeline.train import train
from fmpipe.scoring.score_table import day_file
from tests.campaigns import DAY, HAZARDS, HORIZON, START, TRUE_RISK, Business
from tests.stages import prepare

TRUE_EFFECT = 1 - (1 - 0.1 * HAZARDS["risky"]) ** HORIZON - TRUE_RISK["risky"]


def learned_risk(job):
    """The weighted rate of the risky users' labels, and the dataset."""
    prepared = prepare(job)
    risky = prepared.table("SELECT field_0_0 = 'risky' AS risky FROM queries ORDER BY query")["risky"].to_numpy()
    weights = prepared.arrays.weight * risky
    return weights @ prepared.arrays.label / (weights.sum() or np.nan), prepared.dataset


@pytest.mark.drill
def test_controls_stand_in_for_the_treated(tmp_path):
    business = Business(users=8_000).with_campaign()
    risk, dataset = learned_risk(business.job(tmp_path))
    assert risk == pytest.approx(TRUE_RISK["risky"], rel=0.12)
    assert dataset.warnings == []
    assert learned_risk(business.job(tmp_path, treatment=None))[0] < 0.8 * TRUE_RISK["risky"]


def test_leaving_out_the_treated_does_not_select_those_who_left_early():
    random, rows = np.random.default_rng(0), 200_000
    left, offered = random.exponential(10, rows), random.exponential(12, rows)
    treated = np.where(offered < np.minimum(left, 10), offered, np.inf)
    exposure = Exposure(treated, left, np.zeros(rows), np.zeros(rows, bool))
    weights, unknown = stand_in_weights(np.zeros(rows, np.int64), exposure)
    assert not unknown.any()
    assert (left < 10)[weights > 0].mean() > 0.72
    assert np.average(left < 10, weights=weights) == pytest.approx(1 - np.exp(-1), abs=0.015)


def test_a_group_that_was_treated_without_controls_is_named_and_teaches_nothing(tmp_path):
    business = Business().with_campaign(chance=0.9, controls=0, first=50)
    treatment = {"path": tmp_path / "coupons.parquet", "time": "sent", "lasts": "20 days"}
    risk, dataset = learned_risk(business.job(tmp_path, treatment=treatment))
    assert risk == pytest.approx(TRUE_RISK["risky"], rel=0.25)
    (warning,) = dataset.warnings
    assert "cannot be known" in warning
    assert "'population.plan'" in warning


def test_a_job_trains_before_its_first_treatment(tmp_path, space):
    business = Business(users=600).with_campaign(chance=0)
    job = business.job(tmp_path, treatment={"path": tmp_path / "coupons.parquet", "time": "sent"})
    assert pd.read_parquet(tmp_path / "coupons.parquet").empty
    assert "coupons.parquet" in train(job, space).report.read_text(encoding="utf-8")


@pytest.mark.drill
def test_effect_covers_the_truth_and_monitoring_judges_the_outcome_if_left_alone(tmp_path, space):
    job = Business(users=8_000).with_campaign(first=60).job(tmp_path, report={"segments": "population.region"})
    found = effect(job, space)
    assert found.overall.low < TRUE_EFFECT < found.overall.high < 0
    assert found.verdict.startswith("The treatment lowered")
    assert [each.value for each in found.by_segment] == ["north", "south"]
    assert sum(each.treated_rows for each in found.by_score) == found.overall.treated_rows

    run(job, space, as_of=(START + 100 * DAY).date(), release=True)
    monitor(job, space)
    ratio = pd.read_parquet(space.monitoring_table(job.name)).set_index("measure")["value"]["total_ratio"]
    assert ratio == pytest.approx(1, abs=0.2)


def test_effect_refuses_without_random_controls(tmp_path, space):
    job = Business(users=300).with_campaign(30).job(tmp_path, treatment={"path": tmp_path / "c", "time": "sent"})
    with pytest.raises(fmpipe.UserError, match="without random controls"):
        effect(job, space)


@pytest.mark.parametrize("kept", [1.0, 0.4])
def test_intervals_cover_the_true_effect_as_often_as_they_say(kept):
    """Entities differ in risk and are chosen several times, and the share of controls falls as the risk rises."""
    covered = []
    for seed in range(400):
        random = np.random.default_rng(seed)
        entity, period = random.integers(250, size=600), random.integers(2, size=600)
        risk = (random.beta(1, 3, 250)[entity] * (0.5 + period / 2)).clip(max=1)
        control = random.random(250)[entity] < 0.3 - 0.15 * period
        outcome = random.random(600) < risk * np.where(control, 1, kept)
        trial = Trial(outcome * 1.0, control, entity, period, ~control, ~control)
        found = estimate(trial, trial.weights)
        covered.append(found.low <= (kept - 1) * risk[~control].mean() <= found.high)
    assert 0.9 <= np.mean(covered) <= 0.99


@pytest.mark.drill
def test_the_holdout_depends_on_the_key_alone_and_the_percentile_on_the_day(tmp_path):
    job = Business().with_campaign().job(tmp_path, output={"holdout": 0.2, "percentile": True})
    scores = fmpipe.fit(job).predict()
    digests = (hashlib.md5(f"holdout{len(str(user))}:{user}".encode()).digest() for user in scores["user"])
    assert scores["holdout"].tolist() == [int.from_bytes(each[8:], "little") % 10**6 < 200_000 for each in digests]
    places = 100 * (scores["score"].rank() - 1) / (len(scores) - 1)
    np.testing.assert_allclose(scores["percentile"], places, atol=0.2)  # nearly equal scores share a place


@pytest.mark.drill
def test_a_campaign_that_works_goes_on_finding_the_same_people_for_90_days(tmp_path, space):
    business = Business(users=9_000, days=160, kept=0.05, risky=0.12).with_campaign(70, chance=0)
    treatment = {"path": tmp_path / "coupons.parquet", "time": "sent"}
    keys = {"name": "loop", "treatment": treatment, "output": {"holdout": 0.2, "percentile": True}}
    shares = []
    for n in range(90):
        job, day = business.job(tmp_path, **keys), (START + business.today * DAY).date()
        if n % 7 == 0:
            train(job, space)
            promote(job, space)
        daily(job, space, day)
        scores = pd.read_parquet(day_file(space.scores(job.name), day), partitioning=None)
        risky = scores[business.plan[scores["user"]] == "risky"]
        shares.append(((risky["percentile"] >= 90).mean(), risky["score"].mean()))
        top = scores["user"][(scores["percentile"] >= 90) & ~scores["holdout"]].to_numpy()
        top = top[business.today - business.treated_on[top] >= HORIZON]
        business.choose(top, np.zeros(len(top), bool))
        business.live_a_day()
    found, risk = np.mean(shares[-21:], axis=0)
    assert found > 0.85
    assert risk == pytest.approx(TRUE_RISK["risky"], rel=0.3)
    assert effect(business.job(tmp_path, **keys), space).overall.high < 0
