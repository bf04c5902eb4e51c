"""Queries whose label is a set of items: those of a horizon, or those of the entity's next basket."""

from datetime import date

from fmpipe.events.casting import Cast, RawColumns, create_macros
from fmpipe.events.cell_formats import cast_all
from fmpipe.events.related import RelatedTable
from fmpipe.events.schema import Feature
from fmpipe.events.source import open_candidates
from fmpipe.job import Candidates
from fmpipe.job.values import fold
from fmpipe.queries.kinds.entity import EntityQueries
from fmpipe.queries.kinds.forecast import ALL_TEST, ForecastQueries
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, replace_rows, run

_WHOLE_HISTORY = 2**40


class RankingQueries(EntityQueries):
    has_own_values = False
    needs_whole_log = labels_need_whole_log = True  # every item and its counts, and all that an entity has had
    measures_drift = False  # a day has all active entities, and training only those that went on to have an item
    ranks_items = True
    days_per_batch = 7

    @property
    def item(self) -> str:
        return str(self.spec.target.item)

    @property
    def active_within(self) -> str | None:
        return self.spec.target.active_within

    @property
    def columns(self) -> list[Feature]:
        return [*super().columns, Feature(self.item, "field_item", "target.item")]

    @property
    def window(self) -> int:
        return _WHOLE_HISTORY

    @property
    def own_keys(self) -> list[str]:
        return [*self.key_columns, self.item]

    @property
    def unique_columns(self) -> list[str]:
        return self.own_keys

    @property
    def leading_columns(self) -> list[str]:
        return [*self.own_keys, "rank"]

    @property
    def item_tables(self) -> list[RelatedTable]:
        columns = {link.column for link in self.links if fold(link.name) == fold(self.item)}
        found = []
        for table in self.attribute_tables:
            if all(link.column in columns for link in table.key):
                found.append(table)
                columns |= {link.column for link in table.links}
        return found

    def check_inputs(self, warehouse: Warehouse) -> None:
        if self.spec.candidates:
            with warehouse.connect() as db, open_candidates(db, self.spec, warehouse, rows=False) as raw:
                self._candidate_name(RawColumns(db, self.spec, raw))

    def check_labels(self, db: Connection) -> None:
        return

    def merge_events(self, db: Connection) -> None:
        """Make each basket one event. It has the mean of its lines' numbers, and the other fields of its last line."""
        numbers = [feature.column for feature in self.features if feature.role == "numeric"]
        means = "".join(f", list_avg(list_sort(list({name}))) AS {name}" for name in numbers)  # sorted, to be exact
        taken = "".join(f", baskets.{name} AS {name}" for name in ["gap", *numbers])
        db.execute(f"""
            CREATE TEMP TABLE baskets AS
            SELECT max(event_number) AS event_number, row_number() OVER (ORDER BY max(event_number)) - 1 AS basket,
                arg_min_null(gap, event_number) AS gap{means}
            FROM own_events GROUP BY history, known, time""")
        lines = "FROM own_events AS lines JOIN baskets USING (event_number) ORDER BY basket"
        replace_rows(db, "own_events", f"SELECT lines.* REPLACE (basket AS event_number{taken}) {lines}")
        queries = "FROM own_queries AS own LEFT JOIN baskets ON stop = event_number + 1 ORDER BY query"
        replace_rows(db, "own_queries", f"SELECT own.* REPLACE (coalesce(basket + 1, 0) AS stop) {queries}")

    def create_for_days(self, db: Connection, days: list[date] | None, warehouse: Warehouse) -> None:
        super().create_for_days(db, days, warehouse)
        db.execute("CREATE OR REPLACE TABLE wanted (entity VARCHAR, cutoff TIMESTAMPTZ, name VARCHAR)")
        self._create_items(db)
        if self.spec.candidates:
            self._offer_candidates(db, warehouse, self.spec.candidates)

    def _create_items(self, db: Connection) -> None:
        key = f"keys.key_{len(self.key_columns)}"
        db.execute(
            f"CREATE OR REPLACE TEMP VIEW sightings AS SELECT field_item AS name, {key} AS key, known FROM revisions"
        )
        run(db, "ranking/items")

    def _create_labels(self, db: Connection) -> None:
        """Create `wanted` and `entity_days` from `horizons` and `horizon_items`."""
        run(db, "ranking/wanted", repeat=self.spec.target.repeat)
        run(db, "ranking/entity_days")
        self._create_items(db)

    def _actual_items(self, db: Connection) -> list[str]:
        run(db, "ranking/actual_items")
        return [self.item]

    def _candidate_name(self, cells: RawColumns) -> Cast:
        assert self.spec.candidates is not None
        if all(map(cells.has, self.key_columns)):
            raise UserError(
                f"candidates.path: {self.spec.candidates.place} has the entity's columns, and in a ranking all "
                "entities share one list of items. Give a table of items alone."
            )
        return cells.text(next(iter(self.spec.candidates.id), self.item), "candidates.id")

    def _offer_candidates(self, db: Connection, warehouse: Warehouse, candidates: Candidates) -> None:
        with open_candidates(db, self.spec, warehouse, rows=True) as raw:
            cells = RawColumns(db, self.spec, raw)
            casts = {"name": self._candidate_name(cells)}
            create_macros(db, self.spec.events)
            cast_all(db, cells, casts, "candidates")
        run(db, "ranking/offered")
        named, in_log, odd = only_row(run(db, "ranking/offered_counts"))
        if not named:
            raise UserError(f"candidates.path: {candidates.place} has no items.")
        if odd or not in_log:
            cause = f"has '{odd}', which is no value of the type that" if odd else "has none of the items that"
            raise UserError(f"candidates.path: {candidates.place} {cause} the events have in '{self.item}'. Check it.")


class HorizonRanking(RankingQueries, ForecastQueries):
    """One query per active entity and day, as a forecast has."""

    def create_actual_items(self, db: Connection, first: date, last: date) -> list[str]:
        run(db, "queries/daily_grid", first=first, last=last)
        self._label_grid(db, ALL_TEST)
        return self._actual_items(db)

    def _label_grid(self, db: Connection, split: dict[str, str | None]) -> list[str]:
        self._create_horizons(db, split)
        run(db, "ranking/horizon_items")
        self._create_labels(db)
        return []


class NextBasketRanking(RankingQueries):
    """One query per entity and time of an event. A day's scores are for each active entity's next basket."""

    @property
    def label_span(self) -> str:
        complete = "FROM events WHERE field_item IS NOT NULL AND is_complete(time)"
        return f"SELECT min(time) AS first, max(time) AS last {complete}"

    def create_labelled(self, db: Connection) -> list[str]:
        run(db, "ranking/baskets", **self.spec.split.sql_parameters)
        run(db, "ranking/basket_items")
        self._create_labels(db)
        run(db, "queries/entity_queries")
        return []

    def create_actual_items(self, db: Connection, first: date, last: date) -> list[str]:
        self.create_active(db, first, last)
        run(db, "ranking/next_baskets")
        run(db, "ranking/basket_items")
        self._create_labels(db)
        return self._actual_items(db)
