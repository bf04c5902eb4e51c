"""What each column and each single input contributes, measured by predicting with it withheld."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoding import RESERVED, Bins
from fmpipe.features.inputs import Input, inputs_of
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.members import Withheld
from fmpipe.results import Direction, InputEffect, as_loss
from fmpipe.targets.metrics import mid_ranks
from fmpipe.targets.objective import ValueObjective

MOST_IMPORTANCE_ROWS = 3_000
_MOST_SUMMARIES, _ROWS_PER_INPUT = 40, 200
_CLEAR = 0.3
"""From this rank correlation between an input and its effect on, it has a direction."""

Key = TypeVar("Key", bound=Hashable)


def typical_rules(manifest: Manifest) -> dict[int, float]:
    """Return by position what each rule reads when it is withheld. Trees also read those of the other heads."""
    heads = {name: head.rules for name, head in manifest.heads.items()} | {"": manifest.rules}
    rules = enumerate(manifest.encoding.rules)
    return {n: own.typical for n, rule in rules if (own := heads[rule.head].get(rule.name))}


def withheld(manifest: Manifest, arrays: Arrays, inputs: Iterable[Input]) -> Withheld:
    """Return the positions of these inputs, and of the rules that are one of them."""
    found, typical = Withheld(arrays.unseen), typical_rules(manifest)
    for each in inputs:
        found.slots_of(in_query=not each.in_history).extend(each.slots)
        found.summaries += [] if each.summary is None else [each.summary]
        for n, rule in enumerate(manifest.encoding.rules):
            is_same = (
                rule.summary == each.summary
                if rule.summary is not None
                else rule.repeats == each.owner and each.slots and not each.in_history
            )
            if n == each.rule or is_same:
                found.rules[n] = typical.get(n, 0.0)
    return found


def grouped(inputs: Iterable[Input], key: Callable[[Input], Key]) -> dict[Key, list[Input]]:
    found: dict[Key, list[Input]] = {}
    for each in inputs:
        found.setdefault(key(each), []).append(each)
    return found


def columns(manifest: Manifest, arrays: Arrays) -> dict[str, Withheld]:
    """Return by column all inputs that read it. A statistic by type reads both its number and its category."""
    inputs = inputs_of(manifest.encoding)
    by_column = grouped(inputs, lambda each: each.owner)
    for each in inputs:
        if each.type:
            by_column.setdefault(each.type[0], []).append(each)
    for name in manifest.objective.further_inputs(manifest.encoding, manifest.spec):
        by_column.setdefault(name, [])
    return {name: replace(withheld(manifest, arrays, own), names=frozenset([name])) for name, own in by_column.items()}


def importance(bundle: Bundle, arrays: Arrays) -> dict[str, float]:
    """Return how much withholding each column worsens the criterion on a sample of the valid split, largest first."""
    rows, objective = arrays.sample("valid", MOST_IMPORTANCE_ROWS), bundle.manifest.objective
    truth = arrays.truth(rows)
    whole = objective.error(bundle.predict(arrays, rows), truth)
    rises = {
        name: as_loss(objective.criterion, objective.error(bundle.predict(arrays, rows, own), truth) - whole) + 0.0
        for name, own in columns(bundle.manifest, arrays).items()
    }
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def effect_of(bundle: Bundle, arrays: Arrays, rows: Indices, predictions: Floats, inputs: Iterable[Input]) -> Floats:
    """Return how far these inputs move the score in each query's `predictions`."""
    without = bundle.predict(arrays, rows, withheld(bundle.manifest, arrays, inputs))
    return (predictions - without)[np.arange(len(rows)), bundle.manifest.value_objective.scored_output(predictions)]


def input_effects(bundle: Bundle, arrays: Arrays) -> list[InputEffect]:
    """Return the effect of each single input, largest first. Of many summaries, only the likeliest are measured."""
    manifest, rows = bundle.manifest, arrays.sample("valid", _ROWS_PER_INPUT)
    if not isinstance(manifest.objective, ValueObjective):
        return []
    measured = _likeliest_summaries(bundle, arrays)
    inputs = [each for each in inputs_of(manifest.encoding) if each.summary is None or each.summary in measured]
    predictions, found = bundle.predict(arrays, rows), []
    for each in (each for each in inputs if not each.private):
        effects = effect_of(bundle, arrays, rows, predictions, [each])
        direction = (
            _direction(_numbers(manifest, arrays, rows, each), effects)
            if predictions.shape[1] == 1 or not manifest.encoding.classes
            else None
        )
        found.append(InputEffect(name=each.name, column=each.owner, effect=np.abs(effects).mean(), direction=direction))
    return sorted(found, key=lambda each: -each.effect)


def _likeliest_summaries(bundle: Bundle, arrays: Arrays) -> set[int]:
    """Return the user's own features, and the summaries with most weight in a linear model of the predictions."""
    rows = arrays.sample("valid", MOST_IMPORTANCE_ROWS // 2)
    values, predictions = (
        np.nan_to_num(arrays.summary[rows].astype(np.float64)).clip(-5, 5),
        bundle.predict(arrays, rows),
    )
    values -= values.mean(axis=0)
    weights = np.linalg.solve(values.T @ values + len(rows) / 10 * np.eye(values.shape[1]), values.T @ predictions)
    return {*np.argsort(-np.abs(weights).sum(axis=1))[:_MOST_SUMMARIES].tolist(), *bundle.manifest.encoding.derived}


def _numbers(manifest: Manifest, arrays: Arrays, rows: Indices, each: Input) -> np.ndarray:
    """Return numbers in the order of an input's values, or NaN if those have no order."""
    if each.summary is not None:
        return arrays.summary[rows, each.summary]
    if each.rule is not None:
        return arrays.rule_values(each.rule)[rows]
    encoding = manifest.encoding
    for field, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False):
        if isinstance(field, Bins) and place.start in each.slots and not each.in_history:
            bins = arrays.query_index[rows, place.start] - start
            return np.where(bins < RESERVED, np.nan, bins)
    return np.full(len(rows), np.nan)


def _direction(values: np.ndarray, effects: Floats) -> Direction | None:
    known = np.isfinite(values)
    if not (known.any() and np.ptp(values[known]) and np.ptp(effects[known])):
        return None
    one_group = np.zeros(known.sum(), np.int64)
    correlation = np.corrcoef(mid_ranks(values[known], one_group), mid_ranks(effects[known], one_group))[0, 1]
    return "raises" if correlation > _CLEAR else "lowers" if correlation < -_CLEAR else "mixed"
