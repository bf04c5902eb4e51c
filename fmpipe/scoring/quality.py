"""The quality of published scores, once their labels are known."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fmpipe.evaluation.drift_baseline import LEAST_ROWS, Measurement
from fmpipe.features.arrays import Floats, Indices, Truth
from fmpipe.features.coding import label_numbers
from fmpipe.inference.bundle import Manifest
from fmpipe.inference.rules import RuleSample
from fmpipe.job import Target
from fmpipe.queries.matching import actual_labels
from fmpipe.queries.task import Task
from fmpipe.scoring.list_quality import measure_lists
from fmpipe.scoring.score_table import RULE_SAMPLE, read_metadata, read_rows
from fmpipe.tables.warehouse import Warehouse
from fmpipe.targets.metrics import range_metrics
from fmpipe.targets.objective import Objective, ValueObjective


def measure_quality(
    warehouse: Warehouse, task: Task, manifest: Manifest, day_files: dict[date, Path]
) -> dict[date, list[Measurement]]:
    """Measure each day's published scores or lists against the labels that are known by now."""
    columns = {day: pq.read_schema(file).names for day, file in day_files.items()}
    found, key_columns = (
        measure_lists(warehouse, task, manifest.objective.criterion, day_files, columns),
        task.sampler.key_columns,
    )
    keys = {
        day: read_rows(file, key_columns)
        for day, file in day_files.items()
        if columns[day][: len(key_columns) + 1] == [*key_columns, "score"]
    }
    if not keys:
        return found
    labels = actual_labels(warehouse, task, keys)
    for day in pc.unique(labels["day"]).to_pylist():
        rows = labels.filter(pc.field("day") == day)
        if pc.sum(rows["weight"]).as_py() > 0:
            scores = read_rows(day_files[day]).take(rows["position"])
            found[day] = _measurements(manifest.value_objective, scores, rows, read_metadata(day_files[day]))
    return found


def _measurements(
    objective: ValueObjective, scores: pa.Table, labels: pa.Table, metadata: dict[str, str]
) -> list[Measurement]:
    predictions, classes = objective.read_scores(scores)
    none = np.full(len(labels), -1)
    weights = labels["weight"].to_numpy().astype(np.float64)
    truth = Truth(label_numbers(labels["label"].combine_chunks(), classes), weights, none, none)
    metrics, target = objective.metrics(predictions, truth), Target.model_validate_json(metadata["target"])
    if names := target.quantile_columns:
        metrics |= range_metrics(np.column_stack([scores[name] for name in names]), target.quantiles, names, truth)
    limit = float(metadata["error_limit"]) if len(labels) >= LEAST_ROWS else None
    error = Measurement(
        measure=objective.criterion,
        value=metrics.pop(objective.criterion),
        normal=float(metadata["error"]),
        limit=limit,
    )
    stored, positions = metadata.get(RULE_SAMPLE), labels["position"].to_numpy()
    against_rule = _against_rule(objective, stored, positions, predictions, truth) if stored else []
    others = {"labelled_rows": len(labels), **metrics}
    return [error, *(Measurement(measure=name, value=value) for name, value in others.items()), *against_rule]


def _against_rule(
    objective: Objective, stored: str, positions: Indices, predictions: Floats, truth: Truth
) -> list[Measurement]:
    """Return the share of the best rule's error that the model saves, on the rows for which the rule was stored."""
    sample = RuleSample.model_validate_json(stored)
    rows, theirs = sample.predictions(positions)
    if not (truth.weight[rows].any() and (error := objective.error(theirs, truth.part(rows)))):
        return []
    gain = 1 - objective.error(predictions[rows], truth.part(rows)) / error
    return [Measurement(measure="gain_over_rule", column=sample.name, value=gain)]
