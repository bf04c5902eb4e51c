"""The code that a GPU runs, as far as it can be checked without one. `test_gpu.py` has the rest.

Tensors on torch's `meta` device have shapes and no values. So whatever would make the host wait for a GPU, which a CUDA
graph cannot capture, fails on them: reading a value, or a shape that depends on values.
"""

import copy
import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from fmpipe.batches.batch import Tables
from fmpipe.batches.feed import Feed, each
from fmpipe.batches.layout import Layout
from fmpipe.evaluation.evaluate import evaluate
from fmpipe.inference import bundle
from fmpipe.inference.predictor import ValuePredictor
from fmpipe.job import Train
from fmpipe.models.catalog import CATALOG
from fmpipe.registry.frames import FrameScorer
from fmpipe.runtime.errors import SlowerTraining, UserError, collected
from fmpipe.targets.regression import Regression, Tweedie
from fmpipe.training.graphs import Graphed
from fmpipe.training.stepper import Stepper
from tests.logs import job_over, shop
from tests.purchases import HORIZON, NEXT, purchases, ranking_job
from tests.random_arrays import WINDOW, network_named, objective_for, random_arrays, without_dropout
from tests.stages import prepare

META = torch.device("meta")


class Capturable(TorchFunctionMode):
    """Refuses what torch accepts on `meta`, though it would copy from the host or wait for a GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, given = getattr(function, "__name__", ""), tree_leaves((args, kwargs))
        if name in ("__getitem__", "__setitem__"):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            assert not any(isinstance(part, list | np.ndarray) for part in parts), "an index is a list"
        assert name not in ("tensor", "as_tensor", "new_tensor"), "numbers are copied from the host"
        result = function(*args, **kwargs or {})
        on_host = [each for each in (*given, *tree_leaves(result)) if isinstance(each, torch.Tensor) and each.is_cpu]
        assert not on_host, f"{name} has a tensor on the CPU"
        return result


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x[:, [0, 2]],
        lambda x: x[torch.arange(2)],
        lambda x: x + torch.tensor([1.0], device=META),
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x.unique(),
    ],
    ids=["list", "cpu", "copy", "value", "mask", "shape"],
)
def test_the_check_finds_each_kind_of_fault(fault):
    with pytest.raises((AssertionError, RuntimeError)), Capturable():
        fault(torch.zeros(3, 3, device=META))


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    return random_arrays(tmp_path_factory.mktemp("arrays"))


@pytest.fixture(scope="module", params=["horizon", "next"])
def ranking(request, tmp_path_factory):
    target = HORIZON if request.param == "horizon" else NEXT | {"repeat": False}
    model = {"model.name": "fm_lstm" if request.param == "horizon" else "fm_llama"}
    prepared = prepare(ranking_job(tmp_path_factory.mktemp("ranking"), purchases(baskets=400), target, model))
    return prepared.train().network, prepared.arrays


@pytest.fixture
def meta_as_a_card(monkeypatch):
    """It has no memory to ask for, and no kernel for Adam's fused step."""

    def fused_step(*tensors, lr, **_):
        assert all(each.is_meta for each in tree_leaves((tensors, lr)))

    monkeypatch.setattr(Feed, "_fits", lambda _: True)
    monkeypatch.setattr(torch, "_fused_adamw_", fused_step)


def model_of(name, arrays, objective=None, **settings):
    objective = objective or objective_for("binary", arrays)
    network = network_named(name, outputs=objective.outputs, regression=objective.predicts_amounts, **settings)
    return ValuePredictor(network, objective, WINDOW * network.reads_history)


def on(device, model):
    return replace(model, network=copy.deepcopy(model.network).to(device).train())


def first_batch(model, arrays):
    stepper = Stepper(model, arrays, Train(batch_size=60))
    return next(iter(stepper.feed.batches(stepper.epoch(0))))


def assert_capturable(model, arrays, **train):
    batch, model = each(first_batch(model, arrays), lambda tensor: tensor.to(META)), on(META, model)
    step = Stepper(model, arrays, Train(**train)).learn
    step(batch)  # as the steps before a capture do, it may set things up
    with Capturable():
        assert step(batch).is_meta
    assert any(weight.grad is not None for weight in model.network.parameters())


