"""A rule's number as a prediction, calibrated on the training split so that its loss compares with a model's."""

from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from fmpipe.features.arrays import Arrays, Floats, Indices, Truth
from fmpipe.features.encoding import Encoding
from fmpipe.inference.members import RulePredictor, Withheld
from fmpipe.job.values import DAY

if TYPE_CHECKING:
    from fmpipe.targets.objective import ValueObjective

_MOST_VALUES = 50
"""Up to this many distinct values are each calibrated on their own. More are grouped by `_CUTS`."""
_CUTS = [*np.arange(1, 20) / 20, 0.98, 0.995]
_PRIOR_ROWS = 2
_MOST_SAMPLED_ROWS = 5_000
_MOST_ROWS = 500_000
_LEAST_COVERED = 0.1
"""A rule over a span is left out unless this share of the training queries has the whole span behind it."""


class CalibratedRule(RulePredictor):
    """The mean training label at each of `knots`, interpolated between them, and past the last rising by `slope`."""

    position: int
    """Among the encoding's rules."""
    knots: list[float]
    predictions: list[list[float]]
    if_null: list[float]
    slope: float = 0.0

    @classmethod
    def fit(cls, position: int, values: Floats, truth: Truth, objective: "ValueObjective") -> Self | None:
        """Return None if the rule says the same of all rows."""
        known = np.isfinite(values)
        if len(distinct := np.unique(values[known])) + (not known.all()) < 2:
            return None
        cuts = distinct[:-1] if len(distinct) <= _MOST_VALUES else np.quantile(values[known], _CUTS, method="lower")
        group = np.unique(np.where(known, np.searchsorted(cuts, values), -1), return_inverse=True)[1] + known.all()
        weight = truth.weight / truth.weight.mean()
        rows, targets = np.bincount(group, weight), objective.as_predictions(truth.label)
        sums, counts = (
            np.column_stack([np.bincount(group, weight * each) for each in own.T])
            for own in (np.nan_to_num(targets), np.isfinite(targets))
        )
        means = objective.in_order((sums + _PRIOR_ROWS * np.array(objective.constant)) / (counts + _PRIOR_ROWS))
        knots = np.bincount(group, weight * np.where(known, values, 0))[1:] / rows[1:]
        flat = cls(
            position=position,
            knots=knots.tolist(),
            predictions=means[1:].tolist(),
            if_null=means[0].tolist(),
            typical=values[known].mean(),
        )
        if not (objective.predicts_amounts and knots[-1] > 0):
            return flat
        in_step = flat.model_copy(update={"slope": float(means[-1, 0] / knots[-1])})  # as a sum of amounts is
        return min(flat, in_step, key=lambda rule: objective.error(rule.of_values(values), truth))

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Floats:
        if withheld and self.position in withheld.rules:
            return self.of_values(np.full(len(rows), self.typical))
        return self.of_values(arrays.rule_values(self.position)[rows].astype(np.float64))

    def sample(self, name: str, arrays: Arrays, rows: Indices) -> BaseModel:
        every = -(-len(rows) // _MOST_SAMPLED_ROWS)
        values = arrays.rule_values(self.position)[rows[::every]].astype("<f4").tobytes()
        return RuleSample(name=name, rule=self, every=every, values=values)

    def of_values(self, values: Floats) -> Floats:
        known = np.isfinite(values)
        values = np.where(known, values, 0)
        found = np.column_stack([np.interp(values, self.knots, each) for each in np.transpose(self.predictions)])
        found += self.slope * (values - self.knots[-1]).clip(0)[:, None]
        return np.where(known[:, None], found, self.if_null)


class RuleSample(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    rule: CalibratedRule
    every: int
    """The sample is the file's first row, and each that lies a multiple of this many after it."""
    values: bytes

    def predictions(self, positions: Indices) -> tuple[Indices, Floats]:
        """Return which of these rows of the file are in the sample, and the rule's predictions for those."""
        found = np.flatnonzero(positions % self.every == 0)
        values = np.frombuffer(self.values, "<f4")[positions[found] // self.every]
        return found, self.rule.of_values(values.astype(np.float64))


def calibrated_rules(encoding: Encoding, objective: "ValueObjective", arrays: Arrays) -> dict[str, RulePredictor]:
    train, found = arrays.sample("train", _MOST_ROWS // objective.outputs + 1_000), {}
    for position, rule in encoding.own_rules.items():
        rows = train[arrays.day[train] >= rule.since + rule.seconds / DAY] if rule.terms else train
        rows = train if rule.is_own and len(rows) < _LEAST_COVERED * len(train) else rows
        if len(rows) >= _LEAST_COVERED * len(train):
            values = arrays.rule_values(position)[rows].astype(np.float64)
            found[rule.name] = CalibratedRule.fit(position, values, arrays.truth(rows), objective)
    return {name: rule for name, rule in found.items() if rule}
