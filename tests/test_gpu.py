"""What only a GPU can show. `make gpu` runs this without Prefect, MLflow or DuckDB."""

from collections import deque
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fmpipe.batches import feed, plans
from fmpipe.inference.predictor import ValuePredictor
from fmpipe.job import Train
from fmpipe.models.catalog import CATALOG
from fmpipe.runtime.errors import SlowerTraining, UserError
from fmpipe.targets.ranking.lists import best_products
from fmpipe.training.stepper import Stepper
from tests.random_arrays import (
    WINDOW,
    gather,
    network_named,
    objective_for,
    own,
    random_arrays,
    trained,
    without_dropout,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

GPU = torch.device("cuda")


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    return random_arrays(tmp_path_factory.mktemp("arrays"), queries=6_000, label=lambda arrays, _: own(arrays, 1) >= 2)


def stepper_of(name, arrays, **train):
    network = without_dropout(network_named(name)).to(GPU)
    model = ValuePredictor(network, objective_for("binary", arrays), WINDOW * network.reads_history)
    torch.manual_seed(0)
    return Stepper(model, arrays, Train(batch_size=128, field_dropout=0, **train))


@pytest.mark.parametrize("name", CATALOG)
def test_a_model_learns_on_the_gpu_and_scores_the_same_on_the_cpu(arrays, name):
    model, rows = trained(name, arrays, device="cuda", learning_rate=0.01), arrays.rows("test")
    on_gpu, on_cpu = model.predict(arrays, rows), replace(model, network=network_named(name))
    on_cpu.network.load_state_dict(model.network.state_dict())
    assert model.objective.metrics(on_gpu, arrays.truth(rows))["auc"] > 0.95
    assert on_cpu.predict(arrays, rows) == pytest.approx(on_gpu, abs=1e-4)


@pytest.mark.parametrize("share", [0.5, 0])
def test_resident_and_prefetched_batches_are_the_cpus(arrays, monkeypatch, share):
    monkeypatch.setattr(feed, "RESIDENT_SHARE", share)
    source = feed.Feed(replace(arrays), GPU, reads=np.inf)
    planned = list(
        plans.shared_window_batches(
            arrays, arrays.rows("train"), window=WINDOW, size=128, random=np.random.default_rng(0)
        )
    )
    assert source.resident == bool(share)
    for plan, batch in zip(planned, source.batches(planned), strict=True):
        torch.testing.assert_close(feed.tensors_of(batch), feed.tensors_of(gather(arrays, plan)), check_device=False)


def test_training_goes_on_after_a_capture_that_fails(arrays):
    stepper = stepper_of("fm_lstm", arrays)
    stepper.model.network.register_forward_hook(lambda *given: given[-1] + 0 * torch.rand((), device=GPU).item())
    with pytest.warns(SlowerTraining):
        losses = torch.stack(list(stepper.run(stepper.epoch(0))))
    assert (stepper.learn.replays, bool(losses[-5:].mean() < losses[:5].mean())) == (0, True)


@pytest.mark.parametrize("name", ["fm_lstm", "fm_llama", "flen", "finalmlp"])
def test_graphs_and_half_precision_follow_the_plain_steps(arrays, name):
    def losses(graphs, halved):
        stepper = stepper_of(name, arrays, cuda_graphs=graphs, mixed_precision=halved)
        found = torch.stack(list(stepper.run(stepper.epoch(0)))).tolist()
        assert not graphs or stepper.learn.replays
        return found

    plain = losses(False, False)
    assert losses(True, False) == pytest.approx(plain, abs=5e-3)
    assert losses(True, True) == pytest.approx(plain, abs=5e-2)


@pytest.mark.parametrize("name", ["fm_lstm", "fm_llama", "deepfm"])
def test_a_step_never_waits_for_the_gpu(arrays, name):
    stepper = stepper_of(name, arrays, cuda_graphs=False)
    steps = stepper.run(stepper.epoch(0))
    deque(islice(steps, 3))
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = list(steps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def test_the_top_k_are_the_cpus():
    queries, items = (torch.randint(-3, 4, (rows, 8)).float() for rows in (300, 5_000))

    def best(device):
        left_out = torch.arange(300, device=device), torch.arange(300, device=device)
        return best_products(queries.to(device), items.to(device), 10, lambda part: left_out)

    torch.testing.assert_close(best(GPU), best("cpu"), check_device=False)


def test_running_out_of_memory_is_one_message(arrays):
    model = stepper_of("fm_lstm", arrays).model
    with pytest.raises(UserError, match="ran out of memory"):
        model.predict(arrays, np.arange(10), SimpleNamespace(from_batch=lambda batch: torch.empty(2**40, device=GPU)))
