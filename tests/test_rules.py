"""One-line rules: their numbers, their calibration, and where they stand beside a model."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fmpipe.evaluation.evaluate import evaluate
from fmpipe.features.arrays import Truth
from fmpipe.inference.rules import CalibratedRule
from fmpipe.pipeline.check import check
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.runtime.errors import UserError
from fmpipe.targets.regression import Regression
from tests.logs import DAY, FORECAST, job_over, shop
from tests.stages import assert_same, prepare, scores

LOG = shop(rows=1_200)
SPEND = FORECAST | {"target.kind": "regression", "target.aggregate": "coalesce(sum(price) FILTER (item <> 'a'), 0)"}
OWN = {
    "variety": {"value": "count(DISTINCT item) + max(price) / avg(price) - price", "over": "5 days"},
    "clicks": {"value": "count(*) FILTER (WHERE clicked)", "over": "5 days"},
    "cheap": "price < 5 AND days_since_last < 1",
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare(job_over(tmp_path_factory.mktemp("rules"), LOG, SPEND | {"rules": OWN, "model.name": "lightgbm"}))


def test_each_rules_number_is_its_sql_over_the_events_known_before_the_cutoff(prepared):
    queries = prepared.table("SELECT query, keys.key_0, cutoff::TIMESTAMP, field_1 FROM queries").sample(
        60, random_state=0
    )
    names = [rule.name for rule in prepared.encoding.rules]
    for number, user, cutoff, price in queries.itertuples(index=False):
        seen = (
            LOG[(LOG["known"] < cutoff) & (LOG["user"] == user)].sort_values("known").drop_duplicates("id", keep="last")
        )
        nine, five = (seen[seen["known"] >= cutoff - pd.Timedelta(days=days)] for days in (9, 5))
        days = (cutoff - seen["known"].max()) / pd.Timedelta(days=1)
        expected = {
            "past_9_days": nine["price"][nine["item"] != "a"].sum(),
            "variety": five["item"].nunique() + five["price"].max() / five["price"].mean() - price,
            "clicks": five["clicked"].sum(),
            "cheap": float(price < 5 and days < 1),
            "recency": days,
        }
        found = dict(zip(names, (prepared.arrays.rule_values(n)[number] for n in range(len(names))), strict=True))
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3, nan_ok=True)


def test_a_model_never_depends_on_a_column_that_only_a_rule_reads(prepared, tmp_path):
    bundle = prepared.train()
    assert {"past_3_days", "run_rate", "recency", *OWN} <= evaluate(bundle, prepared.arrays).drift.rules.keys()
    with_it, without = (
        job_over(tmp_path / name, log, SPEND) for name, log in (("a", LOG), ("b", LOG.drop(columns="clicked")))
    )
    assert_same(scores(bundle, without, DAY), scores(bundle, with_it, DAY))


def test_a_next_category_is_compared_with_the_last_one(tmp_path):
    changes = FORECAST | {"target.kind": "multiclass", "target.aggregate": 'first(item ORDER BY "at", id)'}
    log = shop(rows=800, messy=False).assign(item=lambda log: log["user"] % 3, known=lambda log: log["at"])
    prepared = prepare(job_over(tmp_path, log, changes | {"model.name": "lr", "features.summaries": False}))
    found = evaluate(prepared.train(), prepared.arrays).drift
    assert found.rules["last_item"].test["log_loss"] < 0.6 * found.baseline.test["log_loss"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("sum(price)", "an aggregate and `over`"),
        ("avg(price) OVER ()", "an aggregate and `over`"),
        ("dwell", "cannot see its own .dwell"),  # an outcome
        ("(SELECT max(label) FROM queries)", "has a subquery"),
        ({"value": "median(price) + count(*)", "over": "3 days"}, "it may also have count, sum"),
    ],
)
def test_a_rule_that_could_see_the_future_or_cannot_be_computed_is_refused(tmp_path, space, rule, message):
    with pytest.raises(UserError, match=f"rules.mine.*{message}"):
        check(job_over(tmp_path, shop(rows=300), {"rules": {"mine": rule}, "features.summaries": False}), space)


def test_a_calibrated_sum_keeps_the_total_and_goes_on_past_the_largest_in_training():
    values = np.random.default_rng(0).lognormal(size=5_000)
    truth, objective = Truth(3 * values, *np.ones((3, 5_000))), Regression(kind="regression", constant=[5], offset=[5])
    rule = CalibratedRule.fit(0, values, truth, objective)
    assert rule.of_values(values).sum() == pytest.approx(truth.label.sum(), rel=0.03)
    assert rule.of_values(np.array([1.0, 1_000, np.nan]))[:, 0] == pytest.approx([3, 3_000, 5], rel=0.1)


@pytest.mark.drill
def test_a_model_that_loses_to_a_rule_is_told_so_kept_out_by_the_gate_and_monitored_against_it(tmp_path, space):
    log = shop(users=100, rows=5_000, messy=False)
    changes = {"name": "ruled", "model.name": "lr", "train.learning_rate": 1e-4, "features.summaries": False}
    job = job_over(tmp_path, log, changes | {"rules": {"dear": "price"}})
    trained = train(job, space)
    assert trained.rules["dear"].test["log_loss"] < trained.metrics.test["log_loss"] < trained.baseline.test["log_loss"]
    assert "The one-line rule 'dear' beats this model on the test split" in " ".join(trained.warnings)
    assert "worse than the best one-line rule, dear" in trained.report.read_text()
    refused = promote(job_over(tmp_path, None, changes | {"promotion.beat_rules": True}), space)
    assert (refused.promoted, "does not beat the rule 'dear'" in refused.reason) == (False, True)
    assert "clearly worse than the rule 'dear'" in promote(job, space).reason
    promote(job, space, forced_because="a test")
    published = pd.read_parquet(score(job, space, DAY, DAY + timedelta(1)).path).merge(log, on="id")
    gains = pd.read_parquet(monitor(job, space).path).query("measure == 'gain_over_rule' and column == 'dear'")
    first = published[published["score_date"] == str(DAY)]
    rates = log[log["known"] < "2024-04-01"].groupby("price")["clicked"].mean()
    ours, theirs = (
        -np.log(np.where(first["clicked"], p, 1 - p)).mean() for p in (first["score"], first["price"].map(rates))
    )
    assert gains["value"].iloc[0] == pytest.approx(1 - ours / theirs, abs=0.02)
