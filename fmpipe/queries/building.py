"""Building `queries` and `history_events`.

Each query kind fills `new_queries` in its own way. Everything after that is the same for all kinds.
"""

from dataclasses import dataclass
from datetime import date

from fmpipe.features.arrays import SPLITS
from fmpipe.job import Split
from fmpipe.queries import splits
from fmpipe.queries.histories import attach_histories
from fmpipe.queries.related_rows import measure_matches
from fmpipe.queries.task import QueryKind
from fmpipe.results import Rows
from fmpipe.tables.warehouse import Connection, Warehouse, literal, run


@dataclass(frozen=True)
class Splits:
    split: Split
    """The job's split, with relative lengths replaced by fixed times."""
    rows: Rows
    warnings: list[str]
    match_rates: dict[str, float]
    """By the name of each other table."""


def build_training_queries(warehouse: Warehouse, kind: QueryKind, refit: bool = False) -> Splits:
    """Build a query for every usable label. For a refit, all of them go into the train split."""
    with warehouse.connect() as db:
        split = splits.after_everything(db, kind) if refit else splits.resolve(db, kind)
        kind = kind.with_spec(split=split)
        warnings = _build_labelled(db, warehouse, kind, SPLITS)
        kind.check_labels(db)
        rows = splits.count_rows(db, kind, ("train",) if refit else SPLITS)
        warnings += splits.one_class_warnings(db, kind.spec.target)
        db.execute(
            "CREATE TABLE boundaries AS SELECT ?::TIMESTAMPTZ AS valid_from", [split.sql_parameters["valid_from"]]
        )
        run(db, "queries/training_period")
        matches = measure_matches(db, kind)
    warnings += [match.warning for match in matches.values() if match.warning]
    return Splits(split, rows, warnings, {name: match.rate for name, match in matches.items()})


def build_test_queries(warehouse: Warehouse, kind: QueryKind) -> None:
    """Build the queries of the test split alone, whose labels neither trained the model nor chose its checkpoint."""
    with warehouse.connect() as db:
        _build_labelled(db, warehouse, kind, ("test",))


def build_day_queries(warehouse: Warehouse, kind: QueryKind, days: list[date] | None) -> None:
    """Build the queries from the first of `days` to the last, labelled or not. None means the whole table."""
    with warehouse.connect() as db:
        kind.create_for_days(db, days, warehouse)
        attach_histories(db, warehouse, kind)


def _build_labelled(db: Connection, warehouse: Warehouse, kind: QueryKind, names: tuple[str, ...]) -> list[str]:
    warnings = kind.create_labelled(db)
    attach_histories(db, warehouse, kind, f"split IN ({', '.join(map(literal, names))})")
    return warnings
