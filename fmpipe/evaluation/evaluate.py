"""Measuring a trained model on its valid and test splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fmpipe.evaluation import drift_baseline
from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.events.profile import Profile
from fmpipe.features.arrays import Arrays, Indices, Predictions
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.explain import importance, input_effects
from fmpipe.results import Metrics, SplitMetrics, as_loss, gain
from fmpipe.runtime import progress
from fmpipe.targets.metrics import range_metrics

_MOST_SCORED_ROWS = 5_000


@dataclass(frozen=True)
class Evaluation:
    metrics: SplitMetrics
    baseline: SplitMetrics
    rules: dict[str, SplitMetrics]
    drift: DriftBaseline
    test_predictions: Predictions

    def warnings(self, criterion: str) -> list[str]:
        on_test = {name: rule.test for name, rule in self.rules.items()}
        return lost_to_rules(criterion, self.metrics.test, on_test, "on the test split")


def evaluate(bundle: Bundle, arrays: Arrays, tables: Sequence[Profile] = ()) -> Evaluation:
    objective = bundle.manifest.objective
    metrics, baseline, rules, predictions = {}, {}, {}, {}
    with progress.stage("Evaluating"):
        for split in ("valid", "test"):
            rows = arrays.rows(split)
            predictions[split] = bundle.predict(arrays, rows)
            metrics[split] = model_metrics(bundle, arrays, rows, predictions[split])
            baseline[split] = objective.metrics(objective.constant_predictions(arrays, rows), arrays.truth(rows))
            rules[split] = rule_metrics(bundle.manifest, arrays, rows)
        drift = _drift_baseline(bundle, arrays, np.concatenate(list(predictions.values())))
    by_rule = {name: SplitMetrics(valid=own, test=rules["test"][name]) for name, own in rules["valid"].items()}
    ours, constant = SplitMetrics(**metrics), SplitMetrics(**baseline)
    drift = drift.model_copy(update={"metrics": ours, "baseline": constant, "rules": by_rule, "tables": list(tables)})
    return Evaluation(ours, constant, by_rule, drift, predictions["test"])


def model_metrics(bundle: Bundle, arrays: Arrays, rows: Indices, predictions: Predictions) -> Metrics:
    """Return the metrics of the model's `predictions` for these rows, and those of its quantiles."""
    target, truth = bundle.manifest.spec.target, arrays.truth(rows)
    found = bundle.manifest.objective.metrics(predictions, truth)
    if target.quantiles:
        found |= range_metrics(bundle.quantiles(arrays, rows), target.quantiles, target.quantile_columns, truth)
    return found


def rule_metrics(manifest: Manifest, arrays: Arrays, rows: Indices) -> dict[str, Metrics]:
    """Return each rule's metrics, without those within groups, which take long and say little of a rule."""
    truth = replace(arrays.truth(rows), group=np.full(len(rows), -1))
    return {
        name: manifest.objective.metrics(rule.predict(arrays, rows), truth) for name, rule in manifest.rules.items()
    }


def lost_to_rules(criterion: str, ours: Metrics, rules: dict[str, Metrics], where: str) -> list[str]:
    """Return a warning if a rule does better than the model."""
    better = [
        (own[criterion], name) for name, own in rules.items() if gain(criterion, own[criterion], ours[criterion]) > 1e-6
    ]
    better.sort(key=lambda rule: (as_loss(criterion, rule[0]), rule[1]))
    others = f" So do {', '.join(name for _, name in better[1:])}." if better[1:] else ""
    return [
        f"The one-line rule '{name}' beats this model {where}: its {criterion} is {error:.5g}, and the model's "
        f"{ours[criterion]:.5g}.{others}"
        for error, name in better[:1]
    ]


def baseline_of_refit(bundle: Bundle, arrays: Arrays, validated: DriftBaseline) -> DriftBaseline:
    """Return the drift baseline of a refit. It has no held-out rows, so it keeps the validated rates and errors."""
    kept = {each.name: each.rates for each in validated.inputs}
    rows = np.sort(np.concatenate([arrays.sample(split, _MOST_SCORED_ROWS) for split in ("valid", "test")]))
    scores = bundle.manifest.objective.scores_and_hits(bundle.predict(arrays, rows), arrays.truth(rows))[0]
    everything = replace(arrays, split=np.zeros_like(arrays.split))
    inputs = drift_baseline.input_baselines(bundle.manifest.encoding, everything)
    changes = {
        "inputs": [each.model_copy(update={"rates": kept[each.name]}) for each in inputs],
        "scores": drift_baseline.score_distribution(scores, []).model_copy(update={"limit": validated.scores.limit}),
    }
    return validated.model_copy(update=changes)


def _drift_baseline(bundle: Bundle, arrays: Arrays, predictions: Predictions) -> DriftBaseline:
    objective, rows = bundle.manifest.objective, np.concatenate([arrays.rows("valid"), arrays.rows("test")])
    days, error = drift_baseline.by_day(arrays, rows), objective.error(predictions, arrays.truth(rows))
    daily = [
        objective.error(predictions[day], arrays.truth(rows[day])) for day in days if arrays.weight[rows[day]].any()
    ]
    return DriftBaseline(
        inputs=drift_baseline.input_baselines(bundle.manifest.encoding, arrays),
        scores=drift_baseline.score_distribution(objective.scores_and_hits(predictions, arrays.truth(rows))[0], days),
        error=error,
        error_limit=drift_baseline.error_limit(objective.criterion, [error, *daily]),
        importance=importance(bundle, arrays),
        effects=input_effects(bundle, arrays),
    )
