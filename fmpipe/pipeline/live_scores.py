"""What a champion published for the queries that the gate tests it on."""

from contextlib import suppress
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from fmpipe.evaluation.gate import ComparedModel, Published
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.targets import column_of
from fmpipe.queries.building import Queries
from fmpipe.queries.matching import published_queries
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import Damaged
from fmpipe.scoring.columns import as_only_head
from fmpipe.scoring.score_table import day_file, read_rows, read_schema, readable_metadata, scored_days, version_of
from fmpipe.storage.locations import Location


def live_scores(
    table: Location, version: int, spec: DataSpec, model: ComparedModel, tests: Queries
) -> Published | None:
    """Return the scores that `version`, whose own spec is `spec`, has published for the model's rows.

    Days that it was trained on do not count. Nor do lists of candidates, which answer other queries.
    """
    task, head = tests.task, model.bundle.manifest.encoding.head
    if task.spec.candidates or not (task.has_days and spec.split.test_from):
        return None
    tested, zone = set(map(date.fromordinal, np.unique(model.arrays.day[model.rows]))), ZoneInfo(spec.events.timezone)
    days = [
        day
        for day in scored_days(table)
        if day in tested and datetime.combine(day, time(), zone) >= spec.split.test_from
    ]
    days = [day for day, metadata in readable_metadata(table, days).items() if version_of(metadata) == version]
    if not (scores := {day: rows for day in days if (rows := _scores(day_file(table, day), task, head))}):
        return None
    pairs = published_queries(tests, scores)
    pairs = pairs.filter(np.isin(pairs["query"].to_numpy(), model.rows))
    if not len(pairs):
        return None
    manifest, rows = model.bundle.manifest, pa.concat_tables(scores.values(), promote_options="permissive")
    queries, place = np.unique(pairs["query"].to_numpy(), return_inverse=True)
    predictions = manifest.objective.from_score_rows(
        rows.take(pairs["row"]), place, model.arrays, manifest.encoding.classes
    )
    order = np.argsort(model.rows)
    positions = order[np.searchsorted(model.rows, queries, sorter=order)]
    return None if predictions is None else Published(positions, predictions)


def _scores(file: Location, task: Task, head: str) -> pa.Table | None:
    """Return a day's keys and predictions, unless it is damaged or has another key."""
    with suppress(Damaged):
        names, keys = read_schema(file).names, task.leading_columns
        if names[: len(keys)] == keys and column_of(head) in names and ("rank" in names) == ("rank" in keys):
            return as_only_head(read_rows(file, [name for name in names if not name.endswith("reasons")]), head, keys)
    return None
