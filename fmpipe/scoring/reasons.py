"""The `reasons` column of a score table."""

import re

import numpy as np
import pyarrow as pa

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoder import Encoded
from fmpipe.features.readable import Input, readable_inputs
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.explain import columns, without_each
from fmpipe.scoring.redaction import unquoted
from fmpipe.scoring.sharded import in_shards

_OF_EVENTS = {"(gap)": "the spacing", "(hour)": "the hours"}


def reason_column(bundle: Bundle, encoded: Encoded, rows: Indices, count: int) -> pa.Array:
    """Return, per row, the `count` features that move its score most: `field`, `effect`, `value` and `text`."""
    names = list(columns(bundle.manifest, encoded.arrays))
    effects = in_shards(_effects, "reasons", bundle, encoded.queries.warehouse, encoded.arrays, rows)
    largest = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :count]
    members = {
        "field": pa.array(names).take(largest.ravel()),
        "effect": np.take_along_axis(effects, largest, axis=1).ravel(),
    }
    if bundle.manifest.reasons_in_words:
        inputs = readable_inputs(encoded, rows)
        members["value"], members["text"] = _in_words(names, largest, inputs)
    offsets = pa.array(np.arange(len(rows) + 1) * largest.shape[1], pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(list(members.values()), list(members)))


def _effects(bundle: Bundle, arrays: Arrays, rows: Indices) -> Floats:
    """Return how far each feature moves each query's largest prediction."""
    predictions = bundle.predict(arrays, rows)
    scored = (np.arange(len(rows)), predictions.argmax(axis=1))
    return np.column_stack([(predictions - without)[scored] for _, without in without_each(bundle, arrays, rows)])


def _in_words(names: list[str], chosen: Indices, inputs: list[Input]) -> tuple[pa.Array, pa.Array]:
    """Return the value and the sentence of each reason. Of a feature's inputs, it tells the most unusual."""
    values, texts = np.full(chosen.shape, None), np.full(chosen.shape, None)
    for n, name in enumerate(names):
        rows, places = np.nonzero(chosen == n)
        if not (own := [each for each in inputs if each.owner == name and not each.private]):
            is_seen = any(each.owner == name for each in inputs)
            texts[rows, places] = unquoted(name) if is_seen else f"{_OF_EVENTS.get(name, name)} of the last events"
            continue
        told = np.argmax([each.unusual[rows] for each in own], axis=0)
        for m, each in enumerate(own):
            at = rows[told == m], places[told == m]
            cells, usual = (list(map(_written, side.take(at[0]).to_pylist())) for side in (each.values, each.typical))
            values[at], texts[at] = cells, [_sentence(each, *pair) for pair in zip(cells, usual, strict=True)]
    return pa.array(values.ravel(), pa.string()), pa.array(texts.ravel(), pa.string())


def _sentence(seen: Input, value: str | None, typical: str | None) -> str:
    unit = re.sub(r"^(event|row|day|distinct value)s\b", r"\1", seen.name) if value == "1" else seen.name
    fact = f"{value} {unit}" if seen.counted and value else f"{seen.name} is {value or 'missing'}"
    return f"{fact}; typical is {typical}" if typical else fact


def _written(cell: object) -> str | None:
    if isinstance(cell, float):
        return f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return (", ".join(cell) if isinstance(cell, list) else str(cell or "")) or None
