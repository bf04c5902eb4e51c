"""A model's summaries: the windows that each is made of, and how their numbers are scaled for the model."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from fmpipe.features.arrays import SPLITS, Arrays, Floats, Indices, open_mapped
from fmpipe.features.encoding import Averages, Encoding, Signal, Statistics, Summary, by_subject
from fmpipe.features.engine import Engine
from fmpipe.features.windows import Window
from fmpipe.tables.shards import Shard, run_shards
from fmpipe.tables.warehouse import Connection, Warehouse, literal

_CELLS_AT_ONCE = 100_000

_WHOLE = 2**20
"""Signals are summed as whole multiples of 1 / _WHOLE."""

_LEAST_COVERED = 0.02
"""A count is divided by the share of its span that the log reaches back over, but by no less than this."""

_PRIOR_EVENTS = {False: 1, True: 10}
"""The weight of a signal's prior in an average: within an entity, and across entities."""


def share_of(signal: Signal) -> str:
    """Return the SQL for a signal's value from 0 to 1, or NULL."""
    if signal.equals is not None:
        return f"({signal.column} = {literal(signal.equals)})::INTEGER"
    low, high = f"'{signal.low!r}'::DOUBLE", f"'{signal.high!r}'::DOUBLE"
    share = f"least(greatest(({signal.column} / 2 - {low} / 2) / ({high} / 2 - {low} / 2), 0), 1)"
    return f"CASE WHEN {signal.column} IS NOT NULL THEN {share} END"


def windows_of(subject: Sequence[Summary]) -> list[Window]:
    """Return a window for each number of these summaries. A signal counts from its prior, so a null says nothing."""
    found = []
    for summary in subject:
        window = partial(
            Window, table=summary.table, by=tuple(summary.by), seconds=summary.seconds, ahead=summary.ahead
        )
        if isinstance(summary, Statistics):
            found += [
                window(
                    function=each.function,
                    value=each.column,
                    equals=each.equals,
                    where=(each.where.column, each.where.value) if each.where else None,
                    words=summary.words,
                    output=each.output,
                    magnitude=each.magnitude,
                )
                for each in summary.statistics
                if not summary.formula
            ]
        else:
            whole = (
                f"coalesce(round(({share_of(each)} - {each.prior}) * {_WHOLE}), 0)::BIGINT" for each in summary.signals
            )
            found += [window(function="count"), *(window(function="sum", value=value) for value in whole)]
    return found


def plain_values(summary: Summary, columns: Iterator[Floats | Indices]) -> Iterator[Floats | Indices]:
    """Take a summary's windows from `columns`, and yield its numbers. An average is a smoothed share from 0 to 1."""
    if isinstance(summary, Statistics):
        yield from (next(columns) for _ in summary.statistics)
        return
    yield (count := next(columns))
    events = (count + _PRIOR_EVENTS[summary.across_entities]) * float(_WHOLE)
    yield from (next(columns) / events + signal.prior for signal in summary.signals)


def plain_numbers(db: Connection, engine: Engine, summaries: Sequence[Summary], rows: Indices, chosen: str) -> Floats:
    """Return the unscaled numbers (len(rows), M) of the ascending queries `rows`, which meet the SQL `chosen`.

    Those of derived features are NaN, since no window gives them.
    """
    subjects = by_subject(summaries)
    starts = _starts(subjects)
    plain = np.full((len(rows), starts[-1]), np.nan, order="F")
    for found in engine.compute(db, chosen):
        values = (value for summary in subjects[found.group] for value in plain_values(summary, found.columns))
        own = np.searchsorted(rows, found.queries)
        for position, value in enumerate(values, starts[found.group]):
            plain[own, position] = value[found.point_of_query]
    return plain


def _starts(subjects: Sequence[Sequence[Summary]]) -> Indices:
    return np.cumsum([0, *(sum(summary.width for summary in subject) for subject in subjects)])


