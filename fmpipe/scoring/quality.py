"""The quality of published scores, once their labels are known."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fmpipe.evaluation.drift_baseline import LEAST_ROWS, Measurement
from fmpipe.events.store import Logs
from fmpipe.features.arrays import Floats, Indices, Truth
from fmpipe.features.coding import label_numbers
from fmpipe.features.controls import Exposure, stand_in_weights
from fmpipe.inference.bundle import Manifest
from fmpipe.inference.rules import RuleSample
from fmpipe.job import Target
from fmpipe.job.targets import column_of
from fmpipe.queries.matching import actual_labels
from fmpipe.queries.task import Task
from fmpipe.scoring.columns import as_only_head, head_metadata
from fmpipe.scoring.list_quality import measure_lists
from fmpipe.scoring.score_table import RULE_SAMPLE, read_metadata, read_rows
from fmpipe.targets.metrics import mid_ranks, range_metrics
from fmpipe.targets.objective import Objective, ValueObjective


def measure_quality(
    logs: Logs, task: Task, manifest: Manifest, day_files: dict[date, Path]
) -> dict[date, list[Measurement]]:
    """Measure each day's published scores or lists against the labels that are known by now."""
    columns = {day: pq.read_schema(file).names for day, file in day_files.items()}
    found = measure_lists(logs.warehouse, task, manifest.objective.criterion, day_files, columns)
    keys = task.sampler.key_columns
    for name, head in task.heads.items():
        has_scores = (
            day
            for day, own in columns.items()
            if own[: len(keys)] == keys and column_of(name) in own and "rank" not in own
        )
        if not (rows := {day: read_rows(day_files[day], keys) for day in has_scores}):
            continue
        labels, model = actual_labels(logs, head, rows), manifest.of_head(name) if name else manifest
        for day in pc.unique(labels["day"]).to_pylist():
            own = labels.filter(pc.field("day") == day)
            scores = as_only_head(read_rows(day_files[day]), name, keys).take(own["position"])
            metadata = head_metadata(read_metadata(day_files[day]), name)
            for each in _measurements(model.value_objective, scores, own, metadata):
                column = ": ".join(filter(None, [name, each.column]))
                found.setdefault(day, []).append(each.model_copy(update={"column": column}))
    return found


def _measurements(
    objective: ValueObjective, scores: pa.Table, labels: pa.Table, metadata: dict[str, str]
) -> list[Measurement]:
    weights = labels["weight"].to_numpy().astype(np.float64)
    if "treated_after" in labels.column_names:  # among rows with like scores, the controls stand in for the treated
        ranks = mid_ranks(scores["score"].to_numpy(), np.zeros(len(labels), np.int64))
        weights = weights * stand_in_weights((10 * (ranks - 1) / len(ranks)).astype(np.int64), Exposure.of(labels))[0]
        scores, labels, weights = scores.filter(weights > 0), labels.filter(weights > 0), weights[weights > 0]
    if not weights.any():
        return []
    (predictions, classes), none = objective.read_scores(scores), np.full(len(labels), -1)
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
