import copy
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from fmpipe.inference.predictor import ValuePredictor
from fmpipe.job import Train
from fmpipe.layers.dense import Dropout
from fmpipe.models.catalog import CATALOG
from fmpipe.runtime.errors import UserError
from fmpipe.training.stepper import Stepper
from tests.random_arrays import STARTS, gather, network_named, objective_for, own, random_arrays, trained

BARS = Path(__file__).parents[1] / "examples/bars.toml"


def quality(model, arrays, split="test"):
    rows = arrays.rows(split)
    return model.objective.metrics(model.predict(arrays, rows), arrays.truth(rows))


def last_event(arrays, _random):
    """Whether the last visible event's second field is in its upper half."""
    seen = arrays.end > arrays.offsets[arrays.history]
    return seen & (arrays.event_index[arrays.end - 1, 1] - STARTS[1] - 2 >= 2)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("name", [name for name in CATALOG if CATALOG[name].network_class.reads_history])
def test_a_sequence_model_learns_from_the_history(tmp_path, name):
    arrays = random_arrays(tmp_path, queries=3_000, label=last_event)
    assert quality(trained(name, arrays, epochs=6), arrays)["auc"] > 0.95


def test_training_stops_early_and_keeps_the_best_checkpoint(tmp_path):
    arrays, points = random_arrays(tmp_path), []
    model = trained("fm_lstm", arrays, on_validation=points.append, epochs=50, patience=3, batch_size=32)
    losses = [point.valid["log_loss"] for point in points]
    assert len(losses) == np.argmin(losses) + 4 < 100
    assert 0 < points[0].epoch < 1
    assert quality(model, arrays, "valid")["log_loss"] == pytest.approx(min(losses))


def test_a_seed_repeats_and_another_differs(tmp_path):
    arrays = random_arrays(tmp_path)
    first, again, other = (trained("fm_llama", arrays, seed=seed).predict(arrays, np.arange(9)) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_divergence_is_reported(tmp_path):
    with pytest.raises(UserError, match="diverged"):
        trained("fm_lstm", random_arrays(tmp_path), learning_rate=1e30)


def test_weights_undo_the_sampling_of_negatives(tmp_path):
    arrays = random_arrays(tmp_path, queries=4_000, label=lambda a, r: r.random(4_000) < 0.2 + 0.6 * (own(a, 1) == 0))
    arrays.weight[arrays.label == 0] = 4
    predicted = trained("fm_lstm", arrays).predict(arrays, np.arange(4_000))[:, 0]
    assert [predicted[(own(arrays, 1) == 0) == high].mean() for high in (True, False)] == pytest.approx(
        [0.5, 0.06], abs=0.07
    )


def test_a_label_of_one_in_500_is_learned_and_calibrated(tmp_path):
    def rare(arrays, random):
        return random.random(60_000) < 0.0005 + 0.024 * ((own(arrays, 1) == 0) & (own(arrays, 2) == 0))

    arrays = random_arrays(tmp_path, queries=60_000, label=rare)
    found = quality(trained("fm_lstm", arrays, batch_size=None, epochs=2), arrays)
    assert arrays.label.mean() == pytest.approx(1 / 500, rel=0.2)
    assert (found["auc"] > 0.75, found["calibration_error"] < 0.002) == (True, True)


def test_skewed_amounts_with_many_zeros_get_their_mean_and_no_negative_score(tmp_path):
    def spend(arrays, random):
        return (random.random(8_000) < 0.02 + 0.5 * (own(arrays, 1) == 0)) * random.lognormal(3, 1, 8_000)

    arrays = random_arrays(tmp_path, queries=8_000, label=spend)
    predicted = trained("fm_lstm", arrays, "regression").predict(arrays, np.arange(8_000))[:, 0]
    assert predicted.min() > 0
    assert predicted[own(arrays, 1) == 0].mean() == pytest.approx(0.52 * np.exp(3.5), rel=0.25)
    assert predicted[own(arrays, 1) != 0].mean() < 3


def test_unseen_rows_are_trained_though_no_training_value_is_unseen(tmp_path):
    arrays = random_arrays(tmp_path)
    before = network_named("fm_lstm").encoder.embeds.weight
    moved = (trained("fm_lstm", arrays, weight_decay=0).network.encoder.embeds.weight != before).all(dim=1)
    assert moved[arrays.unseen].all()
    assert not moved[STARTS[1:]].any()  # the null rows, which nothing uses here


def test_embedding_l2_adds_half_its_strength_times_the_whole_tables_squares(tmp_path):
    arrays = random_arrays(tmp_path)
    model = trained("fm", arrays, epochs=1)
    table, stepper = model.network.embed.table.weight, Stepper(model, arrays, Train(embedding_l2=0.01))
    before = table.detach().clone()
    next(stepper.run(stepper.epoch(0)))
    torch.testing.assert_close(table.grad[STARTS], 0.01 * before[STARTS])  # the null rows, which no query uses


def test_the_bars_recipe_takes_the_steps_of_plain_adam_from_even_odds(tmp_path):
    arrays = random_arrays(tmp_path, label=lambda _, random: random.random(400) < 0.1)
    arrays.summary[:], recipe = 30 * arrays.summary, tomllib.loads(BARS.read_text())["train"]
    settings, network = Train(**recipe | {"batch_size": 64}), network_named("fm", embedding_deviation=0.3).eval()
    network.train = lambda mode=True: network  # without the noise on summaries
    plain, model = copy.deepcopy(network), ValuePredictor(network, objective_for("binary", arrays, settings), 0)
    stepper, adam, norms = Stepper(model, arrays, settings), torch.optim.Adam(plain.parameters(), 1e-3), []
    for plan in stepper.epoch(0):
        batch, tables = gather(arrays, plan), (plain.embed.table.weight, plain.linear.table.weight)
        loss = binary_cross_entropy_with_logits(plain(batch)[:, 0], batch.label.float())
        adam.zero_grad()
        (loss + 0.01 / 2 * sum(table.square().sum() for table in tables)).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(plain.parameters(), 10))
        adam.step()
        list(stepper.run([plan]))
    assert max(norms) > 1
    torch.testing.assert_close(network.state_dict(), plain.state_dict())


def test_the_rate_is_cut_after_each_check_without_progress(tmp_path):
    arrays, points = random_arrays(tmp_path), []
    trained(
        "deepfm", arrays, on_validation=points.append, epochs=20, averaging=False, plateau_factor=1e-9, select_by="auc"
    )
    stalled = next(n for n in range(1, len(points)) if points[n].loss >= points[n - 1].loss)
    assert points[stalled].loss == 1 - points[stalled].valid["auc"]
    assert points[-1].valid["log_loss"] == pytest.approx(points[stalled].valid["log_loss"], abs=1e-6)
    assert points[0].valid["log_loss"] != pytest.approx(points[1].valid["log_loss"], abs=1e-6)


def test_dropout_drops_at_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(999, 101))
    assert [(dropped == 0).float().mean(), dropped.mean()] == pytest.approx([0.3, 1.0], abs=0.01)
