"""The `reasons` column of a score table."""

import numpy as np
import pyarrow as pa

from fmpipe.batches.arrays import Arrays, Floats, Indices
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.explain import without_each


def reason_column(bundle: Bundle, arrays: Arrays, rows: Indices, predictions: Floats, count: int) -> pa.Array:
    """Return, per row, the `count` columns that move its score most, each as `field` and its `effect` on the score."""
    scored = (np.arange(len(rows)), predictions.argmax(axis=1))
    found = {
        name: (predictions - without)[scored]
        for name, without in without_each(bundle.predictor, bundle.manifest.encoding, arrays, rows)
    }
    effects = np.column_stack(list(found.values()))
    largest = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :count]
    members = [pa.array(list(found)).take(largest.ravel()), np.take_along_axis(effects, largest, axis=1).ravel()]
    offsets = pa.array(np.arange(len(rows) + 1) * largest.shape[1], pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(members, ["field", "effect"]))
