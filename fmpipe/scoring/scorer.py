"""The scoring sequence, which `score`, `daily`, shadow scoring and the pyfunc model all run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmpipe.events.log import EventLog
from fmpipe.events.profile import Profile
from fmpipe.events.store import Logs
from fmpipe.features.arrays import Arrays, Floats, Indices, Predictions
from fmpipe.features.encoder import Encoded, write_arrays
from fmpipe.guards.doubts import describe
from fmpipe.guards.guards import Guards
from fmpipe.guards.memory import Memory
from fmpipe.inference.bundle import Bundle
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.days import in_batches
from fmpipe.job.targets import column_of
from fmpipe.queries.building import day_queries
from fmpipe.queries.sampler import KeyedRows, Sampler
from fmpipe.queries.task import Task
from fmpipe.runtime import progress
from fmpipe.runtime.runner import Runner
from fmpipe.scoring.columns import ScoredPart, with_percentiles
from fmpipe.scoring.days import newest_day
from fmpipe.scoring.reasons import reason_column
from fmpipe.scoring.sharded import in_shards
from fmpipe.session import Session
from fmpipe.tables.warehouse import Warehouse
from fmpipe.tasks import task_of


@dataclass(frozen=True)
class Scorer:
    """A model, and the tables as that model reads them."""

    bundle: Bundle
    version: int | None
    task: Task
    logs: Logs
    runner: Runner

    @classmethod
    @contextmanager
    def open(
        cls,
        session: Session,
        bundle: Bundle,
        version: int | None,
        spec: DataSpec,
        first: date | None,
        as_of: date | None = None,
        compared_from: date | None = None,
        every_row: bool = False,
        guarded: bool = True,
    ) -> Iterator[Self]:
        """Load the events that are needed to score the days from `first` on, or by default the newest day.

        Unless it is `guarded`, no profiles are taken.
        """
        task = task_of(spec.for_scoring())
        reach = None if every_row else task.scoring_reach(bundle.manifest.encoding, first, compared_from)
        with session.load(task, as_of, reach, profiled=guarded) as logs:
            yield cls(bundle, version, task, logs, session.runner)

    @property
    def log(self) -> EventLog:
        return self.logs.log

    @property
    def warehouse(self) -> Warehouse:
        return self.logs.warehouse

    def encode(self, days: list[date] | None) -> Iterator["EncodedDays"]:
        """Encode the queries of `days` in batches, or with None those of the whole table.

        Each batch replaces the one before it in the warehouse, so use it up before taking the next.
        """
        batches: list[list[date] | None] = (
            [None] if days is None else [*in_batches(days, self.task.sampler.days_per_batch)]
        )
        for done, batch in enumerate(batches):
            progress.report("Scoring", done, len(batches))
            yield self.runner.step("encode-days", self._encode, batch)
        progress.report("Scoring", 1, 1)

    def table(self, day: date | None) -> pa.Table:
        """Return the scores of one day, or with None those of the whole table."""
        return pa.concat_tables(part for encoded in self.encode([day] if day else None) for part in encoded.scores(day))

    def default_day(self) -> date | None:
        """Return the day to score if none is asked for. None means every row, which only events can be."""
        return None if self.task.sampler.is_event else newest_day(self.task, self.log)

    def warnings(self, day: date | None, trained: list[Profile]) -> list[str]:
        """Return all warnings for a person who scores one day, or with None every row, without a workspace."""
        day = day or self.log.last_day
        guards = Guards(self.bundle.manifest, self.task, self.log, trained, Memory(), [day])
        doubts = guards.doubts(day) if self.task.has_days else []
        return self.log.warnings + ([f"These scores may be wrong. {describe({day: doubts})}"] if doubts else [])

    def encode_part(self, part: Sampler, days: list[date] | None) -> Encoded:
        return write_arrays(day_queries(self.task, self.logs, part, days), self.bundle.manifest.encoding)

    def _encode(self, days: list[date] | None) -> "EncodedDays":
        parts = self.task.sampler.in_parts(self.logs, days)
        return EncodedDays(self, days, parts, self.encode_part(parts[0], days))


@dataclass
class EncodedDays:
    scorer: Scorer
    days: list[date] | None
    parts: list[Sampler]
    encoded: Encoded
    """The part that `keyed_rows` last yielded from."""
    _part: int = 0
    _all_predictions: Predictions | None = None

    @property
    def arrays(self) -> Arrays:
        return self.encoded.arrays

    def keyed_rows(self, day: date | None) -> KeyedRows:
        for number, part in enumerate(self.parts):
            if number != self._part:
                self._part, self._all_predictions, self.encoded = number, None, self.scorer.encode_part(part, self.days)
            yield from part.score_rows(self.scorer.warehouse, day, self._all_scores)

    def scores(self, day: date | None, on_rows: Callable[[Indices], object] = len) -> Iterator[pa.Table]:
        """Yield the rows of the score table for one of the days, or for all, sorted by key and in bounded parts.

        `on_rows` is told the query numbers of each part.
        """
        task, parts = self.scorer.task, self._predicted(day, on_rows)
        for table, held_out, _ in (
            with_percentiles(list(parts), list(task.heads)) if task.spec.output.percentile else parts
        ):
            table = table.append_column("holdout", pa.array(held_out)) if task.spec.output.holdout else table
            yield table.append_column(
                "model_version", pa.repeat(pa.scalar(self.scorer.version, pa.int64()), len(table))
            )

    def _predicted(self, day: date | None, on_rows: Callable[[Indices], object]) -> Iterator[ScoredPart]:
        scorer, bundle, manifest = self.scorer, self.scorer.bundle, self.scorer.bundle.manifest
        for rows, table in self.keyed_rows(day):
            on_rows(rows)
            # In the order of their numbers, the queries of one entity are neighbours and share their history.
            in_order, position = np.unique(rows, return_inverse=True)
            predictions = self._predict(in_order)
            source, columns = manifest.objective.score_rows(
                predictions[position], self.arrays, manifest.encoding.classes
            )
            quantiles = self._quantiles(in_order).T
            added: dict[str, Any] = dict(zip(manifest.spec.quantile_columns, quantiles, strict=True))
            if count := scorer.task.spec.output.reasons:
                for head in bundle.heads:
                    added[column_of(head, "reasons")] = reason_column(bundle, head, self.encoded, in_order, count)
            table = table.take(source)
            for name, column in (columns | {name: pa.array(own).take(position) for name, own in added.items()}).items():
                table = table.append_column(name, pa.array(column))
            yield ScoredPart(table, self._held_out(rows[source]), self.arrays.day[rows[source]])

    def _held_out(self, rows: Indices) -> NDArray[np.bool_]:
        if not (share := self.scorer.task.spec.output.holdout):
            return np.zeros(len(rows), bool)
        with self.scorer.warehouse.connect() as db:
            found = db.sql(f"SELECT is_held_out(entity, {share}::DOUBLE) FROM queries ORDER BY query")
            return found.to_arrow_table()[0].to_numpy()[rows]

    def _predict(self, rows: Indices) -> Predictions:
        if self._all_predictions is None and not self.scorer.warehouse.workers:
            return self.scorer.bundle.predict(self.arrays, rows)
        return self._predict_all()[rows]

    def _predict_all(self) -> Predictions:
        if self._all_predictions is None:
            bundle, warehouse, rows = self.scorer.bundle, self.scorer.warehouse, np.arange(len(self.arrays.end))
            self._all_predictions = in_shards(Bundle.predict, "score", bundle, warehouse, self.arrays, rows)
        return self._all_predictions

    def _quantiles(self, rows: Indices) -> Floats:
        if not (bundle := self.scorer.bundle).manifest.spec.quantile_columns:
            return np.empty((len(rows), 0))
        return in_shards(Bundle.quantiles, "quantiles", bundle, self.scorer.warehouse, self.arrays, rows)

    def _all_scores(self, rank_by: str | None) -> Floats:
        manifest = self.scorer.bundle.manifest
        output = manifest.value_objective.output_to_rank_by(manifest.encoding.classes, rank_by)
        return self._predict_all()[:, output]
