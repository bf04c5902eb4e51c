"""What only a GPU can show. `make gpu` runs this without `conftest.py`, Prefect, MLflow or DuckDB.

With TEST_DEVICE=cpu, the tests that need no part of CUDA run on the CPU, as a rehearsal.
"""

import os
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fmpipe.batches import feed, plans
from fmpipe.features.arrays import Arrays
from fmpipe.inference.predictor import ValuePredictor
from fmpipe.job import Train
from fmpipe.job.question import MOST_SURVIVAL_DAYS
from fmpipe.job.ranking import RANKING_MODELS
from fmpipe.models.catalog import CATALOG
from fmpipe.runtime.errors import SlowerTraining, UserError, collected
from fmpipe.targets.ranking.lists import best_products
from fmpipe.training.loop import Checkpoints, Stopped, fit
from fmpipe.training.stepper import Stepper
from tests.random_arrays import (
    WINDOW,
    gather,
    network_named,
    objective_for,
    own,
    random_arrays,
    random_ranking,
    ranker_named,
    trained,
    without_dropout,
)

GPU = torch.device(os.environ.get("TEST_DEVICE", "cuda"))
IS_REHEARSAL = GPU.type == "cpu"

pytestmark = pytest.mark.skipif(not (IS_REHEARSAL or torch.cuda.is_available()), reason="there is no GPU")
needs_cuda = pytest.mark.skipif(IS_REHEARSAL, reason="a CPU cannot stand in")


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    return random_arrays(tmp_path_factory.mktemp("arrays"), queries=6_000, label=lambda arrays, _: own(arrays, 1) >= 2)


@pytest.fixture(scope="module")
def waits(tmp_path_factory):
    """Both horizons are over, and a query's value in slot 1 says in which interval its event came, if in any."""

    def label(arrays, _):
        return 2 * MOST_SURVIVAL_DAYS + np.array([5, 5, 20, 30])[own(arrays, 1)]

    return random_arrays(tmp_path_factory.mktemp("waits"), queries=6_000, label=label)


def model_of(name, arrays):
    network = without_dropout(network_named(name)).to(GPU)
    return ValuePredictor(network, objective_for("binary", arrays), WINDOW * network.reads_history)


def stepper_of(name, arrays, **train):
    model = model_of(name, arrays)
    torch.manual_seed(0)
    return Stepper(model, arrays, Train(batch_size=128, field_dropout=0, **train))


@pytest.mark.parametrize("name", CATALOG)
def test_a_model_learns_on_the_gpu_and_scores_the_same_on_the_cpu(arrays, name):
    model, rows = trained(name, arrays, device=GPU, learning_rate=0.01), arrays.rows("test")
    on_gpu, on_cpu = model.predict(arrays, rows), replace(model, network=network_named(name))
    on_cpu.network.load_state_dict(model.network.state_dict())
    assert model.objective.metrics(on_gpu, arrays.truth(rows))["auc"] > 0.95
    assert on_cpu.predict(arrays, rows) == pytest.approx(on_gpu, abs=1e-4)


def test_a_survival_model_learns_on_the_gpu_and_scores_the_same_on_the_cpu(waits):
    with collected(SlowerTraining) as failed_captures:
        model, rows = trained("fm_lstm", waits, "survival", GPU, learning_rate=0.01), waits.rows("test")
    on_gpu = model.predict(waits, rows)
    assert not failed_captures
    assert np.abs(on_gpu - model.objective.as_predictions(waits.label[rows])).mean() < 0.1
    assert replace(model, network=model.network.cpu()).predict(waits, rows) == pytest.approx(on_gpu, abs=1e-4)


