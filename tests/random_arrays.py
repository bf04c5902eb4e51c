"""Arrays made without the warehouse, for tests of the packages from `training` down."""

import numpy as np
import torch

from fmpipe.batches.feed import Feed
from fmpipe.features.arrays import Arrays
from fmpipe.features.encoding import Sizes
from fmpipe.inference.predictor import ValuePredictor
from fmpipe.job import Target, Train
from fmpipe.models.catalog import CATALOG
from fmpipe.targets.catalog import fit_objective
from fmpipe.training.loop import Checkpoints, fit

WINDOW, SLOTS, VALUES, SUMMARIES = 5, (1, 1, 1, 2), 4, 3
STARTS = 1 + (2 + VALUES) * np.repeat(np.arange(len(SLOTS)), SLOTS)


def random_arrays(folder, *, seed=0, queries=400, label=None):
    """Some histories are empty. `label` makes the labels from the arrays and a random generator."""
    random = np.random.default_rng(seed)
    lengths = random.choice([0, 1, 3, 40], queries // 10)
    sizes = {"events": int(lengths.sum()), "histories": len(lengths), "queries": queries}
    arrays = Arrays.create(folder, **sizes, slots=len(STARTS), summaries=SUMMARIES, scaled=[3, 4])
    for index, value in [(arrays.event_index, arrays.event_value), (arrays.query_index, arrays.query_value)]:
        index[:], value[:] = STARTS + 2 + random.integers(VALUES, size=index.shape), 0.5
    arrays.offsets[1:], arrays.history[:] = lengths.cumsum(), np.sort(random.integers(len(lengths), size=queries))
    arrays.end[:] = np.sort(arrays.offsets[arrays.history] + random.integers(lengths[arrays.history] + 1))
    arrays.summary[:], arrays.split[:] = (
        random.normal(size=arrays.summary.shape),
        random.choice([0, 0, 0, 1, 2], queries),
    )
    arrays.unseen[:], arrays.weight[:], arrays.group[:] = STARTS + 1, 1, -1
    arrays.label[:] = label(arrays, random) if label else random.integers(2, size=queries)
    return arrays


def gather(arrays, plan):
    return next(Feed(arrays, torch.device("cpu")).batches([plan]))


def own(arrays, slot):
    """The queries' values in a slot, from 0."""
    return arrays.query_index[:, slot] - STARTS[slot] - 2


def network_named(name, *, outputs=1, regression=False, **settings):
    torch.manual_seed(0)
    sizes = Sizes(
        features=STARTS[-1] + 2 + VALUES,
        slots=SLOTS,
        blocks=(2 + VALUES,) * len(SLOTS),
        hidden=(0,),
        subjects=(2, 1),
        groups=((0, 3), (1, 2), (4,)),
        crosses=((0, 1), (0, 1, 2)),
        across_entities=1,
        window=WINDOW,
        outputs=outputs,
        regression=regression,
    )
    return CATALOG[name].network_class(CATALOG[name].settings_class(**settings), sizes)


def trained(
    name, arrays, kind="binary", device="cpu", on_validation=lambda check: None, settings=None, folder=None, **train
):
    objective = objective_for(kind, arrays, unit_range=CATALOG[name].network_class.unit_range)
    network = network_named(name, outputs=objective.outputs, regression=kind == "regression", **settings or {})
    model = ValuePredictor(network.to(device), objective, WINDOW if network.reads_history else 0)
    fit(model, arrays, Train(**{"epochs": 3, "batch_size": 128} | train), on_validation, Checkpoints(folder=folder))
    return model


def without_dropout(network):
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return network


def objective_for(kind, arrays, train=None, **options):
    return fit_objective(Target(kind=kind, column="label"), arrays, train or Train(), **options)
