"""The rival: LightGBM on the history features that a practitioner would engineer, for the same queries and splits."""

import tempfile
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from fmpipe.batches.arrays import Arrays
from fmpipe.batches.encoding import Categories, Encoding, Level
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.objectives.catalog import fit_objective
from fmpipe.objectives.objective import Objective
from fmpipe.pipeline.prepare import prepare
from fmpipe.results import Metrics
from fmpipe.warehouse.database import Warehouse

LAST_EVENTS = (1, 3, 10, 30, 1_000)
LEAVES = (7, 31, 127)


def lightgbm_metrics(job: Job, seeds: range) -> list[Metrics]:
    """Test metrics per seed. Validation picks the tree size, and whether to use the summaries across entities."""
    with tempfile.TemporaryDirectory() as folder:
        warehouse = Warehouse.of(job, Path(folder))
        dataset = prepare(warehouse, DataSpec.of(job))
        encoding, arrays = dataset.encoding, dataset.arrays
        table = pd.DataFrame(_own(warehouse, encoding, arrays) | _history(warehouse, encoding, arrays))
        table = table.join(pd.DataFrame(arrays.summary).add_prefix("summary_"))
        across = sum(summary.width for summary in encoding.summaries if summary.across_entities)
        objective, test = fit_objective(job.target.kind, arrays), arrays.rows("test")
        choices = [(width, leaves) for width in {table.shape[1], table.shape[1] - across} for leaves in LEAVES]
        tried = {choice: _fit(table.iloc[:, : choice[0]], arrays, objective, choice[1], seeds[0]) for choice in choices}
        width, leaves = best = min(tried, key=lambda choice: min(tried[choice].best_score["valid_0"].values()))
        boosters = [tried[best], *(_fit(table.iloc[:, :width], arrays, objective, leaves, seed) for seed in seeds[1:])]
        predictions = (np.reshape(booster.predict(table.iloc[test, :width]), (len(test), -1)) for booster in boosters)
        return [objective.metrics(predicted, arrays.truth(test)) for predicted in predictions]


def _fit(table: pd.DataFrame, arrays: Arrays, objective: Objective, leaves: int, seed: int) -> lightgbm.Booster:
    settings = {
        "objective": objective.kind,
        "num_class": objective.outputs,
        "num_leaves": leaves,
        "seed": seed,
        "verbose": -1,
    }
    settings |= {"learning_rate": 0.05, "min_data_in_leaf": 100, "feature_fraction": 0.7}
    train, valid = (
        lightgbm.Dataset(table.iloc[rows], arrays.label[rows]) for rows in map(arrays.rows, ("train", "valid"))
    )
    return lightgbm.train(settings, train, 1_000, [valid], callbacks=[lightgbm.early_stopping(30, verbose=False)])


def _own(warehouse: Warehouse, encoding: Encoding, arrays: Arrays) -> dict[str, Any]:
    """The query's fields: numbers as they are, categories as such, and a column for each common item of a set."""
    with warehouse.connect() as db:
        rows = db.sql("SELECT *, epoch(time::TIMESTAMP::TIME) AS time_of_day FROM queries ORDER BY query").df()
    found = {"time_of_day": rows["time_of_day"]}
    for field, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False):
        index = arrays.query_index[:, place] - start
        if field.in_query and field.kind == "multi_valued":
            found |= {f"{field.column}_{n}": (index == n).any(axis=1) for n in range(min(field.size, 30) + 2)}
        elif field.in_query:
            found[field.column] = pd.Categorical(index[:, 0]) if isinstance(field, Categories) else rows[field.column]
    return found


def _history(warehouse: Warehouse, encoding: Encoding, arrays: Arrays) -> dict[str, Any]:
    """Means of labels, numbers and time gaps over the entity's last events."""
    with warehouse.connect() as db:
        history_events = db.sql("FROM history_events ORDER BY event_number").df()
    series = [
        history_events["gap"],
        *(history_events[field.column] for field in encoding.fields if isinstance(field, Level)),
    ]
    series += [(history_events["label"] == name).mask(history_events["label"].isna()) for name in encoding.classes]
    start, found = arrays.offsets[arrays.history], {}
    for n, values in enumerate(series):
        totals, counts = (np.cumsum([0, *part]) for part in (values.astype(float).fillna(0), values.notna()))
        for length in LAST_EVENTS:
            first = np.maximum(start, arrays.end - length)
            count = counts[arrays.end] - counts[first]
            found[f"mean_{n}_{length}"] = (totals[arrays.end] - totals[first]) / np.where(count, count, np.nan)
    return found | {"events": arrays.end - start}
