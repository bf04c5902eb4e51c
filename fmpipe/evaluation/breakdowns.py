"""Parting evaluated queries: by the job's segments, and by the values of one input."""

from collections.abc import Iterator
from datetime import date

import numpy as np

from fmpipe.evaluation.gate import ComparedModel, segments
from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.encoding import RESERVED, Bins, Categories
from fmpipe.features.inputs import Input
from fmpipe.features.readable import in_units
from fmpipe.features.segments import LEAST_ROWS, MOST_VALUES, Segments, segments_in, stored_cells
from fmpipe.features.summaries import typical_value
from fmpipe.job.values import DAY

_MOST_COLUMNS, _STEPS = 3, 6


def segments_of(model: ComparedModel, gated: list[str]) -> Segments:
    """Return those of `report.segments`, else of the `gated` columns, else of the first categories with few values.

    A ranking has none by default, since the features of its events describe items and not entities.
    """
    if (cells := stored_cells(model.arrays.folder, model.rows)) is not None:
        return segments_in(cells, model.arrays.entity[model.rows])
    encoding = model.bundle.manifest.encoding
    fields = (each for each in encoding.own_fields if isinstance(each, Categories) and not encoding.items)
    few = [f.name for f in fields if f.from_user and f.kind == "categorical" and 1 < f.size <= MOST_VALUES]
    columns = gated or few[:_MOST_COLUMNS]
    return {(name, value.strip("'")): rows for name in columns for value, rows in segments(model, name, LEAST_ROWS)}


def by_value(model: ComparedModel, seen: Input) -> dict[str, Indices]:
    """Return positions among the model's rows by an input's category, or by its range in the user's units."""
    encoding, arrays, rows = model.bundle.manifest.encoding, model.arrays, model.rows
    if seen.rule is not None:
        return dict(_ranges(arrays.rule_values(seen.rule)[rows].astype(np.float64)))
    if seen.summary is not None:
        summary, n = [(summary, n) for summary in encoding.summaries for n in range(summary.width)][seen.summary]
        cutoffs = (arrays.day[rows].astype(np.int64) - date(1970, 1, 1).toordinal()) * DAY * 10**6
        plain = typical_value(summary, n, cutoffs, arrays.summary[rows, seen.summary].astype(np.float64))
        return dict(_ranges(in_units(summary, n, plain).round(3) + 0.0))
    for field, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False):
        if seen.in_history or place.start not in seen.slots:
            continue
        position = arrays.query_index[rows, place.start] - start - RESERVED
        if isinstance(field, Bins):
            edges = np.array([-np.inf, *field.edges, np.inf]) / (DAY if seen.counted else 1)
            lows, highs = (np.where(position < 0, np.nan, edges[position.clip(0) + n]) for n in (0, 1))
            return dict(_ranges(lows, highs))
        if isinstance(field, Categories) and field.kind == "categorical":
            common = {value: np.flatnonzero(position == n) for n, value in enumerate(field.values[:_STEPS])}
            return {value: own for value, own in common.items() if field.is_common(value) and len(own) >= LEAST_ROWS}
    return {}


def _ranges(lows: Floats, highs: Floats | None = None) -> Iterator[tuple[str, Indices]]:
    """Yield about equally large ranges of numbers, each of which lies from its low to its high."""
    known, highs = ~np.isnan(lows), lows if highs is None else highs
    cuts = np.unique(np.sort(lows[known])[np.arange(1, _STEPS) * known.sum() // _STEPS]) if known.any() else lows[:0]
    step = np.where(known, np.searchsorted(cuts, lows), len(cuts) + 1)
    for own in (np.flatnonzero(step == n) for n in np.unique(step)):
        low, high = (
            f"{each:,.0f}" if abs(each) >= 100 else f"{each:.3g}" for each in (lows[own].min(), highs[own].max())
        )
        name = f"up to {high}" if low == "-inf" else f"over {low}" if high == "inf" else f"{low} to {high}"
        yield "missing" if low == "nan" else low if low == high else name, own
