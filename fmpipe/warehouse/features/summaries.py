"""Computing point-in-time summaries. The table `summary_<n>` has one row per query for the encoding's n-th subject."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import cast

from fmpipe.batches.encoding import Averages, Statistics, Summary, by_subject
from fmpipe.warehouse.database import Connection, Warehouse, only_row
from fmpipe.warehouse.features.averages import compute_averages
from fmpipe.warehouse.features.statistics import compute_statistics
from fmpipe.warehouse.query_kind import QueryKind


def summarise(db: Connection, warehouse: Warehouse, kind: QueryKind, summaries: Sequence[Summary]) -> None:
    """Create the tables, with the columns query, learned and value_0, value_1, ... before scaling."""
    averages = {}
    for n, subject in enumerate(by_subject(summaries)):
        if isinstance(subject[0], Averages):
            averages[n] = cast(list[Averages], subject)
        else:
            compute_statistics(db, warehouse, kind, cast(list[Statistics], subject), f"summary_{n}")
    if averages:
        compute_averages(db, warehouse, averages)


def fit_summaries(db: Connection, warehouse: Warehouse, kind: QueryKind, summaries: list[Summary]) -> list[Summary]:
    """Compute the summaries of all queries, and return them with their means and deviations in training."""
    summarise(db, warehouse, kind, summaries)
    return [each for n, subject in enumerate(by_subject(summaries)) for each in _scaled(db, subject, f"summary_{n}")]


def _scaled(db: Connection, subject: list[Summary], table: str) -> Iterator[Summary]:
    """Yield the summaries with their means and deviations, rounded since parallel sums vary in the last digits."""
    centres, scales = (
        iter(
            only_row(db.execute(f"SELECT coalesce(round({each}(COLUMNS('^value_')), 4), 0) FROM {table} WHERE learned"))
        )
        for each in ("avg", "stddev_pop")
    )
    for summary in subject:
        own = {"centres": list(islice(centres, summary.width)), "scales": list(islice(scales, summary.width))}
        yield summary.model_copy(update=own)