@pytest.mark.usefixtures("meta_as_a_card")
class TestOnMeta:
    @pytest.mark.parametrize("name", CATALOG)
    def test_each_models_step_can_be_captured(self, arrays, name):
        assert_capturable(model_of(name, arrays), arrays)

    @pytest.mark.parametrize("name", ["fm_lstm", "fm_llama_reference", "finalmlp"])
    @pytest.mark.parametrize("kind", ["multiclass", "squared", "tweedie", "survival"])
    def test_each_objectives_step_can_be_captured(self, arrays, name, kind):
        amounts = {"kind": "regression", "constant": [1.0], "offset": [0.0], "uses_run_rate": True}
        objective = {"squared": Regression(**amounts), "tweedie": Tweedie(**amounts, ceiling=3.0)}.get(kind)
        settings = {"batch_norm": True} if name == "finalmlp" else {}
        model = model_of(name, arrays, objective or objective_for(kind, arrays), **settings)
        assert_capturable(model, arrays, embedding_l2=0.01)

    @pytest.mark.parametrize("name", ["fm_lstm", "fm_llama", "fm_llama_reference", "autoint"])
    def test_attention_may_not_take_cudnns_kernel(self, arrays, monkeypatch, name):
        def noted(*given, attend=torch.nn.functional.scaled_dot_product_attention, **options):
            if given[0].is_meta:
                allowed.add((torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cuda.mem_efficient_sdp_enabled()))
            return attend(*given, **options)

        allowed = set()
        monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noted)
        assert_capturable(model_of(name, arrays), arrays)
        assert allowed == {(False, True)}
        assert torch.backends.cuda.cudnn_sdp_enabled()

    def test_a_rankings_step_stays_on_the_device(self, ranking):
        assert_capturable(*ranking)

    @pytest.mark.parametrize("name", CATALOG)
    def test_gathering_and_scoring_stay_on_the_device(self, arrays, name):
        model = model_of(name, arrays)
        layout = each(Layout.of(arrays, Stepper(model, arrays, Train()).epoch(0).plan(0)), lambda part: part.to(META))
        tables, model = Feed(arrays, META, reads=np.inf).tables, on(META, model)
        with model._scoring(), Capturable():
            assert model.network(tables.gather(layout)).shape == (len(layout.rows), 1)

    def test_the_arrays_are_copied_to_a_device_once_and_freed_with_them(self, tmp_path):
        arrays = random_arrays(tmp_path)
        assert not Feed(arrays, META, reads=10).resident
        copied = weakref.ref(Feed(arrays, META, reads=np.inf).tables)
        assert Feed(arrays, META, reads=10).tables is copied()
        assert isinstance(copied(), Tables)
        del arrays
        assert copied() is None


def as_on_a_gpu(model, arrays, monkeypatch, half_precision):
    """Return a step's loss and gradients with the CPU's shortcuts, and with the code that a GPU runs in their place."""
    batch, found = first_batch(model, arrays), []
    for plain in (False, True):
        own = on("cpu", model)
        without_dropout(own.network)
        step = Stepper(own, arrays, Train(field_dropout=0)).learn
        step.half_precision = plain and half_precision
        torch.manual_seed(0)
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "is_cpu", property(lambda _, plain=plain: not plain), raising=False)
            loss = step(batch)
        gradients = [weight.grad.flatten() for weight in own.network.parameters() if weight.grad is not None]
        found.append((loss, torch.cat(gradients)))
    return found


def assert_alike(found, half_precision):
    (loss, gradient), (plain_loss, plain_gradient) = found
    assert_close(plain_loss, loss, atol=0, rtol=0.02 if half_precision else 1e-4)
    assert (plain_gradient - gradient).norm() < (0.1 if half_precision else 1e-3) * gradient.norm()


