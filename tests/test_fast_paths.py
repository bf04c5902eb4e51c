"""Each fast path beside the plain one that it stands for."""

import copy
from collections import deque
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from fmpipe.batches import plans
from fmpipe.batches.batch import SharedWindows, Tables
from fmpipe.batches.feed import ahead
from fmpipe.batches.layout import Layout, Shape
from fmpipe.features.encoding import PADDING
from fmpipe.inference.predictor import ValuePredictor
from fmpipe.job import Train
from fmpipe.layers import llama, step_encoder
from fmpipe.layers.dense import RMSNorm
from fmpipe.layers.fm import FieldEmbedding, pair_interactions
from fmpipe.layers.lookup import paired_products
from fmpipe.layers.lstm import AttentionPool, Recurrence
from fmpipe.layers.settings import LSTMSettings, StepEncoderSettings
from fmpipe.training import optimiser
from fmpipe.training.stepper import Stepper
from tests.random_arrays import STARTS, WINDOW, gather, network_named, objective_for, own, random_arrays, trained

DEFAULT_PAIR = ["fm_lstm", "fm_llama"]


@pytest.fixture
def arrays(tmp_path):
    torch.manual_seed(0)
    return random_arrays(tmp_path)


def first_plan(arrays, window=WINDOW):
    plan = plans.shared_window_batches if window else plans.training_batches
    return plan(arrays, arrays.rows("train"), window=window, size=60, random=np.random.default_rng(0)).plan(0)


def with_gradients(output, *inputs):
    weights = torch.rand(output.shape, dtype=output.dtype, generator=torch.Generator().manual_seed(1))
    found = torch.autograd.grad((output * weights).sum(), inputs, allow_unused=True, materialize_grads=True)
    return [output, *(gradient.to_dense() for gradient in found)]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("features", "size", "rows"), [(30, 5, 7), (30, 1, 7), (2**20, 1, 700)])
@pytest.mark.parametrize("slots", [(1, 1, 1), (1, 3, 1, 2, 2)])
def test_one_lookup_equals_indexing(slots, features, size, rows, sparse):
    table = FieldEmbedding(features=features, size=size, deviation=1.0, slots=slots).double()
    table.sparse, index = sparse, torch.randint(features - 10, (4, rows, sum(slots)))
    value = torch.rand(index.shape, dtype=torch.float64)
    assert_close(*(with_gradients(look(index, value), table.weight) for look in (table, table.plain)))


def test_the_gradient_of_the_pair_interactions():
    assert torch.autograd.gradcheck(pair_interactions, torch.randn(3, 4, 5, dtype=torch.float64, requires_grad=True))


def test_rms_norm_equals_torchs():
    norm, x = RMSNorm(6, 1e-3).double(), torch.randn(3, 4, 6, dtype=torch.float64, requires_grad=True)
    nn.init.normal_(norm.weight)
    assert_close(*(with_gradients(y, x, norm.weight) for y in (norm(x), nn.RMSNorm.forward(norm, x))))


def test_tables_folded_into_the_first_layer_change_nothing(arrays):
    encoder, batch = network_named("fm_lstm").encoder.eval(), gather(arrays, first_plan(arrays))
    with encoder.folding():
        assert encoder.folded
        folded = encoder(batch.index, batch.value)
    assert_close(folded, encoder(batch.index, batch.value), atol=1e-4, rtol=0)


@pytest.mark.parametrize("slots", [(1, 1, 1, 2), (1, 1, 1, 1, 1)])
def test_a_table_folded_in_training_gives_the_same_gradients(monkeypatch, slots):
    blocks, settings = (4,) * len(slots), StepEncoderSettings(embedding_size=3)
    encoder = step_encoder.StepEncoder(settings, features=1 + sum(blocks), slots=slots, deviation=1.0, blocks=blocks)
    index = torch.randint(4, (200, 5)) + 1 + 4 * torch.arange(len(slots)).repeat_interleave(torch.tensor(slots))
    index[::7, -1], encoder = PADDING, encoder.double().eval()
    value = torch.rand(index.shape, dtype=torch.float64) * (index != PADDING)
    found = []
    for uses in (1, 10**9):
        monkeypatch.setattr(step_encoder, "_USES_PER_ROW", uses)
        with FlopCounterMode(display=False) as counter:
            found.append((with_gradients(encoder(index, value), *encoder.parameters()), counter.get_total_flops()))
    assert_close(found[0][0], found[1][0])
    assert found[0][1] < found[1][1]


def test_the_optimisers_steps_are_those_of_torchs_adamw():
    ours, settings = nn.Linear(4, 3), Train()
    theirs, own = copy.deepcopy(ours), optimiser.Optimiser(ours, settings)
    groups = [{"params": [theirs.weight], "weight_decay": settings.decay}, {"params": [theirs.bias], "weight_decay": 0}]
    plain = torch.optim.AdamW(groups, lr=0.1)
    for x in torch.randn(5, 2, 4):
        for layer in (ours, theirs):
            layer.zero_grad()
            layer(x).square().sum().backward()
        own.begin(0.1)
        own.step()
        nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        plain.step()
    assert_close(ours.state_dict(), theirs.state_dict())


@torch.no_grad()
def test_gate_inputs_computed_once_per_event_give_the_lstms_states():
    recurrence = Recurrence(LSTMSettings(lstm_size=7), width=5).double().eval()
    for weight in recurrence.parameters():
        weight.normal_()
    shared_windows = SharedWindows(torch.randn(10, 5, dtype=torch.float64), torch.randint(10, (6, 8)))
    assert shared_windows.overlap
    assert_close(recurrence.read(shared_windows), recurrence(shared_windows.whole()))


