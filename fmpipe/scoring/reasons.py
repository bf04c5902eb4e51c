"""The `reasons` column of a score table."""

import re
from functools import partial

import numpy as np
import pyarrow as pa

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoder import Encoded
from fmpipe.features.inputs import Input, inputs_of
from fmpipe.features.readable import Values, readable_inputs
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.explain import effect_of, grouped, typical_rules
from fmpipe.scoring.redaction import unquoted
from fmpipe.scoring.sharded import in_shards

_HISTORY_COUNTS = 0.5
"""A history has no value to quote, so it is named only if it has twice the effect of any other input."""


def reason_column(bundle: Bundle, head: str, encoded: Encoded, rows: Indices, count: int) -> pa.Array:
    """Return, per row, the `count` features that move a head's score most: `field`, `effect`, `value` and `text`."""
    inputs = inputs_of(bundle.manifest.encoding)
    work = partial(_largest_effects, head, count)
    found = in_shards(work, "reasons", bundle, encoded.queries.warehouse, encoded.arrays, rows)
    effects, told = found[:, : found.shape[1] // 2], found[:, found.shape[1] // 2 :].astype(np.int64)
    members = {
        "field": pa.array([each.owner for each in inputs], pa.string()).take(told.ravel()),
        "effect": effects.ravel(),
    }
    if bundle.manifest.reasons_in_words:
        values = readable_inputs(encoded, rows, typical_rules(bundle.heads[head].manifest))
        members["value"], members["text"] = _in_words(inputs, told, values)
    offsets = pa.array(np.arange(len(rows) + 1) * told.shape[1], pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(list(members.values()), list(members)))


def _largest_effects(head: str, count: int, bundle: Bundle, arrays: Arrays, rows: Indices) -> Floats:
    """Return for each query its largest effects, and then for each the position of the input that has most of it.

    The inputs of one column, or of one column and type, are withheld together. They say much the same, so each alone
    would seem to matter little.
    """
    bundle, arrays = bundle.by_head(arrays)[head]
    inputs, predictions = inputs_of(bundle.manifest.encoding), bundle.predict(arrays, rows)
    features = list(grouped(inputs, lambda each: (each.owner, each.type)).values())
    effects = np.column_stack([effect_of(bundle, arrays, rows, predictions, own) for own in features])
    largest = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :count]
    told, position = np.zeros(largest.shape), {each: n for n, each in enumerate(inputs)}
    for n in np.unique(largest):
        at, places = np.nonzero(largest == n)
        alone = [effect_of(bundle, arrays, rows[at], predictions[at], [each]) for each in features[n]]
        counts = np.array([_HISTORY_COUNTS if each.in_history else 1 for each in features[n]])[:, None]
        same_way = np.sign(effects[at, n]) * alone
        best = np.argmax(np.minimum(same_way, same_way * counts), axis=0)
        told[at, places] = np.array([position[each] for each in features[n]])[best]
    return np.hstack([np.take_along_axis(effects, largest, axis=1), told])


def _in_words(inputs: list[Input], told: Indices, values: dict[Input, Values]) -> tuple[pa.Array, pa.Array]:
    """Return the value and the sentence of each reason."""
    quoted, texts = np.full(told.shape, None), np.full(told.shape, None)
    for n in np.unique(told):
        at, each = np.nonzero(told == n), inputs[n]
        if each.private or each not in values:
            texts[at] = unquoted(each.owner) if each.private else each.name
            continue
        cells, usual = (list(map(_written, side.take(at[0]).to_pylist())) for side in values[each])
        quoted[at], texts[at] = cells, [_sentence(each, *pair) for pair in zip(cells, usual, strict=True)]
    return pa.array(quoted.ravel(), pa.string()), pa.array(texts.ravel(), pa.string())


def _sentence(seen: Input, value: str | None, typical: str | None) -> str:
    unit = re.sub(r"^(event|row|day|distinct value)s\b", r"\1", seen.name) if value == "1" else seen.name
    fact = f"{value} {unit}" if seen.counted and value else f"{seen.name} is {value or 'missing'}"
    return f"{fact}; typical is {typical}" if typical else fact


def _written(cell: object) -> str | None:
    if isinstance(cell, float):
        return f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return (", ".join(cell) if isinstance(cell, list) else str(cell or "")) or None
