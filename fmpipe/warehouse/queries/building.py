"""The second stage: queries.

Each task only makes the table `new_queries` in its own way. Everything after that is shared.
"""

from dataclasses import dataclass
from datetime import date

from fmpipe.batches.arrays import SPLITS
from fmpipe.job.data_spec import DataSpec
from fmpipe.results import Rows
from fmpipe.warehouse.database import Connection, Warehouse, run
from fmpipe.warehouse.queries import candidates, forecasts, splits
from fmpipe.warehouse.queries.histories import attach_histories


@dataclass(frozen=True)
class Splits:
    spec: DataSpec
    """The job's definition, with its split fixed for good."""
    rows: Rows
    warnings: list[str]


def build_training_queries(warehouse: Warehouse, spec: DataSpec, refit: bool = False) -> Splits:
    """Make a query for every label that can be used. For a refit, all of them are for training."""
    with warehouse.connect() as db:
        split = splits.after_everything(db) if refit else splits.resolve(db, spec)
        spec = spec.model_copy(update={"split": split})
        warnings = _build_labelled_queries(db, spec, SPLITS)
        attach_histories(db, warehouse, spec)
        rows = splits.count_rows(db, spec, ("train",) if refit else SPLITS)
        valid_from = spec.split.sql_parameters["valid_from"]
        db.execute("CREATE TABLE boundaries AS SELECT ?::TIMESTAMPTZ AS valid_from", [valid_from])
        run(db, "queries/training_period")
    return Splits(spec, rows, warnings)


def build_test_queries(warehouse: Warehouse, spec: DataSpec) -> None:
    """Make a query for every label that a trained model with this definition has neither learned nor been picked by."""
    with warehouse.connect() as db:
        _build_labelled_queries(db, spec, ("test",))
        attach_histories(db, warehouse, spec)


def build_day_queries(warehouse: Warehouse, spec: DataSpec, first: date | None, last: date | None) -> None:
    """Make the queries of these days, labelled or not. Events need no days; candidates take one day at a time."""
    with warehouse.connect() as db:
        if spec.per_entity and first and last:
            if spec.candidates:
                candidates.want_candidates(db, spec, first, warehouse.folder)
            else:
                forecasts.want_days(db, spec.target, first, last)
            run(db, "queries/entity_queries")
        else:
            _ask_of_events(db, spec, first, last)
        attach_histories(db, warehouse, spec)


def _build_labelled_queries(db: Connection, spec: DataSpec, names: tuple[str, ...]) -> list[str]:
    warnings = []
    if spec.target.aggregate:
        warnings = forecasts.want_labels(db, spec)
        run(db, "queries/entity_queries")
    else:
        _ask_of_events(db, spec, None, None)
    db.execute("DELETE FROM new_queries WHERE NOT coalesce(list_contains(?, split), false)", [list(names)])
    return warnings


def _ask_of_events(db: Connection, spec: DataSpec, first: date | None, last: date | None) -> None:
    run(db, "queries/event_queries", first=first, last=last, as_of=spec.target.as_of, **spec.split.sql_parameters)
