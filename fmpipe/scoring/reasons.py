"""Predictions as the columns of a score table."""

import numpy as np
import pyarrow as pa

from fmpipe.batches.arrays import Arrays, Floats, Indices
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.explain import without_each


def score_columns(manifest: Manifest, predictions: Floats) -> dict[str, pa.Array]:
    if manifest.objective.kind != "multiclass":
        return {"score": pa.array(predictions[:, 0])}
    rows, width = predictions.shape
    classes = pa.array(manifest.encoding.classes)
    names = classes.take(np.tile(np.arange(width), rows))
    return {
        "score": pa.array(predictions.max(axis=1)),
        "prediction": classes.take(predictions.argmax(axis=1)),
        "probabilities": pa.MapArray.from_arrays(_offsets(rows, width), names, predictions.ravel()),
    }


def reason_column(bundle: Bundle, arrays: Arrays, rows: Indices, predictions: Floats, count: int) -> pa.Array:
    """Per row, the `count` columns that move its score most: a list of `field`, and `effect` on the score."""
    scored = (np.arange(len(rows)), predictions.argmax(axis=1))
    found = {
        name: (predictions - without)[scored]
        for name, without in without_each(bundle.predictor, bundle.manifest.encoding, arrays, rows)
    }
    effects = np.column_stack(list(found.values()))
    largest = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :count]
    members = [pa.array(list(found)).take(largest.ravel()), np.take_along_axis(effects, largest, axis=1).ravel()]
    return pa.ListArray.from_arrays(_offsets(*largest.shape), pa.StructArray.from_arrays(members, ["field", "effect"]))


def _offsets(rows: int, width: int) -> pa.Array:
    return pa.array(np.arange(rows + 1) * width, pa.int32())
