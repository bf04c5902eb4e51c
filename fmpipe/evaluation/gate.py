"""The promotion gate: whether a challenger is better, on rows that neither model was trained or validated on."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fmpipe.batches.arrays import Arrays, Floats, Indices, Truth
from fmpipe.batches.encoding import Categories
from fmpipe.evaluation import bootstrap
from fmpipe.evaluation.evaluate import rule_metrics
from fmpipe.inference.bundle import Bundle
from fmpipe.job import Promotion, Split
from fmpipe.metric_order import as_loss, best_of, gain
from fmpipe.objectives.objective import Objective
from fmpipe.results import Metrics
from fmpipe.runtime.errors import UserError

_ROUNDING = 1e-6
"""A smaller gain counts as none: equal models differ in the last digits when their batches differ."""


@dataclass(frozen=True)
class ComparedModel:
    """A model, the arrays of its own encoding, and the numbers in those arrays of the queries to compare on."""

    bundle: Bundle
    arrays: Arrays
    rows: Indices


@dataclass(frozen=True)
class Verdict:
    better: bool
    reason: str
    rows: int = 0
    metrics: dict[str, Metrics] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Scored:
    objective: Objective
    predictions: Floats
    truth: Truth

    def part(self, rows: Indices) -> "_Scored":
        return _Scored(self.objective, self.predictions[rows], self.truth.part(rows))

    def error(self) -> float:
        return self.objective.error(self.predictions, self.truth)

    def gain_over(self, rival: float) -> float:
        return gain(self.objective.criterion, self.error(), rival)


def later_split(challenger: Split, champion: Split) -> Split | None:
    """Return the split whose test begins later, or None unless both are by time.

    Both models are tested under it, so that two forecasts use the same grid of days.
    """
    if not (challenger.test_from and champion.test_from):
        return None
    return challenger if challenger.test_from > champion.test_from else champion


def judge(challenger: ComparedModel, champion: ComparedModel | None, rules: Promotion) -> Verdict:
    """Compare the models row by row. Without a champion the rival is the constant, and only floors apply."""
    rows = challenger.rows
    if len(rows) < rules.min_rows:
        return incomparable(
            f"{len(rows):,} labelled rows are later than the validation of every model compared, and "
            f"promotion.min_rows is {rules.min_rows:,}"
        )
    ours, rival = _score(challenger), "champion" if champion else "constant"
    constant = _Scored(ours.objective, ours.objective.constant_predictions(challenger.arrays, rows), ours.truth)
    theirs = _score(champion) if champion else constant
    metrics = {name: s.objective.metrics(s.predictions, s.truth) for name, s in [("challenger", ours), (rival, theirs)]}
    lead, margin = ours.gain_over(theirs.error()), rules.margin if champion else 0.0
    evidence: dict[str, Any] = {"gain": lead, "rules": rules.model_dump()}
    objections = list(_below_floors(metrics["challenger"], rules))
    if rules.beat_rules:
        by_rule = rule_metrics(challenger.bundle.manifest, challenger.arrays, rows)
        evidence["rule_errors"] = {name: own[ours.objective.criterion] for name, own in by_rule.items()}
        objections += _not_ahead_of_rules(ours, by_rule)
    if champion:
        gains = _resampled_gains(ours, theirs)
        evidence |= {"gain_interval": np.percentile(gains, [2.5, 97.5]).tolist()}
        evidence |= {"confidence": float(np.mean(gains > margin + _ROUNDING))}
        objections += [*_unsure(evidence, rules), *_worse_segments(challenger, ours, theirs, rules)]
    ahead = lead > _ROUNDING
    reason = (
        f"The challenger's {ours.objective.criterion} of {ours.error():.5g} {'beats' if ahead else 'does not beat'} "
        f"the {rival}'s {theirs.error():.5g} on {len(rows):,} rows."
    )
    better = lead > margin + _ROUNDING and not objections
    return Verdict(better, " ".join([reason, *objections[:3]]), len(rows), metrics, evidence)


def incomparable(why: str) -> Verdict:
    return Verdict(False, f"No fair comparison is possible: {why}. To promote anyway, use --force --reason TEXT.")


def _score(model: ComparedModel) -> _Scored:
    predictor = model.bundle.predictor
    return _Scored(predictor.objective, predictor.predict(model.arrays, model.rows), model.arrays.truth(model.rows))


def _resampled_gains(ours: _Scored, theirs: _Scored) -> Floats:
    """Return the gain in each resample of entities. Both models are measured on the same resamples."""
    paired = replace(theirs.truth, weight=ours.truth.weight, entity=ours.truth.entity)
    rival = bootstrap.errors(theirs.objective, theirs.predictions, paired)
    return gain(ours.objective.criterion, bootstrap.errors(ours.objective, ours.predictions, ours.truth), rival)


def _unsure(evidence: dict[str, Any], rules: Promotion) -> Iterator[str]:
    if _ROUNDING < evidence["gain"] <= rules.margin:
        yield f"Its gain of {evidence['gain']:.2%} is within promotion.margin, {rules.margin:.2%}."
    elif evidence["gain"] > rules.margin + _ROUNDING and evidence["confidence"] < rules.confidence:
        yield (
            f"It wins in only {evidence['confidence']:.0%} of the resamples of entities, and promotion.confidence is "
            f"{rules.confidence:.0%}."
        )


def _not_ahead_of_rules(ours: _Scored, rules: dict[str, Metrics]) -> list[str]:
    name = ours.objective.criterion
    if not (best := best_of(name, rules)) or ours.gain_over(rules[best][name]) > _ROUNDING:
        return []
    return [
        f"It does not beat the rule '{best}', whose {name} is {rules[best][name]:.5g}, as promotion.beat_rules asks."
    ]


def _below_floors(metrics: Metrics, rules: Promotion) -> Iterator[str]:
    for name, floor in rules.floors.items():
        if name not in metrics:
            yield f"It has no {name} on these rows, which promotion.floors asks for."
        elif as_loss(name, metrics[name]) > as_loss(name, floor):
            yield f"Its {name} of {metrics[name]:.4g} misses the floor of {floor:g}."


def _worse_segments(challenger: ComparedModel, ours: _Scored, theirs: _Scored, rules: Promotion) -> Iterator[str]:
    """Yield an objection for each segment that is worse by more than `segment_margin`, with enough confidence."""
    for column in rules.segments:
        for value, members in segments(challenger, column, rules.min_rows):
            pair = ours.part(members), theirs.part(members)
            loss = -pair[0].gain_over(pair[1].error())
            if loss > rules.segment_margin and np.mean(_resampled_gains(*pair) < 0) >= rules.confidence:
                yield f"It is {loss:.1%} worse where {column} is {value}."


def segments(challenger: ComparedModel, column: str, least: int) -> Iterator[tuple[str, Indices]]:
    """Yield each value of a categorical feature that has `least` rows, with their positions among the model's rows."""
    encoding, arrays, rows = challenger.bundle.manifest.encoding, challenger.arrays, challenger.rows
    for each, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False):
        if each.name == column and each.in_query and isinstance(each, Categories):
            names = ["null", "unseen", *(f"'{value}'" for value in each.values), "rare"]
            position = np.minimum(arrays.query_index[rows, place.start].astype(np.int64) - start, len(names) - 1)
            counted = arrays.weight[rows] > 0
            for large in np.flatnonzero(np.bincount(position[counted]) >= least):
                yield names[large], np.flatnonzero((position == large) & counted)
            return
    raise UserError(f"promotion.segments: the challenger's queries have no categorical feature '{column}'.")