def compressed(summary: Summary, n: int, value: Floats | Indices, cutoff: Indices) -> Floats:
    """Return a summary's nth number as a model reads it before standardising: a log, a logit or an asinh."""
    if isinstance(summary, Statistics):
        return np.arcsinh((value - summary.statistics[n].centre) / summary.statistics[n].spread)
    return np.log((value + 0.001) / (1.001 - value)) if n else np.log(1 + value / _covered(summary, cutoff))


def typical_value(summary: Summary, n: int, cutoff: Indices, deviations: Floats | float = 0.0) -> Floats:
    """Return the number that a model reads as its mean in training, or as lying so many `deviations` from that."""
    centre = np.full(len(cutoff), summary.centres[n]) + deviations * np.float64(summary.scales[n])
    if isinstance(summary, Statistics):
        return np.sinh(centre) * summary.statistics[n].spread + summary.statistics[n].centre
    return 1.002 / (1 + np.exp(-centre)) - 0.001 if n else np.expm1(centre) * _covered(summary, cutoff)


def _covered(summary: Averages, cutoff: Indices) -> Floats:
    return ((cutoff - summary.since) / 1e6 / summary.seconds).clip(_LEAST_COVERED, 1)


def write_summaries(db: Connection, engine: Engine, encoding: Encoding, arrays: Arrays, part: slice) -> None:
    """Write the summaries of the queries in `part`, before standardising."""
    starts = _starts(subjects := encoding.subjects)
    for found in engine.compute(db, f"query >= {part.start} AND query < {part.stop}"):
        values = [
            compressed(summary, n, value, found.cutoff).astype(np.float32)
            for summary in subjects[found.group]
            for n, value in enumerate(plain_values(summary, found.columns))
        ]
        place = slice(starts[found.group], starts[found.group + 1])
        arrays.summary[found.queries, place] = np.stack(values, axis=1).take(found.point_of_query, axis=0)


def training_moments(arrays: Arrays, part: slice) -> Floats:
    """Return the count, sum and sum of squares (3, M) of the summaries of the training queries in `part`."""
    moments = np.zeros((3, arrays.summary.shape[1]))
    for rows in _pieces(arrays, part):
        values = arrays.summary[rows][arrays.split[rows] == SPLITS.index("train")].astype(np.float64)
        missing = np.isnan(values)
        values[missing] = 0
        moments += [len(values) - missing.sum(axis=0), values.sum(axis=0), np.einsum("qm,qm->m", values, values)]
    return moments


def with_scales(encoding: Encoding, moments: Floats) -> Encoding:
    """Give the summaries their means and deviations, rounded since sums in shards vary in the last digits."""
    centres, squares = moments[1:] / moments[0].clip(1)
    centres, scales = centres.round(4), np.sqrt((squares - centres**2).clip(0)).round(4)
    summaries = [
        summary.model_copy(update={"centres": centres[place].tolist(), "scales": scales[place].tolist()})
        for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True)
    ]
    return encoding.model_copy(update={"summaries": summaries})


def standardise(db: Connection, warehouse: Warehouse, encoding: Encoding, folder: Path) -> None:
    if encoding.summaries:
        centres, scales = np.concatenate([[summary.centres, summary.scales] for summary in encoding.summaries], axis=1)
        factors = np.divide(1, scales, where=scales > 0, out=np.zeros(len(scales)))
        queries = len(open_mapped(folder, "summary"))
        run_shards(db, warehouse, "scaling", queries, partial(_standardise, folder, centres, factors))


def _standardise(folder: Path, centres: Floats, factors: Floats, db: Connection, shard: Shard) -> None:
    arrays = Arrays.open(folder, writable=True)
    for rows in _pieces(arrays, shard.part_of(len(arrays.summary))):
        arrays.summary[rows] = (arrays.summary[rows] - centres) * factors


def _pieces(arrays: Arrays, part: slice) -> Iterator[slice]:
    """Yield runs of rows that fit the processor's cache."""
    size = _CELLS_AT_ONCE // (arrays.summary.shape[1] + 1) + 1
    return (slice(first, min(first + size, part.stop)) for first in range(part.start, part.stop, size))
