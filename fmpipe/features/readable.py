"""The values of a model's inputs, in the user's units."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.encoder import Encoded
from fmpipe.features.encoding import Averages, Bins, Categories, Field, Level, Summary
from fmpipe.features.inputs import Input, inputs_of
from fmpipe.features.rules import values_of
from fmpipe.features.summaries import plain_numbers, typical_value
from fmpipe.job.values import DAY

_WANTED = "query IN (FROM wanted)"


class Values(NamedTuple):
    own: pa.Array
    typical: pa.Array
    """For each query: the median or most frequent value in training, or a summary's mean as a network reads it."""


def readable_inputs(encoded: Encoded, rows: Indices, typical_rules: Mapping[int, float]) -> dict[Input, Values]:
    """Return the inputs of the queries with the ascending numbers `rows`, except for their histories."""
    encoding, derived = encoded.encoding, encoded.encoding.derived
    fields = {place.start: field for field, place in zip(encoding.fields, encoding.places, strict=True)}
    with encoded.queries.warehouse.connect() as db:
        db.register("wanted", pa.table({"query": rows}))
        columns = ", ".join(["epoch_us(cutoff) AS cutoff", *{field.column for field in encoding.own_fields}])
        cells = db.sql(f"SELECT {columns} FROM queries WHERE {_WANTED} ORDER BY query").to_arrow_table()
        plain = plain_numbers(db, encoded.engine, encoding.summaries, rows, _WANTED)
        formulas = [each.formula for each in derived.values() if each.formula]
        plain[:, list(derived)] = values_of(db, encoded.queries, formulas, rows, _WANTED)
    numbers = [(summary, n) for summary in encoding.summaries for n in range(summary.width)]

    def values() -> Iterator[tuple[Input, Values]]:
        for each in (each for each in inputs_of(encoding) if not each.in_history):
            if each.summary is not None:
                both = _of_summary(*numbers[each.summary], plain[:, each.summary], cells["cutoff"].to_numpy())
                is_whole = each.counted and not each.name.startswith("days")
                yield each, _as_values(both.round(0) if is_whole else both)
            elif each.rule is not None:
                own = encoded.arrays.rule_values(each.rule)[rows]
                yield each, _as_values(np.stack([own, np.full(len(rows), typical_rules.get(each.rule, np.nan))]))
            else:
                field = next(fields[slot] for slot in each.slots[::-1] if slot in fields)  # a level follows its bins
                yield each, _of_field(field, cells[field.column].combine_chunks(), in_days=each.counted)

    return dict(values())


def _as_values(both: Floats) -> Values:
    """Keep four decimals, or more for small numbers. Sums are no more exact than that."""
    rounded = np.where(np.abs(both) < 0.1, both.round(8), both.round(4)) + 0.0
    return Values(*(pa.array(each, from_pandas=True) for each in rounded))


def _of_field(field: Field, cells: pa.Array, in_days: bool) -> Values:
    typical: str | float | None = None
    if isinstance(field, Categories):
        typical = next(filter(field.is_common, field.values[:1]), None)
    elif isinstance(field, Level):
        typical = float(np.interp(0, field.scores, field.knots)) / (DAY if in_days else 1)
    elif isinstance(field, Bins) and field.edges:
        typical = float(np.median(field.edges)) / DAY
    return Values(pc.divide(cells, float(DAY)) if in_days else cells, pa.repeat(typical, len(cells)))


def _of_summary(summary: Summary, n: int, plain: Floats, cutoffs: Indices) -> Floats:
    return in_units(summary, n, np.stack([plain, typical_value(summary, n, cutoffs)]))


def in_units(summary: Summary, n: int, plain: Floats) -> Floats:
    if isinstance(summary, Averages) and n and (signal := summary.signals[n - 1]).equals is None:
        return signal.low + plain * (signal.high - signal.low)
    return plain