@pytest.mark.parametrize("name", RANKING_MODELS)
def test_a_ranking_learns_on_the_gpu_and_lists_the_same_on_the_cpu(tmp_path, name):
    arrays, model = random_ranking(tmp_path, queries=6_000), ranker_named(name, GPU)
    settings = Train(epochs=4, checks_per_epoch=1, batch_size=128, learning_rate=0.01, negatives=50)
    fit(model, arrays, settings, lambda point: None, Checkpoints())
    on_gpu = model.predict(arrays, rows := arrays.rows("test"))
    assert (
        model.objective.metrics(on_gpu, arrays.truth(rows))["recall"] > 0.7
    )  # the most frequent items would reach 0.25
    on_cpu = replace(model, network=model.network.cpu()).predict(arrays, rows)
    assert on_cpu["score"] == pytest.approx(on_gpu["score"], abs=1e-3)
    assert (on_cpu["item"] == on_gpu["item"]).mean() > 0.99  # rounding may swap two that are nearly tied


def test_an_interrupted_training_goes_on_as_an_uninterrupted_one(arrays, tmp_path):
    """A GPU adds gradients up in no fixed order, so the two are close and not equal."""
    settings = Train(epochs=1, checks_per_epoch=4, batch_size=128, field_dropout=0, mixed_precision=False)

    def curve(folder, stop_at=0):
        def note(point):
            points.append((point.step, point.train_loss, point.loss))
            if len(points) == stop_at:
                raise Stopped

        model, points, steps = model_of("fm_lstm", arrays), [], []
        model.network.register_forward_hook(lambda network, *_: steps.append(network.training))
        fit(model, arrays, settings, note, Checkpoints(folder=folder))
        return np.array(points), any(steps)

    def stored_optimiser(folder):
        return torch.load(folder / "curve.pt", map_location="cpu")["stepper"]["optimiser"]

    (unbroken := tmp_path / "unbroken").mkdir()
    whole, _ = curve(unbroken)
    with pytest.raises(Stopped):
        curve(tmp_path, stop_at=2)
    assert curve(tmp_path)[0] == pytest.approx(whole, abs=5e-3)
    torch.testing.assert_close(stored_optimiser(tmp_path), stored_optimiser(unbroken), atol=1e-2, rtol=0)
    assert not curve(tmp_path)[1], "the checkpoint of a finished training leaves no step to take"


def test_a_checkpoint_holds_the_random_state_of_the_device(arrays, tmp_path):
    stepper, checkpoints = stepper_of("lr", arrays), Checkpoints(folder=tmp_path)
    checkpoints.save(stepper)
    drawn = torch.rand(5, device=GPU)
    checkpoints.restore(stepper)
    assert torch.rand(5, device=GPU).equal(drawn)


@needs_cuda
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


def train_with_a_step_that_waits(folder):
    """Return how many warnings there were, how many steps were replayed, and whether the loss fell."""
    stepper = stepper_of("fm_lstm", Arrays.open(folder))
    stepper.model.network.register_forward_hook(lambda *given: given[-1] + 0 * torch.rand((), device=GPU).item())
    with collected(SlowerTraining) as warnings:
        losses = torch.stack(list(stepper.run(stepper.epoch(0))))
    return len(warnings), getattr(stepper.learn, "replays", 0), bool(losses[-5:].mean() < losses[:5].mean())


def test_training_goes_on_after_a_capture_that_fails(arrays):
    """It has a process of its own, since a failed capture can leave torch's allocator unfit for the other tests."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        found = process.submit(train_with_a_step_that_waits, arrays.folder).result()
    assert found == (0 if IS_REHEARSAL else 1, 0, True)


@needs_cuda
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


@needs_cuda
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


@needs_cuda
def test_the_top_k_are_the_cpus():
    queries, items = (torch.randint(-3, 4, (rows, 8)).float() for rows in (300, 5_000))

    def best(device):
        left_out = torch.arange(300, device=device), torch.arange(300, device=device)
        return best_products(queries.to(device), items.to(device), 10, lambda part: left_out)

    torch.testing.assert_close(best(GPU), best("cpu"), check_device=False)


@needs_cuda
def test_running_out_of_memory_is_one_message(arrays):
    model = stepper_of("fm_lstm", arrays).model
    with pytest.raises(UserError, match="ran out of memory"):
        model.predict(arrays, np.arange(10), SimpleNamespace(from_batch=lambda batch: torch.empty(2**40, device=GPU)))