@pytest.mark.parametrize("half_precision", [False, True])
@pytest.mark.parametrize("name", CATALOG)
def test_the_code_for_a_gpu_gives_the_cpus_gradients(arrays, monkeypatch, name, half_precision):
    assert_alike(as_on_a_gpu(model_of(name, arrays), arrays, monkeypatch, half_precision), half_precision)


@pytest.mark.parametrize("half_precision", [False, True])
def test_the_code_for_a_gpu_gives_the_cpus_gradients_of_a_ranking(ranking, monkeypatch, half_precision):
    assert_alike(as_on_a_gpu(*ranking, monkeypatch, half_precision), half_precision)


class Recorder:
    """Stands in for CUDA's, which needs a card."""

    def __init__(self, fails):
        self.fails, self.captures = fails, 0

    def run(self, step, batch):
        return step(batch)

    def capture(self, step, batch):
        self.captures += 1
        if self.fails:
            raise RuntimeError("operation not permitted when stream is capturing\nmore")
        return step


@pytest.mark.parametrize(("fails", "captures", "replays"), [(False, 2, 7), (True, 1, 0)])
def test_every_batch_is_learned_once_whether_or_not_a_capture_fails(arrays, fails, captures, replays):
    large = first_batch(model_of("lr", arrays), arrays)
    small, learned = each(large, lambda tensor: tensor[:5]), []
    batches, graphed = [*[large] * 5, small, *[large] * 4, *[small] * 4], Graphed(learned.append, Recorder(fails))
    with collected(SlowerTraining) as warnings:
        for batch in batches:
            graphed(batch)
    assert list(map(id, learned)) == list(map(id, batches))
    assert (graphed.recorder.captures, graphed.replays) == (captures, replays)
    assert ["without CUDA graphs" in text and "is capturing)" in text for text in warnings] == [True] * fails


def test_a_finished_training_frees_its_memory_without_the_garbage_collector(arrays):
    gc.disable()
    try:
        stepper = Stepper(model_of("fm_lstm", arrays), arrays, Train())
        list(stepper.run(stepper.epoch(0)))
        optimiser = weakref.ref(stepper._optimiser)
        del stepper
        assert optimiser() is None
    finally:
        gc.enable()


def test_the_stored_model_of_a_job_for_the_cpu_takes_no_gpu(tmp_path, monkeypatch):
    job = job_over(tmp_path, shop(rows=400), {"train.device": "cpu", "features.summaries": False})
    prepared = prepare(job)
    folder, asked = (trained := prepared.train()).save(tmp_path / "bundle"), []
    evaluate(trained, prepared.arrays).drift.save(folder)
    monkeypatch.setattr("fmpipe.registry.frames.verify", lambda *_: None)
    monkeypatch.setattr(bundle, "choose_device", lambda name: asked.append(name) or torch.device("cpu"))
    FrameScorer(str(folder))
    assert asked == ["cpu"]


PRECISION = """
import torch
from fmpipe.inference.devices import full_precision

def precisions():
    return {each.fp32_precision for each in (backends.cuda.matmul, backends.cudnn.rnn, backends.mkldnn.matmul)}

backends = torch.backends
for setting in ("pass", "torch.set_float32_matmul_precision('high')", "backends.fp32_precision = 'tf32'",
                "backends.cudnn.conv.fp32_precision = 'ieee'", "backends.mkldnn.matmul.fp32_precision = 'bf16'"):
    exec(setting)
    before = precisions()
    with full_precision():
        assert precisions() <= {"ieee", "none"}, setting
    assert precisions() == before, setting
"""


def test_scoring_is_in_float32_however_a_caller_has_set_the_precision_and_leaves_that_as_it_was():
    assert subprocess.run([sys.executable, "-c", PRECISION], capture_output=True, text=True).stderr == ""


def test_a_training_that_fills_the_gpu_ends_in_one_message(tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    prepared = prepare(job_over(tmp_path, shop(rows=400), {"features.summaries": False}))
    monkeypatch.setattr(Stepper, "run", full)
    with pytest.raises(UserError, match=r"ran out of memory\. Lower train\.batch_size"):
        prepared.train()
