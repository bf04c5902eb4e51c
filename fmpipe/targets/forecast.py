"""Labels from the events of a query's horizon, and the forecast, whose label is the user's aggregate over them."""

import re
import zlib
from abc import abstractmethod
from datetime import date

from fmpipe import job
from fmpipe.events.labels import LABEL_KINDS, of_value
from fmpipe.events.log import EventLog
from fmpipe.events.related import RelatedTable, related_tables
from fmpipe.events.schema import Schema
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import fold
from fmpipe.queries.completeness import Completeness, of_exits, of_horizons
from fmpipe.queries.sampler import Sampler
from fmpipe.runtime.errors import UserError
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.sql_tree import Node, column_of, nodes, parse, parsed_expression
from fmpipe.tables.warehouse import Connection, Warehouse, as_user_error, identifier, only_row, run
from fmpipe.targets.target import Target

_EXPECTED_REPEATS = 10
_OF_A_TYPICAL_EVENT = re.compile(
    r"(f?avg|(geo)?mean|median|mode|min|first|last|arg_?(min|max)|(min|max)_by|.*quantile.*)"
)


class HorizonTarget(Target):
    @property
    def source(self) -> RelatedTable | None:
        return next((table for table in related_tables(self.spec) if table.name == self.spec.target.of), None)

    @property
    def horizon(self) -> str | None:
        return self.spec.target.horizon

    @property
    def span(self) -> str:
        span = "SELECT labels_from() AS first, labels_until() - label_wait() AS last"
        return f"SELECT min(first) AS first, max(last) AS last FROM ({span}) WHERE first <= labels_until()"

    def completeness(self, log: EventLog) -> Completeness:
        of_rows = of_exits if self.source and self.source.has_attributes else of_horizons
        return of_rows(self.spec.target, log.coverage, self.coverage_of_labels(log))

    def check_inputs(self, warehouse: Warehouse, snapshot: Snapshot, schema: Schema) -> None:
        if (target := self.spec.target).sql:
            with warehouse.connect() as db:
                parsed_expression(db, target.sql, target.place)

    def labelled(self, db: Connection, queries: str, log: EventLog) -> tuple[str, list[str]]:
        self._create_horizons(db, queries, self.spec.split.sql_parameters)
        return "labelled", self._label_horizons(db) + self._late_outcome_warnings(db) + self._once_warnings(db)

    def actual_labels(self, db: Connection, sampler: Sampler, first: date, last: date) -> str:
        self._label_days(db, sampler, first, last)
        keys = ", ".join(f"canonical(keys.key_{n}) AS key_{n}" for n in range(len(sampler.key_columns)))
        return f"""SELECT *, 1 AS weight, false AS pending
                   FROM (SELECT DISTINCT entity, day, cutoff, label FROM labelled)
                   JOIN (SELECT DISTINCT entity, {keys} FROM {sampler.keyed_rows}) USING (entity)"""

    @abstractmethod
    def _label_horizons(self, db: Connection) -> list[str]:
        """Create `labelled` from `horizons` and `outcome_revisions`. Return warnings."""

    def _label_days(self, db: Connection, sampler: Sampler, first: date, last: date) -> None:
        """Create `labelled` for those of the days whose horizon is over."""
        all_test: dict[str, str | None] = {"valid_from": "-infinity", "test_from": "-infinity"}
        self._create_horizons(db, sampler.for_days(db, first, last), all_test)
        self._label_horizons(db)

    @property
    def latest_label(self) -> str:
        """The column of `labelled` that has all that is known by now."""
        return "label"

    @property
    def outcome_rows(self) -> str:
        """The revisions that labels are made from."""
        rows, condition = self.source.outcomes if self.source else "revisions", of_value(self.spec.target, "cells.")
        return f"(FROM {rows} WHERE {condition})" if condition else rows

    def _create_horizons(self, db: Connection, queries: str, split: dict[str, str | None]) -> None:
        db.execute(f"CREATE OR REPLACE TEMP VIEW outcome_revisions AS FROM {self.outcome_rows}")
        db.execute(f"CREATE OR REPLACE TEMP VIEW sampled AS FROM {queries}")
        run(db, "queries/horizons", **split)

    @property
    def _happens(self) -> str | None:
        """The condition on a `label` that something happened within the horizon, if labels say that."""
        return "label = 'true'" if self.spec.target.kind == "binary" else None

    def _once_warnings(self, db: Connection) -> list[str]:
        """Warn if entities are still asked after something that, by all signs, happens only once."""
        if not self._happens or self.spec.population or self.spec.target.for_each:
            return []
        db.execute(
            f"CREATE OR REPLACE TEMP VIEW happenings AS SELECT entity, cutoff, {self._happens} AS happens FROM labelled"
        )
        later, again, expected = only_row(run(db, "queries/repeats"))
        if again or expected < _EXPECTED_REPEATS:
            return []
        return [
            f"{self.spec.target.place} happens at most once to an entity, yet {later:,} queries ask about entities to "
            "which it already has. They flatter every metric, and will be scored. Say who is eligible in [population]."
        ]

    def _late_outcome_warnings(self, db: Connection) -> list[str]:
        may_be_late = (self.source or self.spec).events.known_at
        count, days = only_row(run(db, "queries/late_outcomes")) if may_be_late else (0, 0)
        if not count:
            return []
        return [
            f"{count:,} train or valid labels leave out events that became known only after the next split began, up "
            f"to {days} days after their horizon. Set target.label_delay to the time that outcomes take to arrive, so "
            "that only complete labels are used."
        ]


