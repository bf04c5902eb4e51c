"""From a sampler's rows and a target's labels to the numbered queries with their histories."""

from dataclasses import dataclass
from datetime import date

from fmpipe.events.store import Logs
from fmpipe.features.arrays import REFIT_ONLY, SPLITS
from fmpipe.job import Split, Target
from fmpipe.queries import splits
from fmpipe.queries.histories import attach_histories
from fmpipe.queries.overlap import check_overlap
from fmpipe.queries.related_rows import measure_matches
from fmpipe.queries.sampler import Sampler
from fmpipe.queries.task import Task
from fmpipe.results import Rows
from fmpipe.runtime.errors import about_target
from fmpipe.tables.warehouse import Connection, Warehouse, run


@dataclass(frozen=True)
class Queries:
    """A task's queries, as the views `queries` and `history_events`. They last until the next are built."""

    task: Task
    warehouse: Warehouse


@dataclass(frozen=True)
class Splits:
    split: Split
    """The job's split, with relative lengths replaced by fixed times."""
    targets: dict[str, Target]
    """Each `for_each` with its values."""
    stride: int
    rows: Rows
    warnings: list[str]
    match_rates: dict[str, float]
    """By the name of each other table."""
    after_everything: Split
    """That of a refit, which has no held-out time."""


def training_queries(task: Task, logs: Logs) -> tuple[Queries, Splits]:
    """Build a query for every usable label."""
    with logs.warehouse.connect() as db:
        split = splits.resolve(db, task)
        task = task.with_spec(split=split)
        task = task.with_spec(targets=task.target.resolved(db), stride=task.sampler.stride(db))
        warnings = _build_labelled(db, logs, task, (*SPLITS, REFIT_ONLY))
        for n, (name, head) in enumerate(task.heads.items()):
            with about_target(name):
                head.target.check_labels(db, labelled := task.target.labelled_rows(n))
                splits.check_rows(db, head, labelled)
            found = splits.one_class_warnings(db, head.spec.target, labelled)
            warnings += [f"For {name}: {text}" if name else text for text in found]
        rows = Rows(**dict(db.execute("SELECT split, count(*) FROM queries GROUP BY split").fetchall()))
        db.execute(
            "CREATE TABLE boundaries AS SELECT ?::TIMESTAMPTZ AS valid_from", [split.sql_parameters["valid_from"]]
        )
        run(db, "queries/training_period")
        warnings += check_overlap(db, task, logs.log)
        matches, everything = measure_matches(db, task), splits.after_everything(db, task)
    warnings += [match.warning for match in matches.values() if match.warning]
    rates = {name: match.rate for name, match in matches.items()}
    return Queries(task, logs.warehouse), Splits(
        split, task.spec.targets, task.spec.stride, rows, warnings, rates, everything
    )


def held_out_queries(task: Task, logs: Logs) -> Queries:
    """Build the queries of the test split alone, whose labels neither trained the model nor chose its checkpoint."""
    with logs.warehouse.connect() as db:
        _build_labelled(db, logs, task, ("test",))
    return Queries(task, logs.warehouse)


def day_queries(task: Task, logs: Logs, part: Sampler, days: list[date] | None) -> Queries:
    """Build one part of the queries from the first of `days` to the last. None means the whole table."""
    with logs.warehouse.connect() as db:
        rows = part.completed(db, part.for_days(db, days[0] if days else None, days[-1] if days else None))
        task.target.before_scoring(db, logs)
        attach_histories(db, logs.warehouse, task, rows)
    return Queries(task, logs.warehouse)


def _build_labelled(db: Connection, logs: Logs, task: Task, names: tuple[str, ...]) -> list[str]:
    labelled, warnings = task.target.labelled(db, task.sampler.for_training(db), logs.log)
    attach_histories(db, logs.warehouse, task, task.sampler.completed(db, labelled), names)
    return warnings
