"""Predicting on workers. Each maps the run's arrays, and predicts the queries of some entities."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from fmpipe.batches.arrays import Arrays, Floats
from fmpipe.inference.bundle import Bundle
from fmpipe.runtime.worker_pool import WorkerPool

_loaded = lru_cache(maxsize=1)(Bundle.load)


def predict_in_shards(workers: WorkerPool, bundle: Bundle, folder: Path) -> Floats:
    """Return the predictions (Q, outputs) of every query of the arrays in `folder`."""
    assert bundle.folder is not None
    entity = Arrays.open(folder).entity
    shards = workers.shards_for(len(entity))
    predict = partial(_predict, bundle.folder, bundle.device, folder, shards)
    found = np.concatenate(workers.map("score-shard", predict, shards))
    predictions = np.empty_like(found)
    predictions[np.argsort(entity % shards, kind="stable")] = found
    return predictions


def _predict(bundle: Path, device: str, folder: Path, shards: int, shard: int) -> Floats:
    arrays = Arrays.open(folder)
    return _loaded(bundle, device).predictor.predict(arrays, np.flatnonzero(arrays.entity % shards == shard))
