"""Trees, the weights of a blend, amounts that add up, and quantiles."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss

from fmpipe.evaluation.evaluate import evaluate
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.bundle_format import seal, verify
from fmpipe.job import Train
from fmpipe.models.catalog import with_model
from fmpipe.pipeline.refit import refit
from fmpipe.runtime.errors import Damaged
from fmpipe.training.blending import weigh
from tests.logs import DAY, FORECAST, START, job_over, shop
from tests.random_arrays import objective_for, random_arrays
from tests.stages import prepare, scores, session_for

AMOUNTS = FORECAST | {
    "target.kind": "regression",
    "target.aggregate": "coalesce(sum(price), 0)",
    "target.quantiles": [0.9, 0.1, 0.5],
    "target.every": "1 day",
    "features": {"numeric": ["price"]},
    "model.blend": True,
}


def purchases(users=150, rows=8_000):
    """Customers differ in size a thousandfold, and one has a refund."""
    random = np.random.default_rng(0)
    user, at = random.integers(users, size=rows), START + pd.to_timedelta(random.uniform(0, 50, rows), unit="D")
    price = random.lognormal(0, 1.8, users)[user] * random.uniform(0.5, 1.5, rows)
    price[0] = -100
    return pd.DataFrame({"id": np.arange(rows), "user": user, "at": at, "known": at, "price": price})


@pytest.fixture(scope="module")
def amounts(tmp_path_factory):
    prepared = prepare(job_over(tmp_path_factory.mktemp("amounts"), purchases(), AMOUNTS))
    return prepared, prepared.train()


@pytest.mark.drill
def test_amounts_with_a_refund_keep_tweedies_loss_add_up_and_scale_with_a_customer_larger_than_any(amounts, tmp_path):
    (prepared, bundle), log = amounts, purchases()
    assert (prepared.arrays.label.min() < 0, bundle.manifest.objective.loss_name) == (True, "tweedie")
    assert evaluate(bundle, prepared.arrays).drift.metrics.test["total_ratio"] == pytest.approx(1, abs=0.15)
    largest = log.groupby("user")["price"].sum().idxmax()
    grown = log.assign(price=log["price"] * np.where(log["user"] == largest, 5, 1))
    before, after = (scores(bundle, job_over(tmp_path, rows, AMOUNTS), DAY).set_index("user") for rows in (log, grown))
    assert (after.loc[largest, ["score", "p90"]] / before.loc[largest, ["score", "p90"]]).between(3, 7).all()
    assert objective_for("regression", prepared.arrays, Train(loss="squared")).loss_name == "squared"


def test_quantiles_never_cross_and_hold_their_shares(amounts):
    prepared, bundle = amounts
    found = scores(bundle, prepared.job, DAY)
    assert list(found) == ["user", "score", "p10", "p50", "p90", "model_version"]
    assert (found[["p10", "p50", "p90"]].diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)
    rows, metrics = prepared.arrays.rows("test"), evaluate(bundle, prepared.arrays).drift.metrics.test
    labels, (low, middle, high) = prepared.arrays.label[rows], bundle.quantiles(prepared.arrays, rows).T
    losses = [mean_pinball_loss(labels, own, alpha=share) for own, share in ((low, 0.1), (middle, 0.5), (high, 0.9))]
    assert metrics["pinball"] == pytest.approx(np.mean(losses))
    assert metrics["coverage"] == pytest.approx(((low <= labels) & (labels <= high)).mean())
    assert 0.4 < metrics["below_p50"] < 0.65 < 0.85 < metrics["below_p90"] < 0.95


@pytest.mark.drill
def test_a_blend_is_stored_as_text_and_tensors_with_checksums_and_can_be_refitted(amounts, tmp_path):
    prepared, bundle = amounts
    arrays, rows, folder = prepared.arrays, prepared.arrays.rows("test"), bundle.save(tmp_path / "bundle")
    evaluate(bundle, arrays).drift.save(folder)
    seal(folder)
    assert {file.suffix for file in folder.iterdir()} <= {".json", ".txt", ".safetensors", ""}
    expected = bundle.predictor.predict(arrays, rows)
    assert Bundle.load(folder).predictor.predict(arrays, rows).tolist() == expected.tolist()
    (folder / "p90.lightgbm.txt").write_text("tree")
    with pytest.raises(Damaged, match=r"p90\.lightgbm\.txt is not as it was registered"):
        verify(folder, "It")
    everything = session_for(prepared.job).dataset(prepared.dataset.spec, refit=True)
    again = refit(bundle, everything)
    assert (again.manifest.weights, again.manifest.tree_rounds) == (
        bundle.manifest.weights,
        bundle.manifest.tree_rounds,
    )
    assert (
        np.corrcoef(scores(again, prepared.job, DAY)["score"], scores(bundle, prepared.job, DAY)["score"])[0, 1] > 0.95
    )


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("label", ["clicked", "mood"])
def test_trees_learn_alone_and_a_network_that_has_learned_nothing_is_not_stored(tmp_path, label):
    changes = {"target.column": label, "target.kind": "binary" if label == "clicked" else "multiclass"}
    changes |= {"train.learning_rate": 1e-9, "model.blend": True, "features.summaries": False}
    prepared = prepare(job_over(tmp_path, shop(rows=4_000, messy=False), changes))
    alone, blended = replace(prepared, job=with_model(prepared.job, "lightgbm")).train(), prepared.train()
    found = evaluate(alone, prepared.arrays).drift
    assert found.metrics.test["log_loss"] < 0.8 * found.baseline.test["log_loss"]
    assert {"price", "item", "tags"} & set(list(found.importance)[:2])
    weight = blended.manifest.weights.get("network", 0)
    assert weight <= (0 if label == "clicked" else 0.1)
    assert (blended.save(tmp_path / "bundle") / "weights.safetensors").exists() == bool(weight)


@pytest.mark.parametrize(
    ("rows", "noises", "expected"),
    [
        (60, (1.0, 1.1), {"network": 0.5, "trees": 0.5}),  # too few rows to tell
        (20_000, (1.0, 1.0), {"network": 0.5, "trees": 0.5}),
        (20_000, (1.0, 2.0), {"network": 0.8, "trees": 0.2}),  # by the inverse of their variances
        (20_000, (9.0, 1.0), {"trees": 1.0}),
    ],
)
def test_weights_follow_a_clear_difference_and_ignore_noise(tmp_path, rows, noises, expected):
    arrays = random_arrays(tmp_path, queries=rows, label=lambda arrays, random: random.normal(0, 30, rows))
    arrays.entity[:], arrays.day[:], random = np.arange(rows), np.arange(rows) % 50, np.random.default_rng(1)
    members = dict(zip(["network", "trees", "rule"], [*noises, 30], strict=True))
    predictions = {name: (arrays.label + random.normal(0, noise, rows))[:, None] for name, noise in members.items()}
    assert weigh(predictions, objective_for("regression", arrays), arrays, np.arange(rows)) == expected
