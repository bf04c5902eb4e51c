"""The gate's rules, and the line of champions in a real registry."""

import json

import pandas as pd
import pytest

from fmpipe.inference.bundle import read_manifest
from fmpipe.pipeline.promote import judge, promote, rollback
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry import champion_history
from fmpipe.registry.store import Registry
from fmpipe.scoring.score_table import day_file
from tests.logs import DAY, FORECAST, job_over, shop
from tests.stages import prepare, session_for

LOG = shop()
QUICK = {"features.summaries": False}
GOOD, POOR = QUICK | {"train.epochs": 4}, {"features": {"summaries": False}, "train.learning_rate": 1e-4}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """Judges two of the models below by their names. `lopsided` learned that one item is always clicked."""

    def bundle(changes, learned=LOG):
        folder = tmp_path_factory.mktemp("model")
        return prepare(job_over(folder, learned, changes)).train().save(folder / "bundle")

    bundles = {
        "good": bundle(GOOD),
        "twin": bundle(GOOD | {"train.seed": 1}),
        "poor": bundle(POOR),
        "lopsided": bundle(GOOD, LOG.assign(clicked=LOG["clicked"] | (LOG["item"] == "c"))),
    }

    def verdict(challenger, champion, rules):
        folder = tmp_path_factory.mktemp("gate")
        job = job_over(folder, LOG, {"promotion": rules})
        return judge(session_for(job), job, bundles[challenger], bundles.get(champion))

    return verdict


@pytest.mark.drill_after(3)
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
def test_the_gates_rules(judged, ours, theirs, rules, better, words):
    verdict = judged(ours, theirs, rules)
    assert (verdict.better, words in verdict.reason) == (better, True), verdict.reason


def test_a_gain_that_resampling_does_not_bear_out_is_refused(judged):
    verdicts = [judged(*pair, {"confidence": 1}) for pair in [("good", "twin"), ("twin", "good")]]
    ahead = max(verdicts, key=lambda verdict: verdict.evidence["gain"])
    assert (ahead.better, "wins in only" in ahead.reason) == (False, True)
    assert ahead.evidence["gain_interval"][0] < 0 < ahead.evidence["gain"] < ahead.evidence["gain_interval"][1]


def test_a_better_model_is_promoted_a_worse_refused_and_a_rollback_restores_the_scores(space, tmp_path):
    registry, job = Registry(space, "line"), job_over(tmp_path, LOG, {"name": "line", "promotion.shadow": True})

    def attempt(changes, forced_because=None):
        entrant = job_over(tmp_path, LOG, {"name": "line"} | changes)
        return train(entrant, space), promote(entrant, space, forced_because=forced_because)

    def scores():
        return pd.read_parquet(day_file(score(job, space, DAY).path, DAY))

    _, forced = attempt(POOR, forced_because="first")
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
    assert rollback(job, space, 2, "a test").champion == 1
    assert scores().equals(first_scores)
    registry.point("challenger", 2)
    assert "was rolled back" in promote(job, space).reason
    assert [key for key in sorted(registry.tags(2)) if "decision" in key] == ["decision.1", "decision.2", "decision.3"]


@pytest.mark.drill
def test_manual_mode_waits_and_a_refit_is_later_judged_by_its_validated_model(space, tmp_path):
    changes = (
        FORECAST
        | GOOD
        | {"name": "refit", "model.blend": True, "promotion": {"mode": "manual", "refit": True, "min_rows": 20}}
    )
    changes["target.aggregate"], log = "count(*) > 1", shop(users=200, rows=4_000, messy=False)  # clearly learnable
    job, registry = job_over(tmp_path, log, changes), Registry(space, "refit")
    trained = train(job, space)
    waiting, approved = (promote(job, space, approved=approve) for approve in (False, True))
    assert (waiting.champion, "--approve" in waiting.reason, approved.champion) == (None, True, 1)
    assert read_manifest(registry.download(1, tmp_path / "refit")).learned == approved.learned == trained.learned
    assert trained.learned.rows > sum(trained.rows.model_dump().values())
    assert "trained or validated on 2024-04-15" in score(job, space, DAY).warnings[0]
    assert "already the champion" in promote(job, space).reason

    moved = job_over(tmp_path, log, changes | {"split.test_from": "2024-04-11"})  # which moves its grid of days
    again, decision = train(moved, space), promote(moved, space)
    assert (decision.evidence["against_version"], decision.rows) == (1, again.rows.test)
