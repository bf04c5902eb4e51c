"""Writing each query's point-in-time summaries into the arrays, and standardising them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Self, cast

import numpy as np

from fmpipe.features.arrays import SPLITS, Arrays, Floats, Indices, open_mapped
from fmpipe.features.averages import Values, within_entities
from fmpipe.features.encoding import Averages, Encoding, Statistics
from fmpipe.features.running_sums import RunningSums, Ticks, across_entities
from fmpipe.features.statistics import compute_statistics
from fmpipe.queries.task import QueryKind
from fmpipe.tables.shards import Shard, run_shards
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, Warehouse

_CELLS_AT_ONCE = 100_000


@dataclass(frozen=True)
class SummarySources:
    """Where the values of each subject come from, by its first column in `Arrays.summary`."""

    within: Mapping[int, list[Averages]]
    across: Mapping[int, RunningSums]
    statistics: Mapping[int, str]

    @classmethod
    def prepare(cls, db: Connection, warehouse: Warehouse, kind: QueryKind, encoding: Encoding) -> Self:
        """Do the work that needs more than the queries of one shard."""
        within, across, statistics = {}, {}, {}
        starts = accumulate((sum(summary.width for summary in subject) for subject in encoding.subjects), initial=0)
        cutoffs = Ticks.of(db) if any(summary.across_entities for summary in encoding.summaries) else None
        for start, subject in zip(starts, encoding.subjects, strict=False):
            if isinstance(subject[0], Statistics):
                statistics[start] = f"summary_{start}"
                compute_statistics(db, warehouse, kind, cast(list[Statistics], subject), statistics[start])
            elif cutoffs and subject[0].across_entities:
                across[start] = RunningSums.write(
                    db, warehouse, cast(list[Averages], subject), cutoffs, f"summary_{start}"
                )
            else:
                within[start] = cast(list[Averages], subject)
        return cls(within, across, statistics)

    def write(self, db: Connection, arrays: Arrays, part: slice) -> None:
        """Write the values of the queries in `part`, before standardising."""
        for rows, found in self._values(db, f"query >= {part.start} AND query < {part.stop}"):
            for start, values in found.items():
                arrays.summary[rows, start : start + values.shape[1]] = values

    def _values(self, db: Connection, wanted: str) -> Iterator[tuple[Indices, dict[int, Values]]]:
        queries = f"FROM queries WHERE {wanted}"
        for rows, values in within_entities(db, list(self.within.values()), queries) if self.within else ():
            yield rows, dict(zip(self.within, values, strict=True))
        for rows, values in across_entities(db, list(self.across.values()), queries) if self.across else ():
            yield rows, dict(zip(self.across, values, strict=True))
        for start, table in self.statistics.items():
            for cells in db.sql(f"FROM {table} WHERE {wanted}").to_arrow_reader(ROWS_AT_ONCE // 4):
                yield cells["query"].to_numpy(), {start: np.column_stack(cells.columns[1:])}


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
