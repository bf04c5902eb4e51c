"""Whether a challenger is better, judged on rows that neither contestant has learned from or been picked by."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fmpipe.batches.arrays import Arrays, Floats, Indices, Truth
from fmpipe.batches.encoding import Categories
from fmpipe.evaluation import bootstrap
from fmpipe.inference.bundle import Bundle, read_manifest
from fmpipe.job import Promotion, Split
from fmpipe.objectives.metrics import measure
from fmpipe.objectives.objective import Objective
from fmpipe.results import Metrics
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.queries.keys import rows_in_common

_LOWER_IS_BETTER = ("log_loss", "rmse", "mae", "calibration_error")
_ROUNDING = 1e-6
"""Two equal models differ in the last digits when their batches do."""


@dataclass(frozen=True)
class ComparedModel:
    """A version's bundle, and a warehouse with the test queries of its own definition, encoded its own way."""

    bundle: Path
    warehouse: Warehouse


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
        return _Scored(self.objective, self.predictions[rows], Truth(*(each[rows] for each in astuple(self.truth))))

    def error(self) -> float:
        return self.objective.error(self.predictions, self.truth)


def other_target(challenger: Path, champion: Path) -> Verdict | None:
    """A refusal if the two bundles answer different questions."""
    ours, theirs = (read_manifest(bundle).spec.target for bundle in (challenger, champion))
    return None if ours == theirs else incomparable("[target] has changed since the champion was trained")


def later_split(challenger: Path, champion: Path) -> Split | None:
    """Of two splits by time, the one whose test begins later. Under it, two forecasts are asked on one grid of days."""
    splits = [read_manifest(bundle).spec.split for bundle in (challenger, champion)]
    by_start = {split.test_from: split for split in splits if split.test_from}
    return by_start[max(by_start)] if all(split.test_from for split in splits) else None


def judge(challenger: ComparedModel, champion: ComparedModel | None, rules: Promotion, device: str) -> Verdict:
    """Without a champion the rival is a constant, and margin, confidence and segments do not apply."""
    rows = their_rows = Arrays.open(challenger.warehouse.arrays).rows("test")
    if champion:
        rows, their_rows, same_labels = rows_in_common(challenger.warehouse, champion.warehouse)
        if not same_labels:
            return incomparable("the two models' SQL gives the same rows different labels")
    if len(rows) < rules.min_rows:
        return incomparable(
            f"{len(rows):,} labelled rows are later than the validation of every model compared, and "
            f"promotion.min_rows is {rules.min_rows:,}"
        )
    ours, rival = _score(challenger, rows, device), "champion" if champion else "constant"
    constant = _Scored(ours.objective, ours.objective.constant_predictions(len(rows)), ours.truth)
    theirs = _score(champion, their_rows, device) if champion else constant
    metrics = {
        name: measure(s.objective, s.predictions, s.truth) for name, s in [("challenger", ours), (rival, theirs)]
    }
    gain, margin = _gain(ours.error(), theirs.error()), rules.margin if champion else 0.0
    evidence: dict[str, Any] = {"gain": gain, "rules": rules.model_dump()}
    objections = list(_below_floors(metrics["challenger"], rules))
    if champion:
        gains = _resampled_gains(ours, theirs)
        evidence |= {"gain_interval": np.percentile(gains, [2.5, 97.5]).tolist()}
        evidence |= {"confidence": float(np.mean(gains > margin + _ROUNDING))}
        objections += [*_unsure(evidence, rules), *_worse_segments(challenger, rows, ours, theirs, rules)]
    ahead = gain > _ROUNDING
    reason = (
        f"The challenger's {ours.objective.criterion} of {ours.error():.5g} {'beats' if ahead else 'does not beat'} "
        f"the {rival}'s {theirs.error():.5g} on {len(rows):,} rows."
    )
    better = gain > margin + _ROUNDING and not objections
    return Verdict(better, " ".join([reason, *objections[:3]]), len(rows), metrics, evidence)


def incomparable(why: str) -> Verdict:
    return Verdict(False, f"No fair comparison is possible: {why}. To promote anyway, use --force --reason TEXT.")


def _score(contestant: ComparedModel, rows: Indices, device: str) -> _Scored:
    model, arrays = Bundle.load(contestant.bundle, device).predictor, Arrays.open(contestant.warehouse.arrays)
    return _Scored(model.objective, model.predict(arrays, rows), arrays.truth(rows))


def _gain(ours: Any, theirs: Any) -> Any:
    """The share of the rival's error that the challenger saves."""
    return (theirs - ours) / np.maximum(theirs, 1e-300)


def _resampled_gains(ours: _Scored, theirs: _Scored) -> Floats:
    """Both are measured on the same resamples of the challenger's entities."""
    paired = Truth(theirs.truth.label, *astuple(ours.truth)[1:])
    rival = bootstrap.errors(theirs.objective, theirs.predictions, paired)
    return _gain(bootstrap.errors(ours.objective, ours.predictions, ours.truth), rival)


def _unsure(evidence: dict[str, Any], rules: Promotion) -> Iterator[str]:
    if _ROUNDING < evidence["gain"] <= rules.margin:
        yield f"Its gain of {evidence['gain']:.2%} is within promotion.margin, {rules.margin:.2%}."
    elif evidence["gain"] > rules.margin + _ROUNDING and evidence["confidence"] < rules.confidence:
        yield (
            f"It wins in only {evidence['confidence']:.0%} of the resamples of entities, and promotion.confidence is "
            f"{rules.confidence:.0%}."
        )


def _below_floors(metrics: Metrics, rules: Promotion) -> Iterator[str]:
    for name, floor in rules.floors.items():
        if name not in metrics:
            yield f"It has no {name} on these rows, which promotion.floors asks for."
        elif metrics[name] > floor if name in _LOWER_IS_BETTER else metrics[name] < floor:
            yield f"Its {name} of {metrics[name]:.4g} misses the floor of {floor:g}."


def _worse_segments(
    challenger: ComparedModel, rows: Indices, ours: _Scored, theirs: _Scored, rules: Promotion
) -> Iterator[str]:
    """A segment objects if the challenger is worse there by more than the margin, as surely as it must be better."""
    for column in rules.segments:
        for value, members in _segments(challenger, rows, column, rules.min_rows):
            pair = ours.part(members), theirs.part(members)
            loss = -_gain(pair[0].error(), pair[1].error())
            if loss > rules.segment_margin and np.mean(_resampled_gains(*pair) < 0) >= rules.confidence:
                yield f"It is {loss:.1%} worse where {column} is {value}."


def _segments(challenger: ComparedModel, rows: Indices, column: str, least: int) -> Iterator[tuple[str, Indices]]:
    encoding, arrays = read_manifest(challenger.bundle).encoding, Arrays.open(challenger.warehouse.arrays)
    for each, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False):
        if each.name == column and each.in_query and isinstance(each, Categories):
            names = ["null", "unseen", *(f"'{value}'" for value in each.values), "rare"]
            position = np.minimum(arrays.query_index[rows, place.start] - start, len(names) - 1)
            counted = arrays.weight[rows] > 0
            for large in np.flatnonzero(np.bincount(position[counted]) >= least):
                yield names[large], np.flatnonzero((position == large) & counted)
            return
    raise UserError(f"promotion.segments: the challenger's queries have no categorical feature '{column}'.")
