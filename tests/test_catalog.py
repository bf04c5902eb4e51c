"""The contract of every model in the catalog."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import logit

from fmpipe.batches import plans
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.bundle_format import FORMAT_VERSION
from fmpipe.job import Train
from fmpipe.models.catalog import CATALOG, with_model
from fmpipe.runtime.errors import UserError
from fmpipe.training.stepper import Stepper
from fmpipe.training.tuning import MODEL_CHOICES
from tests.logs import FORECAST, PLAIN, job_over, shop
from tests.random_arrays import own, random_arrays, trained
from tests.stages import prepare

TASKS = {
    "classes on events": {
        "target.kind": "multiclass",
        "target.column": "mood",
        "features.crosses": [["tags", "price"]],
    },
    "number forecast": FORECAST | {"target.kind": "regression", "target.aggregate": "count(*)"},
    "table of one field": PLAIN | {"features": {"categorical": ["item"]}},
}
every_model = pytest.mark.parametrize("name", CATALOG)


@pytest.fixture(scope="module")
def pairwise(tmp_path_factory):
    """Neither field says anything alone."""
    folder = tmp_path_factory.mktemp("pairwise")
    return random_arrays(folder, queries=3_000, label=lambda arrays, _: (own(arrays, 1) + own(arrays, 2)) % 2)


@pytest.fixture(scope="module", params=TASKS)
def prepared(request, tmp_path_factory):
    changes = TASKS[request.param] | {"model.batch_norm": True}
    return prepare(job_over(tmp_path_factory.mktemp("log"), shop(rows=600, users=15, messy=False), changes))


@pytest.mark.drill_after(1)
@every_model
def test_a_pure_pairwise_interaction_defeats_only_lr(pairwise, name):
    model, rows = trained(name, pairwise, epochs=8, batch_size=64, learning_rate=0.005), pairwise.rows("test")
    auc = model.objective.metrics(model.predict(pairwise, rows), pairwise.truth(rows))["auc"]
    assert auc < 0.6 if name == "lr" else auc > 0.95


def test_lr_learns_an_additive_rule(tmp_path):
    arrays = random_arrays(tmp_path, queries=3_000, label=lambda a, _: own(a, 1) - own(a, 2) + a.summary[:, 0] > 0)
    model, rows = trained("lr", arrays, epochs=8, learning_rate=0.01), arrays.rows("test")
    assert model.objective.metrics(model.predict(arrays, rows), arrays.truth(rows))["auc"] > 0.97


@every_model
def test_scores_are_the_same_after_saving_and_loading_and_alone_or_in_a_batch(prepared, tmp_path, name):
    arrays, rows = prepared.arrays, prepared.arrays.rows("test")
    bundle = replace(prepared, job=with_model(prepared.job, name)).train()
    together, loaded = bundle.predictor.predict(arrays, rows), Bundle.load(bundle.save(tmp_path)).predictor
    assert together.std(axis=0).min() > 0
    assert loaded.predict(arrays, rows).tolist() == together.tolist()
    assert np.vstack([loaded.predict(arrays, rows[[n]]) for n in range(8)]) == pytest.approx(together[:8], abs=1e-5)


@every_model
def test_a_batch_of_one_row_or_one_class_trains_every_weight_and_stays_finite(tmp_path, name):
    arrays = random_arrays(tmp_path)
    norm = {"batch_norm": True} if "batch_norm" in CATALOG[name].settings_class.model_fields else {}
    model = trained(name, arrays, settings=norm, epochs=1, batch_size=len(arrays.rows("train")) - 1)
    stepper, random = Stepper(model, arrays, Train()), np.random.default_rng(0)
    one_class = plans.training_batches(
        arrays, np.flatnonzero(arrays.label == 1)[:21], window=model.window, size=20, random=random
    )
    assert torch.stack(list(stepper.run(one_class))).isfinite().all()
    assert [key for key, weight in model.network.named_parameters() if weight.grad is None] == []
    assert np.isfinite(stepper.checkpoint().predict(arrays, arrays.rows("test"))).all()


@every_model
def test_every_setting_in_the_search_space_is_valid(name):
    settings_class, random = CATALOG[name].settings_class, np.random.default_rng(0)
    space = {key: choices for key, choices in MODEL_CHOICES.items() if key in settings_class.model_fields}
    for _ in range(50):
        drawn = {key: choices[random.integers(len(choices))] for key, choices in space.items()}
        assert drawn.items() <= settings_class(**drawn).model_dump(mode="json").items()


def test_fnn_starts_from_a_trained_fm(pairwise):
    checks = []
    trained("fnn", pairwise, on_validation=checks.append, epochs=3, patience=6, batch_size=64, learning_rate=0.01)
    assert [check.curve for check in checks] == ["curve_first_stage"] * 6 + ["curve"] * 6
    assert checks[5].valid["auc"] > 0.95


def test_small_data_gets_an_ensemble_of_three_that_saves_and_loads(tmp_path):
    prepared = prepare(job_over(tmp_path, shop(rows=600), {"train.ensemble": None}))
    bundle, rows = prepared.train(), prepared.arrays.rows("test")
    loaded = Bundle.load(bundle.save(tmp_path / "bundle")).network
    members = [replace(loaded, network=member).predict(prepared.arrays, rows) for member in loaded.network.members()]
    assert len({float(scores[0, 0]) for scores in members}) == 3
    assert logit(bundle.predictor.predict(prepared.arrays, rows)) == pytest.approx(logit(members).mean(0), abs=1e-5)


def test_a_bundle_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "bundle.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="Upgrade fmpipe"):
        Bundle.load(tmp_path)


def test_groups_and_crosses_follow_the_job_or_their_defaults(tmp_path):
    def layout(changes):
        encoding = prepare(job_over(tmp_path, shop(rows=600), {"features.summaries": False} | changes)).encoding
        names = [field.name for field in encoding.own_fields]
        return [[{names[n] for n in part} for part in parts] for parts in (encoding.groups, encoding.crosses)]

    context = {"(gap)", "(since last)", "(hour)", "(weekday)"}
    groups, crosses = layout({"features.groups": {"cost": ["price"]}, "features.crosses": [["item", "tags"]]})
    assert (groups, crosses) == ([{"price"}, {"item", "tags"}, context], [{"item", "tags"}])
    groups, crosses = layout({})
    assert (groups, crosses[0], len(crosses)) == ([{"item", "price", "tags"}, context], {"item", "price"}, 15)
