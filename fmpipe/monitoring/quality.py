"""The quality of published scores, once their labels are known."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fmpipe.batches.arrays import Truth
from fmpipe.evaluation.drift_baseline import LEAST_ROWS, Measurement
from fmpipe.objectives.objective import Objective
from fmpipe.scoring.score_table import read_metadata, read_rows
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.features.coding import label_numbers
from fmpipe.warehouse.queries.actual_labels import actual_labels
from fmpipe.warehouse.query_kind import QueryKind


def measure_quality(
    warehouse: Warehouse, kind: QueryKind, objective: Objective, day_files: dict[date, Path]
) -> dict[date, list[Measurement]]:
    """Measure each day's published scores against the labels that are known by now.

    Ranked candidates are skipped, since most were never shown.
    """
    key_columns = kind.key_columns
    keys = {
        day: read_rows(file, key_columns)
        for day, file in day_files.items()
        if pq.read_schema(file).names[: len(key_columns) + 1] == [*key_columns, "score"]
    }
    if not keys:
        return {}
    labels, found = actual_labels(warehouse, kind, keys), {}
    for day in pc.unique(labels["day"]).to_pylist():
        rows = labels.filter(pc.field("day") == day)
        if pc.sum(rows["weight"]).as_py() > 0:
            scores = read_rows(day_files[day]).take(rows["position"])
            found[day] = _measurements(objective, scores, rows, read_metadata(day_files[day]))
    return found


def _measurements(
    objective: Objective, scores: pa.Table, labels: pa.Table, metadata: dict[str, str]
) -> list[Measurement]:
    predictions, classes = objective.read_scores(scores)
    none = np.full(len(labels), -1)
    weights = labels["weight"].to_numpy().astype(np.float64)
    metrics = objective.metrics(
        predictions, Truth(label_numbers(labels["label"].combine_chunks(), classes), weights, none, none)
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
