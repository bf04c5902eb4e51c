"""Choosing the best rule, and weighing a model's members on the valid split."""

from itertools import product

import numpy as np

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoding import Encoding
from fmpipe.inference.members import RULE, RulePredictor
from fmpipe.results import as_loss
from fmpipe.targets.objective import Objective

_STEPS, _FAR_BEHIND = 10, 0.03


def best_rule(
    rules: dict[str, RulePredictor], encoding: Encoding, objective: Objective, arrays: Arrays, rows: Indices
) -> str | None:
    """Return the rule that does best on `rows`, among those that scoring can always compute."""
    left_out, truth = {rule.name for rule in encoding.own_rules.values() if not rule.from_features}, arrays.truth(rows)

    def loss(name: str) -> float:
        return as_loss(objective.criterion, objective.error(rules[name].predict(arrays, rows), truth))

    return min((name for name in rules if name not in left_out), key=loss, default=None)


def weigh(predictions: dict[str, Floats], objective: Objective, arrays: Arrays, rows: Indices) -> dict[str, float]:
    """Return the members' weights, in tenths, without those of weight 0.

    The best weights on a small valid split are mostly noise. So of all weights whose error is within one standard
    error of the best, it takes those nearest to equal parts. The rule has an equal part unless it alone
    is worse by two standard errors or, for probabilities, by 3%.
    """
    stacked, truth = np.stack(list(predictions.values()), axis=-1), arrays.truth(rows)
    tenths = product(range(_STEPS + 1), repeat=len(predictions))
    choices = np.array([each for each in tenths if sum(each) == _STEPS]) / _STEPS
    errors = [objective.row_errors(stacked @ weights, truth) * truth.weight for weights in choices]
    best, groups = min(errors, key=np.sum), groups_of(arrays, rows)
    behind = np.array([(own - best).sum() for own in errors])
    noise = np.array([standard_error(own - best, groups) for own in errors])
    far = np.inf if objective.predicts_amounts else _FAR_BEHIND * abs(best.sum())
    close, as_good = behind <= noise, choices[behind <= np.minimum(2 * noise, far)].max(axis=0) == 1
    equal = as_good | [name != RULE for name in predictions]
    chosen = min(choices[close], key=lambda weights: ((weights - equal / equal.sum()) ** 2).sum())
    return {name: float(weight) for name, weight in zip(predictions, chosen, strict=True) if weight}


def groups_of(arrays: Arrays, rows: Indices) -> list[Indices]:
    """Number the rows by entity and by day, since the errors of either's rows are alike."""
    return [np.unique(each[rows], return_inverse=True)[1] for each in (arrays.entity, arrays.day)]


def standard_error(differences: Floats, groups: list[Indices]) -> float:
    """Return that of the sum, under the grouping that makes it largest."""
    return max(float(np.linalg.norm(np.bincount(group, differences - differences.mean()))) for group in groups)
