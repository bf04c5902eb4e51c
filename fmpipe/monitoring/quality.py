"""How the published scores did, once their labels have matured."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fmpipe.batches.arrays import Truth
from fmpipe.evaluation.drift_baseline import LEAST_ROWS, Measurement
from fmpipe.job.data_spec import DataSpec
from fmpipe.objectives.metrics import measure
from fmpipe.objectives.objective import Objective
from fmpipe.scoring.score_table import day_file, read_metadata
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.features.coding import label_numbers
from fmpipe.warehouse.queries.day_fingerprints import actual_labels


def measure_quality(
    warehouse: Warehouse, spec: DataSpec, objective: Objective, table: Path, days: list[date]
) -> dict[date, list[Measurement]]:
    """Days scored for another target are passed over, and so are ranked candidates, most of which were never shown."""
    question = spec.target.model_dump_json(exclude_defaults=True)
    files = {
        day: pq.ParquetFile(day_file(table, day))
        for day in days
        if read_metadata(day_file(table, day)).get("target") == question
    }
    keys = {
        day: file.read(spec.key_columns)
        for day, file in files.items()
        if file.schema_arrow.names[: len(spec.key_columns) + 1] == [*spec.key_columns, "score"]
    }
    if not keys:
        return {}
    labels, found = actual_labels(warehouse, spec, keys), {}
    for day in pc.unique(labels["day"]).to_pylist():
        rows = labels.filter(pc.field("day") == day)
        if pc.sum(rows["weight"]).as_py() > 0:
            found[day] = _measurements(
                objective, files[day].read().take(rows["position"]), rows, read_metadata(day_file(table, day))
            )
    return found


def _measurements(
    objective: Objective, scores: pa.Table, labels: pa.Table, metadata: dict[str, str]
) -> list[Measurement]:
    classes, predictions = ["false", "true"] * (objective.kind == "binary"), scores["score"].to_numpy()[:, None]
    if objective.kind == "multiclass":
        shares = scores["probabilities"].combine_chunks()
        predictions = shares.items.to_numpy().reshape(len(scores), -1)
        classes = shares.keys[: predictions.shape[1]].to_pylist()
    none = np.full(len(labels), -1)
    weights = labels["weight"].to_numpy().astype(np.float64)
    metrics = measure(
        objective, predictions, Truth(label_numbers(labels["label"].combine_chunks(), classes), weights, none, none)
    )
    limit = float(metadata["error_limit"]) if len(labels) >= LEAST_ROWS else None
    error = Measurement(
        measure=objective.criterion,
        value=metrics.pop(objective.criterion),
        normal=float(metadata["error"]),
        limit=limit,
    )
    others = {"labelled_rows": len(labels), **metrics}
    return [error, *(Measurement(measure=name, value=value) for name, value in others.items())]
