"""Training trees with LightGBM: for the mean, and for each quantile."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.devices import limit_threads
from fmpipe.inference.members import TREES
from fmpipe.inference.trees import Table, boosting_set, load_lightgbm, tree_threads
from fmpipe.runtime import progress
from fmpipe.targets.regression import Regression
from fmpipe.training.loop import MOST_VALIDATION_ROWS

_MOST_CELLS = 100_000_000
"""Trees learn from a sample of the training queries that has at most this many numbers."""
_LARGE = 100_000
"""From this many queries on, trees are larger and learn faster, so that they take less time than a network."""
_PATIENCE = 2.0
"""Boosting ends after this, divided by the shrinkage, many rounds without progress."""


def boost(manifest: Manifest, arrays: Arrays, names: list[str]) -> Iterator[tuple[str, str, int]]:
    """Yield the name, text and number of rounds for each of `names`: `trees`, or a quantile's column.

    A refit has no valid split, and takes as many rounds as its original.
    """
    lightgbm = load_lightgbm()
    limit_threads()
    inputs, minutes = manifest.tree_inputs, manifest.train.minutes_for("trees", len(names) * (len(manifest.heads) or 1))
    width = manifest.value_objective.tree_table(inputs.table(arrays, np.zeros(1, np.int64))).size
    rows = [arrays.sample("train", most := _MOST_CELLS // (width + manifest.objective.outputs))]
    rows += [] if manifest.learned.refit else [arrays.sample("valid", MOST_VALIDATION_ROWS)]
    tables, common = [inputs.table(arrays, own) for own in rows], _parameters(manifest, min(manifest.tree_rows, most))
    for name in names:
        tasks = [_task(manifest, name, arrays, own, table) for own, table in zip(rows, tables, strict=True)]
        train = lightgbm.Dataset(categorical_feature=inputs.categorical, **tasks[0][1])
        valid = [train.create_valid(**task[1]) for task in tasks[1:]]
        stopping = [lightgbm.early_stopping(round(_PATIENCE / common["learning_rate"]), verbose=False)] * len(valid)
        rounds = manifest.tree_rounds[name] if manifest.learned.refit else manifest.tree_settings.trees
        in_time = [_stop_after(minutes)] if minutes and valid else []
        with progress.stage("Boosting trees" if name == TREES else f"Boosting {name}"):
            booster = lightgbm.train(common | tasks[0][0], train, rounds, valid, callbacks=[*stopping, *in_time])
        yield name, booster.model_to_string(), booster.best_iteration or rounds


def _stop_after(minutes: float) -> Callable[[Any], None]:
    deadline = time.monotonic() + 60 * minutes

    def check(state: Any) -> None:
        if time.monotonic() > deadline:
            raise load_lightgbm().EarlyStopException(state.iteration, state.evaluation_result_list)

    return check


def quantile_shifts(bundle: Bundle, arrays: Arrays, rows: Indices) -> dict[str, float]:
    """Return what each quantile lacks, in the queries' own units, to have its share of `rows` at or below it."""
    objective, target = bundle.manifest.objective, bundle.manifest.spec.target
    if not (target.quantiles and isinstance(objective, Regression)):
        return {}
    units, weights = objective.units(arrays.run_rate[rows].astype(np.float64)), arrays.weight[rows]
    above = (arrays.label[rows] - bundle.quantiles(arrays, rows).T) / units
    return {
        name: float(np.quantile(own, share, weights=weights, method="inverted_cdf"))
        for name, share, own in zip(target.quantile_columns, target.quantiles, above, strict=True)
    }


def _parameters(manifest: Manifest, rows: int) -> dict[str, Any]:
    settings, large = manifest.tree_settings, rows >= _LARGE
    return {
        "num_leaves": settings.leaves or (63 if large else 15),
        "learning_rate": settings.shrinkage or (0.07 if large else 0.05),
        "min_data_in_leaf": min(settings.rows_per_leaf, rows // 20 + 1),
        "feature_fraction": settings.feature_share,
        "extra_trees": not large,  # random thresholds keep small data from being learned by heart
        "lambda_l2": 10.0,
        "max_bin": 127,
        "bin_construct_sample_cnt": 50_000,
        "seed": manifest.train.seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": tree_threads(),
        "verbosity": -1,
    }


def _task(
    manifest: Manifest, name: str, arrays: Arrays, rows: Indices, table: Table
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return LightGBM's parameters of the loss, and the arguments of its data set."""
    objective, target = manifest.value_objective, manifest.spec.target
    labels, weights = arrays.label[rows], arrays.weight[rows].astype(np.float64)
    if name == TREES:
        source, found = boosting_set(objective, arrays, rows, table)
        return objective.boosting(labels[:0])[0], found | {"weight": _around_one(weights[source])}
    assert isinstance(objective, Regression)
    units, share = (
        objective.units(arrays.run_rate[rows].astype(np.float64)),
        target.quantiles[target.quantile_columns.index(name)],
    )
    return {"objective": "quantile", "alpha": share}, {
        "data": table,
        "label": labels / units,
        "weight": _around_one(weights * units),
    }


def _around_one(weights: Floats) -> Floats:
    return weights / weights.mean()
