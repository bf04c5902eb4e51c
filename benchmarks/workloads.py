"""The pieces of work that `speed.py` times. Ours include batch building; the reference gets ready batches."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from fmpipe.features.arrays import Arrays, Indices
from fmpipe.features.encoding import RESERVED, UNSEEN, Sizes
from fmpipe.inference.predictor import Predictor, ValuePredictor
from fmpipe.job import Target, Train
from fmpipe.models.catalog import CATALOG
from fmpipe.targets.catalog import fit_objective
from fmpipe.training.stepper import Stepper, default_batch_size

FIELDS, FEATURES, WINDOW, EVENTS_PER_ENTITY = 16, 10_000, 32, 200


@dataclass(frozen=True)
class Work:
    queries: int
    do: Callable[[], object]


@dataclass(frozen=True)
class Data:
    arrays: Arrays
    sizes: Sizes


def random_data(folder: Path, lengths: Indices, history: Indices, seen: Indices, fields: int, features: int) -> Data:
    """Query q sees `seen[q]` events of `history[q]`. Values are uniform, which is the worst case for caches."""
    random, block = np.random.default_rng(0), features // fields
    sizes = {"events": int(lengths.sum()), "histories": len(lengths), "queries": len(history)}
    scaled, starts = range(fields if lengths.any() else 0), 1 + block * np.arange(fields)
    arrays = Arrays.create(folder, **sizes, slots=fields, summaries=0, scaled=scaled, table_rows=1 + block * fields)
    for index, value in [(arrays.event_index, arrays.event_value), (arrays.query_index, arrays.query_value)]:
        index[:] = starts + random.integers(RESERVED, block, size=index.shape, dtype=np.int32)
        value[:] = random.random(value.shape, np.float32)
    arrays.offsets[1:], arrays.history[:] = lengths.cumsum(), history
    arrays.end[:], arrays.label[:] = arrays.offsets[history] + seen, random.integers(2, size=len(history))
    arrays.unseen[:], arrays.weight[:] = starts + UNSEEN, 1
    shape = {"features": 1 + block * fields, "slots": (1,) * fields, "blocks": (block,) * fields}
    return Data(Arrays.open(folder), Sizes(**shape, window=WINDOW, outputs=1))


def log(folder: Path, entities: int, at_the_end: int = 0) -> Data:
    """One query per event, or that many per entity after its last event."""
    lengths = np.random.default_rng(0).poisson(EVENTS_PER_ENTITY, entities)
    history = np.repeat(np.arange(entities), at_the_end or lengths)
    seen = lengths[history] if at_the_end else np.concatenate([np.arange(length) for length in lengths])
    return random_data(folder, lengths, history, seen, FIELDS, FEATURES)


def table(folder: Path, rows: int, fields: int, features: int) -> Data:
    return random_data(folder, np.zeros(1, np.int64), *np.zeros((2, rows), np.int64), fields, features)


def predictor(name: str, data: Data, device: torch.device, **settings: Any) -> Predictor:
    network = CATALOG[name].network_class(CATALOG[name].settings_class(**settings), data.sizes).to(device)
    objective = fit_objective(Target(kind="binary", column="label"), data.arrays, Train())
    return ValuePredictor(network, objective, WINDOW if network.reads_history else 0)


def training(model: Predictor, data: Data, settings: Train, steps: int) -> Work:
    """The next `steps` of one long training, with the planning of each epoch that begins among them."""
    stepper, rows = Stepper(model, data.arrays, settings), len(data.arrays.label)
    plans = chain.from_iterable(map(stepper.epoch, count()))
    batches = -(-rows // (settings.batch_size or default_batch_size(rows)))
    return Work(steps * rows // batches, lambda: deque(stepper.run(islice(plans, steps)), maxlen=0))


def scoring(model: Predictor, data: Data, queries: int) -> Work:
    rows = data.arrays.rows("train")[:queries]
    return Work(len(rows), partial(model.predict, data.arrays, rows))


def reference(model_class: Any, name: str, batch: int, device: torch.device, train: bool) -> Work:
    config = SimpleNamespace(class_size=2, **CATALOG[name].settings_class().model_dump())
    model = model_class(True, FEATURES, FIELDS, WINDOW, config).to(device).train(train)
    optimiser = torch.optim.Adam(model.parameters())
    index = torch.randint(FEATURES, (batch, WINDOW, FIELDS), device=device)
    value, label = torch.rand(index.shape, device=device), torch.randint(2, (batch,), device=device)
    repeats = max((512 if train else 2_048) // batch, 1)

    def step() -> None:
        optimiser.zero_grad()
        model(index, value, label).backward()
        optimiser.step()

    once = step if train else torch.inference_mode()(partial(model, index, value))
    return Work(batch * repeats, lambda: [once() for _ in range(repeats)])
