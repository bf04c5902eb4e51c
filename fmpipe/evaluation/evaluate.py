"""Measuring a trained model on its valid and test splits."""

from dataclasses import dataclass

import numpy as np

from fmpipe.batches.arrays import Arrays, Floats
from fmpipe.evaluation import drift_baseline
from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.explain import importance
from fmpipe.results import SplitMetrics
from fmpipe.runtime import progress


@dataclass(frozen=True)
class Evaluation:
    metrics: SplitMetrics
    baseline: SplitMetrics
    drift: DriftBaseline
    test_predictions: Floats


def evaluate(bundle: Bundle, arrays: Arrays) -> Evaluation:
    objective = bundle.manifest.objective
    metrics, baseline, predictions = {}, {}, {}
    with progress.stage("Evaluating"):
        for split in ("valid", "test"):
            rows = arrays.rows(split)
            predictions[split] = bundle.predictor.predict(arrays, rows)
            metrics[split] = objective.metrics(predictions[split], arrays.truth(rows))
            baseline[split] = objective.metrics(objective.constant_predictions(len(rows)), arrays.truth(rows))
        drift = _drift_baseline(bundle, arrays, np.concatenate(list(predictions.values())))
    return Evaluation(SplitMetrics(**metrics), SplitMetrics(**baseline), drift, predictions["test"])


def baseline_of_refit(bundle: Bundle, arrays: Arrays, original: DriftBaseline) -> DriftBaseline:
    """Return the drift baseline of a refit. It has no held-out rows, so it keeps its original's rates and errors."""
    kept = {each.name: each.rates for each in original.inputs}
    inputs = drift_baseline.input_baselines(bundle.manifest.encoding, arrays)
    return original.model_copy(
        update={"inputs": [each.model_copy(update={"rates": kept[each.name]}) for each in inputs]}
    )


def _drift_baseline(bundle: Bundle, arrays: Arrays, predictions: Floats) -> DriftBaseline:
    objective, rows = bundle.manifest.objective, np.concatenate([arrays.rows("valid"), arrays.rows("test")])
    days, error = drift_baseline.by_day(arrays, rows), objective.error(predictions, arrays.truth(rows))
    daily = [
        objective.error(predictions[day], arrays.truth(rows[day])) for day in days if arrays.weight[rows[day]].any()
    ]
    return DriftBaseline(
        inputs=drift_baseline.input_baselines(bundle.manifest.encoding, arrays),
        scores=drift_baseline.score_distribution(predictions.max(axis=1), days),
        error=error,
        error_limit=drift_baseline.error_limit(error, daily),
        importance=importance(bundle.predictor, bundle.manifest.encoding, arrays),
    )
