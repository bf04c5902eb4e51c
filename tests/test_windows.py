"""Plans and batches, and the oracle of shared histories: a shared pass gives each query what it would get alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fmpipe.batches import plans
from tests.random_arrays import WINDOW, gather, network_named, random_arrays

DEFAULT_PAIR = ["fm_lstm", "fm_llama"]


@pytest.fixture(params=range(3))
def arrays(request, tmp_path):
    return random_arrays(tmp_path, seed=request.param)


def epoch(arrays, plan=plans.shared_window_batches):
    return list(plan(arrays, arrays.rows("train"), window=WINDOW, size=40, random=np.random.default_rng(0)))


@pytest.mark.parametrize("plan", [plans.shared_window_batches, plans.training_batches])
def test_an_epoch_has_each_query_once_and_reads_only_its_own_past(arrays, plan):
    batches = epoch(arrays, plan)
    assert sorted(np.concatenate([batch.rows for batch in batches])) == list(arrays.rows("train"))
    for batch in batches:
        start = np.repeat(batch.start, batch.readers)
        assert (arrays.start(batch.rows) <= start).all()
        assert (start <= arrays.end[batch.rows]).all()


def test_scoring_reads_exactly_the_last_window(arrays):
    rows, seen = arrays.rows("train"), np.full(len(arrays.rows("train")), -1)
    for places, plan in plans.scoring_batches(arrays, rows, window=WINDOW, budget=100, cost=1):
        seen[places] = gather(arrays, plan).seen.numpy()
    assert seen.tolist() == np.minimum(arrays.end[rows] - arrays.start(rows), WINDOW).tolist()


@pytest.mark.parametrize("name", DEFAULT_PAIR)
def test_a_shared_pass_equals_each_query_alone(arrays, name):
    network, plan = network_named(name).eval(), epoch(arrays)[0]
    starts = np.repeat(plan.start, plan.readers)
    alone = [plans.Plan(plan.rows[[n]], np.array([1]), starts[[n]]) for n in range(len(starts))]
    assert plan.readers.max() > 1
    expected = torch.cat([network(gather(arrays, each)) for each in alone])
    torch.testing.assert_close(network(gather(arrays, plan)), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", DEFAULT_PAIR)
def test_padding_changes_nothing(arrays, name):
    network, batch = network_named(name).eval(), gather(arrays, epoch(arrays)[0])
    filler = torch.randint(len(batch.index), (len(batch.steps), 9), generator=torch.Generator().manual_seed(0))
    padded = replace(batch, steps=torch.cat([batch.steps, filler], dim=1))
    torch.testing.assert_close(network(padded), network(batch), atol=1e-5, rtol=0)


def test_a_padded_window_ends_with_its_query(arrays):
    plan = epoch(arrays, plans.training_batches)[0]
    index, value = gather(arrays, plan).padded(WINDOW)
    for row, steps, values in zip(plan.rows, index.numpy(), value.numpy(), strict=True):
        past = arrays.event_index[arrays.offsets[arrays.history[row]] : arrays.end[row]][-WINDOW:]
        empty = WINDOW - len(past)
        assert steps[empty:, 1:].tolist() == [*past[:, 1:].tolist(), arrays.query_index[row, 1:].tolist()]
        assert not steps[:empty].any()
        assert not values[:empty].any()
