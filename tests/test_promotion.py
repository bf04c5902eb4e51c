"""The gate's rules, and the line of champions in a real registry."""

import json

import pandas as pd
import pytest

import fmpipe
from fmpipe import operations
from fmpipe.evaluation import gate
from fmpipe.inference.bundle import read_manifest
from fmpipe.job import Promotion
from fmpipe.registry import champion_history
from fmpipe.registry.store import Registry
from fmpipe.scoring.score_table import day_file
from fmpipe.storage.workspace import Workspace
from tests.logs import DAY, FORECAST, job_over, shop
from tests.stages import prepare

LOG = shop()
QUICK = {"features.summaries": False}
GOOD, POOR = QUICK | {"train.epochs": 4}, {"features": {"summaries": False}, "train.learning_rate": 1e-4}


@pytest.fixture(scope="module")
def contestants(tmp_path_factory):
    """`lopsided` learned one item's labels upside down."""

    def contestant(changes, learned=LOG):
        folder = tmp_path_factory.mktemp("contestant")
        bundle = prepare(job_over(folder, learned, changes)).train().save(folder / "bundle")
        warehouse = prepare(job_over(folder, LOG, changes)).warehouse
        with warehouse.connect() as db:
            db.execute("DELETE FROM queries WHERE split != 'test'")
        return gate.ComparedModel(bundle, warehouse)

    return {
        "good": contestant(GOOD),
        "twin": contestant(GOOD | {"train.seed": 1}),
        "poor": contestant(POOR),
        "lopsided": contestant(GOOD, LOG.assign(clicked=LOG["clicked"] | (LOG["item"] == "c"))),
    }


@pytest.mark.parametrize(
    ("ours", "theirs", "rules", "better", "words"),
    [
        ("good", "poor", {"segments": "item", "floors": {"auc": 0.7, "log_loss": 0.6}}, True, "beats the champion"),
        ("poor", "good", {}, False, "does not beat"),
        ("good", "good", {"confidence": 0}, False, "does not beat"),
        ("good", "poor", {"margin": 0.5}, False, "within promotion.margin"),
        ("good", "poor", {"min_rows": 5_000}, False, "promotion.min_rows"),
        ("good", "poor", {"floors": {"auc": 0.99}}, False, "auc of"),
        ("good", None, {"floors": {"log_loss": 0.1}}, False, "log_loss of"),
        ("lopsided", "poor", {"segments": "item", "margin": -0.9}, False, "worse where item is 'c'"),
    ],
)
def test_the_gates_rules(contestants, ours, theirs, rules, better, words):
    verdict = gate.judge(contestants[ours], contestants.get(theirs), Promotion(**rules), "cpu")
    assert (verdict.better, words in verdict.reason) == (better, True), verdict.reason


def test_a_gain_that_resampling_does_not_bear_out_is_refused(contestants):
    pair = [contestants["good"], contestants["twin"]]
    verdicts = [gate.judge(*order, Promotion(confidence=1), "cpu") for order in (pair, pair[::-1])]
    ahead = max(verdicts, key=lambda verdict: verdict.evidence["gain"])
    assert (ahead.better, "wins in only" in ahead.reason) == (False, True)
    assert ahead.evidence["gain_interval"][0] < 0 < ahead.evidence["gain"] < ahead.evidence["gain_interval"][1]


def test_a_better_model_is_promoted_a_worse_refused_and_a_rollback_restores_the_scores(workspace, tmp_path):
    space = Workspace(workspace)
    registry, job = Registry(space, "line"), job_over(tmp_path, LOG, {"name": "line", "promotion.shadow": True})

    def attempt(changes, **options):
        entrant = job_over(tmp_path, LOG, {"name": "line"} | changes)
        return fmpipe.train(entrant, workspace=workspace), fmpipe.promote(entrant, workspace=workspace, **options)

    def scores():
        return pd.read_parquet(day_file(fmpipe.score(job, DAY, workspace=workspace).path, DAY))

    _, forced = attempt(POOR, force=True, reason="first")
    first_scores = scores()
    assert not space.shadow("line").exists()
    later, better = attempt(GOOD | {"split.test_from": "2024-04-13"})
    earlier, worse = attempt(POOR)
    _, other = attempt(POOR | {"target.kind": "regression", "target.column": "dwell"})
    assert [result.champion for result in (forced, better, worse, other)] == [1, 2, 2, 2]
    assert better.rows == worse.rows == later.rows.test < earlier.rows.test
    assert "[target] has changed" in other.reason
    assert json.loads(registry.tags(3)["decision.1"])["evidence"]["confidence"] == 0

    registry.point("champion", 3)  # as by hand in MLflow's UI
    assert set(scores()["model_version"]) == {3}
    assert set(pd.read_parquet(day_file(space.shadow("line"), DAY))["model_version"]) == {4}
    assert champion_history.past_champions(registry) == [1, 2, 3]
    assert operations.rollback(job, 2, "a test", space).champion == 1
    assert scores().equals(first_scores)
    registry.point("challenger", 2)
    assert "was rolled back" in fmpipe.promote(job, workspace=workspace).reason
    assert [key for key in sorted(registry.tags(2)) if "decision" in key] == ["decision.1", "decision.2", "decision.3"]


def test_manual_mode_waits_and_a_refit_is_later_judged_through_its_original(workspace, tmp_path):
    changes = FORECAST | GOOD | {"name": "refit", "promotion": {"mode": "manual", "refit": True, "min_rows": 20}}
    changes["target.aggregate"], log = "count(*) > 1", shop(users=200, rows=4_000, messy=False)  # clearly learnable
    job, registry = job_over(tmp_path, log, changes), Registry(Workspace(workspace), "refit")
    trained = fmpipe.train(job, workspace=workspace)
    waiting, approved = (fmpipe.promote(job, approve=approve, workspace=workspace) for approve in (False, True))
    assert (waiting.champion, "--approve" in waiting.reason, approved.champion) == (None, True, 2)
    refit = read_manifest(registry.download(2, tmp_path / "refit"))
    assert (refit.refit_of, refit.spec.split.test_from.date() > DAY) == (1, True)
    assert registry.client.get_run(registry.run_of(2)).data.metrics["rows.train"] > sum(
        trained.rows.model_dump().values()
    )
    assert "trained or validated on 2024-04-15" in fmpipe.score(job, DAY, workspace=workspace).warnings[0]
    assert "already the champion" in fmpipe.promote(job, workspace=workspace).reason

    moved = job_over(tmp_path, log, changes | {"split.test_from": "2024-04-11"})  # which moves its grid of days
    again, judged = fmpipe.train(moved, workspace=workspace), fmpipe.promote(moved, workspace=workspace)
    assert (judged.evidence["against_version"], judged.rows) == (1, again.rows.test)
