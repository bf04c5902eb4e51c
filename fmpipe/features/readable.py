"""What each query sees, under readable names and in the user's units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.encoder import Encoded
from fmpipe.features.encoding import Averages, Bins, Categories, Encoding, Field, Level, Statistics, Summary
from fmpipe.features.summaries import plain_values, typical_value
from fmpipe.job.values import DAY, spelled
from fmpipe.tables.warehouse import Connection

_TIMES = {"gap": "days since the event before", "since_last": "days since the last event"}
_WORDS = {"sum": "sum", "mean": "mean", "min": "minimum", "max": "maximum"}


@dataclass(frozen=True)
class Input:
    """One thing that queries see."""

    name: str
    owner: str
    """The feature that it counts as part of, in importance and reasons."""
    values: pa.Array
    typical: pa.Array
    """For each query: the median or most frequent value in training, or a summary's mean as a network reads it."""
    unusual: Floats
    """How far each value is from typical, in deviations."""
    counted: bool = False
    """Whether its name reads as a plural after the value, as in '2 events in the last 90 days'."""
    private: bool = False
    """Whether its name or its values may identify another entity."""


def readable_inputs(encoded: Encoded, rows: Indices) -> list[Input]:
    """Return the inputs of the queries with the ascending numbers `rows`."""
    encoding, arrays = encoded.encoding, encoded.arrays
    fields = {field.column: (field, place) for field, place in zip(encoding.fields, encoding.places, strict=True)}
    own = {column: found for column, found in fields.items() if found[0].in_query}  # a level follows its bins
    with encoded.queries.warehouse.connect() as db:
        db.register("wanted", pa.table({"query": rows}))
        columns = ", ".join(["epoch_us(cutoff) AS cutoff", *own])
        cells = db.sql(f"SELECT {columns} FROM queries SEMI JOIN wanted USING (query) ORDER BY query").to_arrow_table()
        plain = _plain_summaries(db, encoded, rows)
    _, factors = arrays.query_fields(rows)
    found = [
        _of_field(field, cells[column].combine_chunks(), factors[:, place.start])
        for column, (field, place) in own.items()
    ]
    for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True):
        scores = arrays.summary[rows, place].astype(np.float64)
        found += _of_summary(
            summary, plain[:, place], scores, cells["cutoff"].to_numpy(), _quotes_rare_values(summary, encoding)
        )
    return found


def _of_field(field: Field, cells: pa.Array, level: np.ndarray) -> Input:
    def about(name: str, values: pa.Array, typical: object, is_time: bool = False) -> Input:
        unusual = np.abs(level) if isinstance(field, Level) and not is_time else np.ones(len(cells))
        return Input(name, field.name, values, pa.repeat(typical, len(cells)), unusual, counted=is_time)

    if isinstance(field, Categories):
        typical = next(filter(field.is_common, field.values[:1]), None)
        return replace(about(field.name, cells, typical), private=field.holds_keys)
    if isinstance(field, Bins):
        middle = float(np.median(field.edges)) / DAY if field.edges else None
        return about(_TIMES[field.column], pc.divide(cells, float(DAY)), middle, is_time=True)
    median = float(np.interp(0, field.scores, field.knots))
    if not field.column.startswith("age_"):
        return about(field.name, cells, median)
    table, _, age = field.name.partition(".")
    name = f"days since the row of {table}{' became known' * (age != '(age)')}"
    return about(name, pc.divide(cells, float(DAY)), median / DAY, is_time=True)


def _quotes_rare_values(summary: Summary, encoding: Encoding) -> list[bool]:
    """Return for each number of a summary whether it is the share of a category that few entities have."""
    fields = {field.column: field for field in encoding.fields if isinstance(field, Categories)}
    numbers = summary.statistics if isinstance(summary, Statistics) else [None, *summary.signals]
    return [
        bool(
            each
            and each.equals is not None
            and each.column in fields
            and not fields[each.column].is_common(each.equals)
        )
        for each in numbers
    ]


def _plain_summaries(db: Connection, encoded: Encoded, rows: Indices) -> Floats:
    """Return the numbers (len(rows), M) of the summaries, before any scaling."""
    starts, subjects = np.cumsum([0, *map(len, encoded.engine.groups)]), encoded.encoding.subjects
    plain = np.empty((len(rows), starts[-1]))
    for found in encoded.engine.compute(db, "query IN (FROM wanted)"):
        values = [value for summary in subjects[found.group] for value in plain_values(summary, found.columns)]
        place = np.searchsorted(rows, found.queries), slice(starts[found.group], starts[found.group + 1])
        plain[place] = np.column_stack(values)[found.point_of_query]
    return plain


def _of_summary(
    summary: Summary, plain: Floats, scores: Floats, cutoffs: Indices, private: list[bool]
) -> Iterator[Input]:
    """Yield each number, unless it never varied in training: the model then reads nothing of it."""
    span = f"in the last {spelled(summary.seconds)}".replace("last 1 ", "last ")
    for n, owner in ((n, owner) for n, owner in enumerate(summary.owners) if summary.scales[n]):
        both = np.stack([plain[:, n], typical_value(summary, n, cutoffs)])
        name, both, function = (
            _statistic(summary, n, both) if isinstance(summary, Statistics) else _average(summary, n, both)
        )
        counted = function in ("count", "distinct")
        values, typical = (pa.array(each, from_pandas=True) for each in both.round(0 if counted else 4) + 0.0)
        yield Input(f"{name} {span}", owner, values, typical, np.nan_to_num(np.abs(scores[:, n])), counted, private[n])


def _statistic(summary: Statistics, n: int, values: Floats) -> tuple[str, Floats, str]:
    statistic = summary.statistics[n]
    names = {
        "count": f"rows of {summary.name}",
        "distinct": f"distinct values of {statistic.name}",
        "share": f"share of {statistic.name} = {statistic.equals}",
    }
    name = names.get(statistic.function) or f"{_WORDS[statistic.function]} of {statistic.name}"
    return name, values, statistic.function


def _average(summary: Averages, n: int, values: Floats) -> tuple[str, Floats, str]:
    value = f" with this {summary.name}" if any(column != "entity" for column in summary.by) else ""
    events = f"events{' of all entities' * summary.across_entities}{value}"
    if not n:
        return events, values, "count"
    signal, share = summary.signals[n - 1], values
    among = f" among {events}" if summary.by != ["entity"] else ""
    if signal.equals is not None:
        return f"smoothed share of {signal.name} = {signal.equals}{among}", share, "share"
    return f"smoothed mean of {signal.name}{among}", signal.low + share * (signal.high - signal.low), "mean"
