"""Measuring a trained model on its valid and test splits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mean

import numpy as np

from fmpipe.evaluation import drift_baseline
from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.events.profile import Profile
from fmpipe.features.arrays import Arrays, Indices, Predictions
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.explain import importance, input_effects
from fmpipe.results import RELATIVE_LOSS, Metrics, SplitMetrics, TargetResult, as_loss, gain
from fmpipe.runtime import progress
from fmpipe.targets.metrics import range_metrics

_MOST_SCORED_ROWS = 5_000


@dataclass(frozen=True)
class Evaluation:
    drift: DriftBaseline
    heads: "dict[str, HeadEvaluation]"

    @property
    def warnings(self) -> list[str]:
        return [
            text
            for name, head in self.heads.items()
            for text in lost_to_rules(
                head.model.manifest.objective.criterion,
                head.result.metrics.test,
                {rule: own.test for rule, own in head.result.rules.items()},
                f"{f'for {name} ' if name else ''}on the test split",
            )
        ]


@dataclass(frozen=True)
class HeadEvaluation:
    model: Bundle
    arrays: Arrays
    result: TargetResult
    test_predictions: Predictions


def evaluate(bundle: Bundle, arrays: Arrays, tables: Sequence[Profile] = ()) -> Evaluation:
    with progress.stage("Evaluating"):
        by_head = bundle.by_head(arrays)
        measured = {name: _of_head(*head) for name, head in by_head.items()}
        inputs = drift_baseline.input_baselines(bundle.manifest.encoding, arrays)
    drifts = {name: drift for name, (drift, _) in measured.items()}
    whole = drifts.get("") or _together(bundle, drifts)
    heads = {
        name: HeadEvaluation(head, own, drifts[name].result(head.manifest), measured[name][1])
        for name, (head, own) in by_head.items()
    }
    return Evaluation(whole.model_copy(update={"inputs": inputs, "tables": list(tables)}), heads)


def _of_head(head: Bundle, arrays: Arrays) -> tuple[DriftBaseline, Predictions]:
    """Return what is stored of one target, and its predictions for the test split."""
    objective, metrics, baseline, rules, predictions = head.manifest.objective, {}, {}, {}, {}
    for split in ("valid", "test"):
        rows = arrays.rows(split)
        predictions[split] = head.predict(arrays, rows)
        metrics[split] = model_metrics(head, arrays, rows, predictions[split])
        baseline[split] = objective.metrics(objective.constant_predictions(arrays, rows), arrays.truth(rows))
        rules[split] = rule_metrics(head.manifest, arrays, rows)
    by_rule = {name: SplitMetrics(valid=own, test=rules["test"][name]) for name, own in rules["valid"].items()}
    found = {"metrics": SplitMetrics(**metrics), "baseline": SplitMetrics(**baseline), "rules": by_rule}
    drift = _drift_baseline(head, arrays, np.concatenate(list(predictions.values())))
    return drift.model_copy(update=found), predictions["test"]


def _together(bundle: Bundle, heads: dict[str, DriftBaseline]) -> DriftBaseline:
    """Return the figures of several targets as a whole. Scores are watched by those of the first."""
    shares, importance = defaultdict[str, list[float]](list), defaultdict[str, float](float)
    for name, own in heads.items():
        criterion, result = bundle.heads[name].manifest.objective.criterion, own.result(bundle.heads[name].manifest)
        for split in ("valid", "test"):
            if constant := getattr(result.baseline, split)[criterion]:
                shares[split].append(getattr(result.metrics, split)[criterion] / constant)
        for column, rise in own.importance.items():
            importance[column] += rise / (result.baseline.valid[criterion] or 1) / len(heads)
    whole = {
        "metrics": SplitMetrics(**{split: {RELATIVE_LOSS: mean(shares[split] or [1])} for split in ("valid", "test")}),
        "baseline": SplitMetrics(valid={RELATIVE_LOSS: 1}, test={RELATIVE_LOSS: 1}),
        "importance": dict(sorted(importance.items(), key=lambda item: -item[1])),
    }
    return next(iter(heads.values())).model_copy(update=whole | {"rules": {}, "effects": [], "heads": heads})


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
    bundle, arrays = bundle.first_head(arrays)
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
        inputs=[],
        scores=drift_baseline.score_distribution(objective.scores_and_hits(predictions, arrays.truth(rows))[0], days),
        error=error,
        error_limit=drift_baseline.error_limit(objective.criterion, [error, *daily]),
        importance=importance(bundle, arrays),
        effects=input_effects(bundle, arrays),
    )
