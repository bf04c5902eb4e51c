"""One query per active entity and day, labelled by the user's aggregate over the events of its horizon."""

from datetime import date

from fmpipe.events.coverage import Coverage
from fmpipe.events.labels import LABEL_KINDS
from fmpipe.events.related import RelatedTable
from fmpipe.job import Target
from fmpipe.job.values import DAY, seconds
from fmpipe.queries.completeness import Completeness, of_horizons
from fmpipe.queries.kinds.aggregates import needs_events, numbers_ordered_as_text
from fmpipe.queries.kinds.entity import EntityQueries
from fmpipe.runtime.errors import UserError
from fmpipe.tables.sql_tree import parse, parsed_expression
from fmpipe.tables.warehouse import Connection, Warehouse, as_user_error, only_row, run

ALL_TEST: dict[str, str | None] = {"valid_from": "-infinity", "test_from": "-infinity"}


class ForecastQueries(EntityQueries):
    has_own_values = False
    days_per_batch = 7

    @property
    def active_within(self) -> str | None:
        return self.spec.target.active_within

    @property
    def label_source(self) -> RelatedTable | None:
        return next((table for table in self.related if table.name == self.spec.target.of), None)

    @property
    def aggregate_horizon(self) -> str | None:
        return self.spec.target.horizon

    def completeness(self, log: Coverage, label_source: Coverage) -> Completeness:
        return of_horizons(self.spec.target, log, label_source)

    @property
    def label_span(self) -> str:
        span = "SELECT labels_from() AS first, labels_until() - label_wait() AS last"
        return f"SELECT min(first) AS first, max(last) AS last FROM ({span}) WHERE first <= labels_until()"

    def label_spacing(self, db: Connection) -> int:
        return self._days_apart

    def check_inputs(self, warehouse: Warehouse) -> None:
        with warehouse.connect() as db:
            parsed_expression(db, self.spec.target.aggregate, self.spec.target.place)

    def check_labels(self, db: Connection) -> None:
        target = self.spec.target
        tree = parse(db, f"SELECT {parsed_expression(db, target.aggregate, target.place)}")
        if name := numbers_ordered_as_text(db, tree, f"{self._database}revisions"):
            raise UserError(
                f"target.aggregate compares '{name}' as text, in which '10' comes before '9', though it holds "
                "numbers. Cast it to DOUBLE in the aggregate, or list it under features.numeric."
            )
        (nulls,) = only_row(db.execute("SELECT count(*) - count(outcome) FROM outcomes"))
        if nulls and not target.when_null and target.kind == "regression" and needs_events(tree):
            raise UserError(
                f"{target.place} has no value for {nulls:,} horizons, such as those without events. Set "
                "target.when_null to 'skip' to leave them out, or to 'fill' if their label is 0."
            )

    def create_labelled(self, db: Connection) -> list[str]:
        target, split = self.spec.target, self.spec.split.sql_parameters
        run(db, "queries/forecast_grid", every=target.grid, days=self._days_apart, **split)
        warnings = self._label_grid(db, split) + self._late_outcome_warnings(db)
        run(db, "queries/entity_queries")
        return warnings

    def actual_labels_sql(self, db: Connection, first: date, last: date) -> str:
        """Return the labels of the days whose horizon is over."""
        run(db, "queries/daily_grid", first=first, last=last)
        self._label_grid(db, ALL_TEST)
        keys = ", ".join(f"canonical(keys.key_{n}) AS key_{n}" for n in range(len(self.key_columns)))
        return f"""SELECT * EXCLUDE (entity), 1 AS weight, false AS pending
                   FROM (SELECT DISTINCT entity, day, label FROM entity_days)
                   JOIN (SELECT DISTINCT entity, {keys} FROM revisions) USING (entity)"""

    def _late_outcome_warnings(self, db: Connection) -> list[str]:
        may_be_late = (self.label_source or self).spec.events.known_at
        count, days = only_row(run(db, "queries/late_outcomes")) if may_be_late else (0, 0)
        return [
            f"{count:,} train or valid labels leave out events that became known only after the next split began, up "
            f"to {days} days after their horizon. Set target.label_delay to the time that outcomes take to arrive, so "
            "that only complete labels are used."
        ] * bool(count)

    @property
    def _days_apart(self) -> int:
        return seconds(self.spec.target.grid) // DAY

    @property
    def _database(self) -> str:
        """What comes before the name of a view of the table that the aggregate runs over."""
        return f"{self.label_source.database}." if self.label_source else ""

    def _label_grid(self, db: Connection, split: dict[str, str | None]) -> list[str]:
        """Create `entity_days` from the active rows of `grid`, with labels and splits. Return warnings."""
        self._create_horizons(db, split)
        run(db, "queries/horizon_events")
        return _label_horizons(db, self.spec.target)

    def _create_horizons(self, db: Connection, split: dict[str, str | None]) -> None:
        db.execute(f"CREATE OR REPLACE TEMP VIEW outcome_revisions AS FROM {self._database}revisions")
        run(db, "queries/active", within=self.spec.target.active_within)
        run(db, "queries/horizons", **split)


def _label_horizons(db: Connection, target: Target) -> list[str]:
    _aggregate(db, target)
    label_kind = LABEL_KINDS[target.kind]
    label = label_kind.from_aggregate.format("outcome")
    nulls, example = only_row(
        db.execute(f"SELECT count_if(outcome IS NULL), min(unread(outcome, {label})) FROM outcomes")
    )
    if example is not None:
        raise UserError(f"{target.place} gives '{example}'. {label_kind.advice}")
    fill = None if target.when_null == "skip" else label_kind.without_events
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
    aggregate = parsed_expression(db, target.aggregate, target.place)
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
