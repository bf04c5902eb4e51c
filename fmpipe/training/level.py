"""Moving a refit's predictions to the level of the newest labels, where a replay shows that this would have helped."""

import numpy as np

from fmpipe.features.arrays import SPLITS, Arrays, Indices
from fmpipe.inference.bundle import Bundle
from fmpipe.targets.objective import ValueObjective
from fmpipe.training.blending import groups_of, standard_error

_WINDOW_DAYS, _WEEK = 14, 7
_MOST_ROWS, _LEAST_ROWS = 20_000, 200


def followed_level(validated: Bundle, held_out: Arrays, refitted: Bundle, arrays: Arrays, wait: int) -> list[float]:
    """Return the refit's level, or nothing. A label takes `wait` days to be complete."""
    objective = validated.manifest.objective
    if not (isinstance(objective, ValueObjective) and validated.manifest.spec.split.test_from):
        return []
    days = arrays.day[rows := arrays.rows("train")]
    newest = _sample(rows[days > days.max() - _WINDOW_DAYS])
    if len(newest) < _LEAST_ROWS or not _would_have_helped(validated, held_out, wait):
        return []
    return objective.level_of(refitted.predict(arrays, newest), arrays.truth(newest)).tolist()


def _would_have_helped(model: Bundle, arrays: Arrays, wait: int) -> bool:
    """Replay the weeks after training, each at the level of the newest labels that were complete when it began.

    The rival has the level of all labels since training, since a refit learns that much in any case.
    """
    objective, is_trained = model.manifest.value_objective, arrays.split == SPLITS.index("train")
    rows = _sample(np.flatnonzero((arrays.day > arrays.day[is_trained].max()) & (arrays.weight > 0)))
    days, predictions, truth = arrays.day[rows], model.predict(arrays, rows), arrays.truth(rows)
    usual, newest = predictions.copy(), predictions.copy()
    for first in range(days.max() + 1 - _WEEK, days.min(), -_WEEK):
        week, known = (days >= first) & (days < first + _WEEK), days < first - wait
        if (lately := known & (days >= first - wait - _WINDOW_DAYS)).sum() >= _LEAST_ROWS:
            for moved, seen in ((usual, np.flatnonzero(known)), (newest, np.flatnonzero(lately))):
                moved[week] = objective.moved(
                    predictions[week], objective.level_of(predictions[seen], truth.part(seen))
                )
    gains = (objective.row_errors(usual, truth) - objective.row_errors(newest, truth)) * truth.weight
    return bool(gains.sum() > 2 * standard_error(gains, groups_of(arrays, rows)))


def _sample(rows: Indices) -> Indices:
    return np.sort(np.random.default_rng(0).choice(rows, min(len(rows), _MOST_ROWS), replace=False))
