"""The gate promotes nothing that a constant or a rule clearly beats, and lets no detail keep a better model out."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.pipeline.train import train
from fmpipe.storage.workspace import Workspace
from tests.logs import FORECAST, TEST_FROM, job_over, shop
from tests.purchases import HORIZON, purchases

LOG = shop(users=100, rows=5_000, messy=False).assign(known=lambda log: log["at"])
LAST = date(2024, 4, 19)
TREES = {"model": {"name": "lightgbm", "trees": 40, "window": 1}, "features": {"numeric": "price", "summaries": False}}
SPEND = {"kind": "regression", "aggregate": "sum(price) FILTER (item <> 'a b')", "horizon": "7 days"}


@pytest.fixture
def space(tmp_path):
    return Workspace(tmp_path / "workspace")


def attempt(folder, space, log, changes, force=False):
    train(job := job_over(folder, log, TREES | changes), space)
    return promote(job, space, forced_because="a test" if force else None)


def test_a_model_that_is_worse_than_a_constant_is_refused_though_it_beats_the_champion(tmp_path, space):
    turned = LOG.assign(clicked=LOG["clicked"] ^ (LOG["at"].dt.date >= TEST_FROM))
    attempt(tmp_path, space, turned, {}, force=True)
    found = attempt(tmp_path, space, turned, {"model.trees": 8})
    assert found.evidence["gain"] > 0
    assert not found.promoted
    assert "clearly worse than a constant" in found.reason


def test_a_model_that_clearly_loses_to_a_rule_is_refused(tmp_path, space):
    found = attempt(tmp_path, space, LOG, {"model.trees": 2, "rules": {"dear": "price"}})
    assert found.metrics["challenger"]["log_loss"] < found.metrics["constant"]["log_loss"]
    assert not found.promoted
    assert "clearly worse than the rule" in found.reason


def test_no_model_is_promoted_on_rows_that_all_have_one_label(tmp_path, space):
    log = LOG.assign(clicked=LOG["clicked"] & (LOG["at"].dt.date < TEST_FROM))
    assert "rows have the same label" in attempt(tmp_path, space, log, {}).reason


def test_a_champion_that_leaks_is_judged_by_what_it_published(tmp_path, space):
    """A nightly export overwrites `status` once the outcome is known. Live, it says nothing."""

    def export(status):
        pd.DataFrame({"id": LOG["id"], "status": status}).to_parquet(tmp_path / "crm.parquet")

    crm = {"related": {"crm": {"path": tmp_path / "crm.parquet", "on": "id", "categorical": ["status"]}}}
    export(overwritten := LOG["clicked"].astype(str))
    attempt(tmp_path, space, LOG, crm, force=True)
    export(np.random.default_rng(0).permutation(overwritten))
    published = score(job_over(tmp_path, LOG, TREES | crm), space, TEST_FROM, date(2024, 4, 13), release=True)
    export(overwritten)
    found = attempt(tmp_path, space, LOG, {})
    assert found.promoted, found.reason
    assert found.rows == published.rows


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("log", "changes"),
    [
        (LOG, {"target": {"kind": "multiclass", "column": "mood"}}),
        (LOG, FORECAST),
        (purchases(messy=False), {"target": HORIZON, "features": {}, "model": {"window": 4, "combination_size": 16}}),
    ],
    ids=["classes", "forecast", "ranking"],
)
def test_the_published_scores_of_an_honest_champion_are_those_that_the_gate_computes(tmp_path, space, log, changes):
    changes = changes | {"promotion.margin": 0.9, "output.guards": "warn"}
    attempt(tmp_path, space, log, changes, force=True)
    before = attempt(tmp_path, space, log, changes)
    score(job := job_over(tmp_path, log, TREES | changes), space, TEST_FROM, date(2024, 4, 13))
    after = promote(job, space)
    assert 0 < after.evidence["published_rows"] < after.rows == before.rows
    assert after.metrics["champion"] == pytest.approx(before.metrics["champion"], abs=1e-5)


@pytest.mark.drill
def test_the_gate_and_status_agree_on_what_is_the_same_question(tmp_path, space):
    log, split = LOG.assign(more=1), {"split": {"valid_from": "2024-03-24", "test_from": "2024-04-04"}}
    attempt(tmp_path, space, log, split | {"target": SPEND}, force=True)
    respelled = {"aggregate": """SUM( "Price" )  filter (where ITEM!='a b') -- spend""", "horizon": "1 week"}
    same = {"target": SPEND | respelled | {"when_null": "fill", "every": "3 days"}, "events.timezone": "Etc/UTC"}
    other = {"target": SPEND | {"aggregate": SPEND["aggregate"].replace("'a b'", "'ab'")}}
    for changes, is_same in ((same, True), (other, False)):
        assert (
            "champion" in attempt(tmp_path, space, log, split | changes | {"promotion.margin": 0.9}).metrics
        ) == is_same
        assert (not status(job_over(tmp_path, log, TREES | split | changes), space).warnings) == is_same