def test_pooling_before_or_after_the_projections_is_the_same():
    pool = AttentionPool(LSTMSettings(lstm_size=6, attention_size=8, attention_num_heads=2)).double()
    states, probe = torch.randn(3, 5, 6, dtype=torch.float64), torch.randn(3, 2, 4, 4, dtype=torch.float64)
    visible = torch.arange(5) <= torch.randint(5, (3, 4, 1))
    assert_close(pool.pool_then_project(states, probe, visible), pool.project_then_pool(states, probe, visible))


def test_attention_for_many_queries_equals_the_fused_kernel(arrays, monkeypatch):
    network, batch = network_named("fm_llama").eval(), gather(arrays, first_plan(arrays))
    fused = with_gradients(network(batch), *network.parameters())
    monkeypatch.setattr(llama, "MANY_QUERIES", 0)
    assert_close(with_gradients(network(batch), *network.parameters()), fused, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", DEFAULT_PAIR)
def test_scoring_with_all_its_shortcuts_equals_each_query_through_the_training_path(arrays, name):
    model, rows = trained(name, arrays, epochs=1), np.arange(120)
    start = np.maximum(arrays.start(rows), arrays.end[rows] - WINDOW)
    alone = [model.network.eval()(gather(arrays, plans.Plan(rows[[n]], np.array([1]), start[[n]]))) for n in rows]
    assert model.predict(arrays, rows) == pytest.approx(
        model.objective.predictions(torch.cat(alone).detach()), abs=1e-5
    )


def gradients_of_the_loss(network, batch):
    return torch.autograd.grad((network(batch)[:, 0] * batch.weight).sum(), list(network.parameters()))


@pytest.mark.parametrize("name", [*DEFAULT_PAIR, "deepfm"])
def test_a_batch_filled_up_to_a_steady_shape_gives_the_same_gradients(arrays, name):
    network = network_named(name).eval()
    plan = first_plan(arrays, WINDOW * network.reads_history)
    snug = Layout.of(arrays, plan)
    filled = Layout.of(arrays, plan, Shape(*(size + 3 for size in snug.shape)))
    assert filled.shape.queries == snug.shape.queries + 3
    found = [gradients_of_the_loss(network, Tables.of(arrays).gather(layout)) for layout in (snug, filled)]
    assert_close(*found, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("ranks", [2, 3, 100])
@pytest.mark.parametrize("name", ["fm_lstm", "deepfm"])
def test_the_parts_of_a_batch_average_to_its_gradients(arrays, name, ranks):
    network = network_named(name).eval()
    plan = first_plan(arrays, WINDOW * network.reads_history)
    parts = [gradients_of_the_loss(network, gather(arrays, plan.part(rank, ranks))) for rank in range(ranks)]
    means = tuple(torch.stack(gradients).mean(0) for gradients in zip(*parts, strict=True))
    assert_close(means, gradients_of_the_loss(network, gather(arrays, plan)), atol=1e-4, rtol=1e-3)


def test_batches_prepared_ahead_keep_their_order():
    assert list(ahead(lambda number: number * 2, range(20))) == list(range(0, 40, 2))


def after_steps(network, arrays, steps, **train):
    model = ValuePredictor(copy.deepcopy(network), objective_for("binary", arrays), 0)
    stepper = Stepper(model, arrays, Train(batch_size=32, **train))
    torch.manual_seed(0)
    deque(stepper.run(islice(stepper.epoch(0), steps)))
    stepper.checkpoint()
    return model.network.embed.table.weight


def test_rows_that_no_step_used_decay_as_in_a_dense_table(arrays, monkeypatch):
    network, settings = network_named("fm"), {"weight_decay": 20.0, "learning_rate": 0.01}
    dense = after_steps(network, arrays, 6, **settings)
    monkeypatch.setattr(optimiser, "LARGE_TABLE", 10)
    by_row = after_steps(network, arrays, 6, **settings)
    assert_close(by_row[STARTS], dense[STARTS])  # the null rows
    assert not torch.allclose(dense[STARTS], network.embed.table.weight[STARTS], rtol=0.05)


def test_updates_by_row_learn_as_well_as_dense_ones(tmp_path, monkeypatch):
    def noisy_pairs(arrays, random):
        return random.logistic(size=6_000) < 4 * ((own(arrays, 1) + own(arrays, 2)) % 2 - 0.5)

    arrays, losses = random_arrays(tmp_path, queries=6_000, label=noisy_pairs), []
    for limit in (optimiser.LARGE_TABLE, 10):
        monkeypatch.setattr(optimiser, "LARGE_TABLE", limit)
        model, rows = trained("deepfm", arrays, epochs=8), arrays.rows("test")
        losses.append(model.objective.metrics(model.predict(arrays, rows), arrays.truth(rows))["log_loss"])
    assert model.network.embed.table.sparse
    assert losses[1] < losses[0] + 0.02 < 0.48


def test_paired_products_and_their_gradients_are_those_of_indexing():
    torch.manual_seed(0)
    left, right = (torch.randn(rows, 5, requires_grad=True) for rows in (40, 900))
    own, other, weights = torch.randint(30, (2_500,)), torch.randint(900, (2_500,)), torch.randn(2_500)
    fast, plain = paired_products(left, own, right, other), (left[own] * right[other]).sum(1)
    found, expected = ((each, *torch.autograd.grad(each @ weights, [left, right])) for each in (fast, plain))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
