"""Arrays made without the warehouse, for tests of the packages from `training` down."""

import numpy as np
import torch

from fmpipe.batches.feed import Feed
from fmpipe.features.arrays import Arrays, Sets, save_labels, save_mapped
from fmpipe.features.encoding import RESERVED, Categories, Encoding, Sizes
from fmpipe.inference.predictor import ValuePredictor
from fmpipe.job import Target, Train
from fmpipe.models.catalog import CATALOG
from fmpipe.targets.catalog import fit_objective
from fmpipe.targets.ranking.items import ALWAYS, COUNTS, MOST_LINE_NUMBERS
from fmpipe.targets.ranking.network import Ranker
from fmpipe.targets.ranking.objective import Ranking
from fmpipe.targets.ranking.predictor import ListPredictor
from fmpipe.training.loop import Checkpoints, fit

WINDOW, SLOTS, VALUES, SUMMARIES = 5, (1, 1, 1, 2), 4, 3
STARTS = 1 + (2 + VALUES) * np.repeat(np.arange(len(SLOTS)), SLOTS)
ITEMS, DAYS = 100, 3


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


def random_ranking(folder, queries=400):
    """Each event has one item. A query's label is one of the five that go with its value in slot 1."""
    arrays, random = random_arrays(folder, queries=queries, label=lambda *_: 1), np.random.default_rng(1)
    events, every = np.arange(len(arrays.event_index)), np.arange(ITEMS)
    counts = random.integers(5, size=(DAYS, ITEMS, len(COUNTS))).astype(np.float32)
    save_mapped(
        folder,
        offered=np.full(ITEMS, ALWAYS),
        version_item=every,
        version_since=np.full(ITEMS, ALWAYS),
        version_index=(1 + RESERVED + every[:, None]).astype(np.int32),
        version_value=np.ones((ITEMS, 1), np.float32),
        counts=counts,
        mean_counts=counts.mean(axis=1),
        event_time=events,
        first_line=np.arange(len(events) + 1),
        line_event=events,
        line_version=random.integers(ITEMS, size=len(events), dtype=np.int32),
        line_numbers=np.zeros((len(events), MOST_LINE_NUMBERS), np.float32),
        cutoff=arrays.end,
        count_day=random.integers(DAYS, size=queries),
    )
    wanted = 5 * own(arrays, 1) + random.integers(5, size=queries)
    save_labels(folder, items=Sets(np.arange(queries + 1), wanted), choices=np.full(queries, ITEMS))
    return Arrays.open(folder)


def ranker_named(name, device="cpu", *, reads_popularity=True):
    """An untrained model of `random_ranking`."""
    names = Categories(name="item", column="item", in_query=True, in_history=True, values=list(map(str, range(ITEMS))))
    items, settings = Encoding(fields=[names], classes=[]), CATALOG[name].settings_class()
    sequence = network_named(name, outputs=settings.combination_size)
    network = Ranker(sequence, settings, items, reads_popularity=reads_popularity).to(device)
    return ListPredictor(network, Ranking(item="item", top_k=5, repeat=True), WINDOW, items)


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
    label = {"horizons": ["10 days", "30 days"]} if kind == "survival" else {"column": "label"}
    return fit_objective(Target(kind=kind, **label), arrays, train or Train(), **options)
