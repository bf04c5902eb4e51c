"""Running a model on workers. Each maps the run's arrays, and loads the model once."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.inference.bundle import Bundle
from fmpipe.tables.warehouse import Warehouse

OfRows = Callable[[Bundle, Arrays, Indices], Floats]
"""A function with one row of numbers for each of these queries."""

LEAST_ROWS = 1_000
"""Fewer queries do not repay the tasks."""

_loaded = lru_cache(maxsize=1)(Bundle.load)


def in_shards(
    function: OfRows, name: str, bundle: Bundle, warehouse: Warehouse, arrays: Arrays, rows: Indices
) -> Floats:
    """Return `function` of the ascending `rows` of the warehouse's `arrays`, from its workers if it has any."""
    if not (workers := warehouse.workers) or len(rows) < max(LEAST_ROWS, workers.shards):
        return function(bundle, arrays, rows)
    assert bundle.folder is not None
    np.save(file := warehouse.folder / "rows.npy", rows)
    work = partial(_of_shard, function, bundle.folder, bundle.device, warehouse.arrays, file, workers.shards)
    return np.concatenate(workers.map(f"{name}-shard", work, workers.shards))


def _of_shard(function: OfRows, bundle: Path, device: str, arrays: Path, rows: Path, shards: int, shard: int) -> Floats:
    return function(_loaded(bundle, device), Arrays.open(arrays), np.array_split(np.load(rows), shards)[shard])
