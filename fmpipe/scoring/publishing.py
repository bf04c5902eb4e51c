"""Scoring one day into its file, with the checks that it must pass first."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from fmpipe.batches.arrays import Arrays, Floats
from fmpipe.evaluation.drift_baseline import DriftBaseline, Measurement
from fmpipe.inference.bundle import Bundle
from fmpipe.job import Output
from fmpipe.job.data_spec import DataSpec
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.score_table import day_file, refuse_newer, replacing, scored_days, write_parts
from fmpipe.scoring.scorer import score_parts
from fmpipe.storage.locations import Location
from fmpipe.warehouse.database import Warehouse

MEASUREMENTS = TypeAdapter(list[Measurement])


class FailedCheck(UserError):
    pass


@dataclass(frozen=True)
class Publisher:
    bundle: Bundle
    profile: DriftBaseline
    spec: DataSpec
    version: int
    warehouse: Warehouse
    table: Location
    predictions: Floats | None = None
    """Of all queries, if workers have made them."""

    def __post_init__(self) -> None:
        refuse_newer(day_file(self.table, max(scored_days(self.table), default=None)))

    def publish(self, day: date | None, metadata: dict[str, str]) -> int:
        """Counts rows. The day's readings go into the file's metadata, where monitoring collects them."""
        scores: list[Floats] = []
        measurements: list[Measurement] = []

        def parts() -> Iterator[pa.Table]:
            for part in score_parts(self.bundle, self.spec, self.version, self.warehouse, day, self.predictions):
                scores.append(part["score"].to_numpy())
                yield part
            measurements.extend(self._measurements(day, np.concatenate(scores)))

        def all_metadata() -> dict[str, str]:
            normal = {"error": str(self.profile.error), "error_limit": str(self.profile.error_limit)}
            question = self.spec.target.model_dump_json(exclude_defaults=True)
            return metadata | normal | {"target": question, "readings": MEASUREMENTS.dump_json(measurements).decode()}

        refuse_newer(day_file(self.table, day))
        with replacing(day_file(self.table, day), self.table) as draft:
            write_parts(parts(), draft, all_metadata)
            faults = [*self._faults(draft, np.concatenate(scores)), *_out_of_bounds(measurements, self.spec.output)]
            if faults:
                raise FailedCheck(f"{day or 'The table'} was not published: {'; '.join(faults)}.")
        return sum(map(len, scores))

    def _measurements(self, day: date | None, scores: Floats) -> list[Measurement]:
        arrays = Arrays.open(self.warehouse.arrays)
        rows = np.flatnonzero(arrays.day == day.toordinal()) if day else np.arange(len(arrays.day))
        finite = None if self.spec.candidates else scores[np.isfinite(scores)]
        return [Measurement(measure="rows", value=len(scores)), *self.profile.measurements(arrays, rows, finite)]

    def _faults(self, draft: Path, scores: Floats) -> Iterator[str]:
        """Without an id, an entity may have two events at one time, so its keys need not be unique."""
        spec = self.spec
        if broken := (~np.isfinite(scores)).sum():
            yield f"{broken:,} scores are not finite"
        if spec.per_entity or spec.events.id:
            keys = spec.key_columns + (spec.candidates.id if spec.candidates else [])
            table = (
                pq.ParquetFile(draft).read().select(range(len(keys))).rename_columns(list(map(str, range(len(keys)))))
            )
            if repeated := len(table) - len(table.group_by(table.column_names).aggregate([])):
                yield f"{repeated:,} keys are repeated"


def _out_of_bounds(measurements: list[Measurement], bounds: Output) -> Iterator[str]:
    rises = {"null_rate": ("null", bounds.max_null_rise), "unseen_rate": ("unseen", bounds.max_unseen_rise)}
    for measurement in measurements:
        if measurement.measure == "rows" and not bounds.min_rows <= measurement.value <= (bounds.max_rows or np.inf):
            key = "min_rows" if measurement.value < bounds.min_rows else "max_rows"
            yield f"it has {measurement.value:,.0f} rows, and output.{key} is {getattr(bounds, key):,}"
        if measurement.measure in rises and measurement.normal is not None:
            what, most = rises[measurement.measure]
            if measurement.value - measurement.normal > most:
                yield (
                    f"'{measurement.column}' is {what} in {measurement.value:.0%} of the rows against {measurement.normal:.0%} in "
                    f"training (if that is right, raise output.max_{what}_rise)"
                )
