"""Queries for forecasts: one per active entity and day, labelled by the user's aggregate over its horizon."""

from datetime import date

import duckdb

from fmpipe.job import Target
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import DAY, seconds
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, only_row, run
from fmpipe.warehouse.events.typed import LABEL_ADVICE
from fmpipe.warehouse.sources.source import as_user_error

_CASTS = {"binary": "as_flag({})", "multiclass": "canonical({})", "regression": "finite(as_number({}))"}
_FILLS = {"binary": "false", "multiclass": "(none)", "regression": 0.0}


def want_days(db: Connection, target: Target, first: date, last: date) -> None:
    """Create `wanted`, without labels."""
    run(db, "queries/daily_grid", first=first, last=last)
    run(db, "queries/active", within=target.active_within)
    db.execute("CREATE TEMP VIEW entity_days AS FROM active")


def want_labels(db: Connection, spec: DataSpec) -> list[str]:
    """Create `wanted`, with labels and splits. Returns warnings."""
    target, moments = spec.target, spec.split.sql_parameters
    run(db, "queries/forecast_grid", every=target.grid, days=seconds(target.grid) // DAY, **moments)
    return _label_grid(db, target, moments)


def want_outcomes(db: Connection, target: Target, first: date, last: date) -> None:
    """Create `wanted`, with the label of every day from `first` to `last` whose horizon is over."""
    run(db, "queries/daily_grid", first=first, last=last)
    _label_grid(db, target, {"valid_from": "-infinity", "test_from": "-infinity"})


def parsed_aggregate(db: Connection, target: Target) -> str:
    """Printed back from its parse, it is one expression and cannot reach outside its brackets."""
    assert target.aggregate is not None
    with as_user_error(target.place):
        aggregate = f"({duckdb.SQLExpression(target.aggregate)})"
    subqueries = "SELECT count(*) FROM json_tree(json_serialize_sql(?)) WHERE key = 'subquery'"
    if only_row(db.execute(subqueries, [f"SELECT {aggregate}"]))[0]:
        raise UserError(f"{target.place} has a subquery. It may read only its horizon's events: join in events.sql.")
    return aggregate


def _label_grid(db: Connection, target: Target, moments: dict[str, str | None]) -> list[str]:
    run(db, "queries/active", within=target.active_within)
    run(db, "queries/horizons", horizon=target.horizon, delay=target.label_delay, **moments)
    run(db, "queries/horizon_events")
    _aggregate(db, target)
    label = _CASTS[target.kind].format("outcome")
    nulls, example = only_row(
        db.execute(f"SELECT count_if(outcome IS NULL), min(unread(outcome, {label})) FROM outcomes")
    )
    if example is not None:
        advice = LABEL_ADVICE if target.kind == "binary" else "A regression label is a finite number."
        raise UserError(f"{target.place} gives '{example}'. {advice}")
    fill = None if target.when_null == "skip" else _FILLS[target.kind]
    db.execute(
        f"""CREATE TEMP TABLE entity_days AS
            SELECT entity, day, cutoff, split, coalesce({label}, ?) AS label FROM outcomes WHERE label IS NOT NULL""",
        [fill],
    )
    if not nulls or target.when_null:
        return []
    return [
        f"{target.place} is null for {nulls:,} horizons, such as those without events, and there the label is {fill}. "
        "Set target.when_null to 'fill' to keep that, or to 'skip' to leave them out."
    ]


def _aggregate(db: Connection, target: Target) -> None:
    """Create `outcomes`. A horizon without events takes the aggregate of no rows: 0 for a count, null for a sum."""
    aggregate = parsed_aggregate(db, target)
    db.execute("SET enable_external_access = false")
    with as_user_error(
        target.place, "It may use the events' columns; list one that is text under features.numeric to sum it."
    ):
        db.execute(f"""
            CREATE TEMP TABLE outcomes AS
            WITH busy AS (
                SELECT "(entity)" AS "(who)", "(day)" AS "(when)", {aggregate} AS "(outcome)"
                FROM horizon_events GROUP BY "(entity)", "(day)"
            ), quiet AS (
                SELECT {aggregate} AS "(outcome)", count(*) FROM horizon_events WHERE false
            )
            SELECT horizons.*, if("(who)" IS NULL, quiet."(outcome)", busy."(outcome)") AS outcome
            FROM horizons CROSS JOIN quiet LEFT JOIN busy ON entity = "(who)" AND day = "(when)\"""")