class Forecast(HorizonTarget):
    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.aggregate)

    def check_labels(self, db: Connection, rows: str) -> None:
        target = self.spec.target
        tree = parse(db, f"SELECT {parsed_expression(db, target.aggregate, target.place)}")
        if name := _numbers_ordered_as_text(db, tree, self.outcome_rows):
            raise UserError(
                f"target.aggregate compares '{name}' as text, in which '10' comes before '9', though it holds "
                "numbers. Cast it to DOUBLE in the aggregate, or list it under features.numeric."
            )
        (nulls,) = only_row(db.execute(f"FROM {self._null_count}"))
        if nulls and not target.when_null and target.kind == "regression" and _needs_events(tree):
            raise UserError(
                f"{target.place} has no value for {nulls:,} horizons, such as those without events. Set "
                "target.when_null to 'skip' to leave them out, or to 'fill' if their label is 0."
            )

    @property
    def _null_count(self) -> str:
        """The table that says how many horizons have no value. Each of several forecasts has its own."""
        return f"null_outcomes_{zlib.crc32(self.spec.target.model_dump_json().encode())}"

    def _label_horizons(self, db: Connection) -> list[str]:
        target = self.spec.target
        run(db, "queries/horizon_events")
        _aggregate(db, target)
        label_kind = LABEL_KINDS[target.kind]
        label = label_kind.from_aggregate.format("outcome")
        nulls, example = only_row(
            db.execute(f"SELECT count_if(outcome IS NULL), min(unread(outcome, {label})) FROM outcomes")
        )
        if example is not None:
            raise UserError(f"{target.place} gives '{example}'. {label_kind.advice}")
        db.execute(f"CREATE OR REPLACE TEMP TABLE {self._null_count} AS SELECT {nulls or 0}")
        fill = None if target.when_null == "skip" else label_kind.without_events
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE labelled AS
                SELECT entity, day, cutoff, split, coalesce({label}, ?) AS label
                FROM outcomes WHERE label IS NOT NULL""",
            [fill],
        )
        if not nulls or target.when_null:
            return []
        return [
            f"{target.place} is null for {nulls:,} horizons, such as those without events, and there the label is "
            f"{fill}. Set target.when_null to 'fill' to keep that, or to 'skip' to leave them out."
        ]


def _aggregate(db: Connection, target: job.Target) -> None:
    """Create `outcomes`. A horizon without events takes the aggregate of no rows: 0 for a count, null for a sum."""
    aggregate = parsed_expression(db, target.aggregate, target.place)
    db.execute("SET enable_external_access = false")
    with as_user_error(
        target.place, "It may use the events' columns; list one that is text under features.numeric to sum it."
    ):
        db.execute(f"""
            CREATE OR REPLACE TEMP TABLE outcomes AS
            WITH busy AS (
                SELECT "(entity)" AS "(who)", "(day)" AS "(when)", {aggregate} AS "(outcome)"
                FROM horizon_events GROUP BY "(entity)", "(day)"
            ), quiet AS (
                SELECT {aggregate} AS "(outcome)", count(*) FROM horizon_events WHERE false
            )
            SELECT horizons.*, if("(who)" IS NULL, quiet."(outcome)", busy."(outcome)") AS outcome
            FROM horizons CROSS JOIN quiet LEFT JOIN busy ON entity = "(who)" AND day = "(when)\"""")


def _needs_events(tree: Node) -> bool:
    """Whether an expression describes a typical event, so that 0 would be made up where there is none."""
    return any(_OF_A_TYPICAL_EVENT.fullmatch(node.get("function_name", "")) for node in nodes(tree))


def _numbers_ordered_as_text(db: Connection, tree: Node, rows: str) -> str | None:
    """Return a text column of `rows` that holds numbers, and that the expression compares or sorts."""
    ordered, types = _ordered_columns(tree), db.execute(f"DESCRIBE SELECT cells.* FROM {rows}").fetchall()
    for name in (name for name, kind, *_ in types if kind == "VARCHAR" and fold(name) in ordered):
        # Whole numbers of one length are in the same order as text.
        cell = f"cells.{identifier(name)}"
        one_length = f"bool_and(regexp_full_match({cell}, '\\d+')) AND count(DISTINCT length({cell})) = 1"
        numbers = f"bool_and(as_written_number({cell}) IS NOT NULL) AND NOT ({one_length})"
        if only_row(db.execute(f"SELECT {numbers} FROM {rows} WHERE NOT is_blank({cell})"))[0]:
            return name
    return None


def _ordered_columns(tree: Node) -> set[str | None]:
    """Return the columns that an expression compares or sorts without a cast."""
    operands: list[Node] = []
    for node in nodes(tree):
        arguments = [each.get("expression", each) for each in node.get("arguments") or node.get("children") or []]
        name, kind = node.get("function_name", ""), str(node.get("type"))
        if kind.startswith(("COMPARE_GREATER", "COMPARE_LESS", "COMPARE_BETWEEN")):
            operands += [node[side] for side in ("left", "right", "input") if side in node]
        elif name in ("min", "max", "least", "greatest", "median", "quantile_disc", "quantile"):
            operands += arguments
        elif name in ("arg_min", "arg_max", "min_by", "max_by"):
            operands += arguments[1:]
        operands += [order["expression"] for order in node.get("orders", [])[:1]]  # later keys only break ties
    return set(map(column_of, operands))
