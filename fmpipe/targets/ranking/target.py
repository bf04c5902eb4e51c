"""The targets whose label is a set of items: those of a horizon, or those of the entity's next basket."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np

from fmpipe.events.casting import Cast, RawColumns, create_macros
from fmpipe.events.cell_formats import cast_all
from fmpipe.events.keys import KeyColumn, check_spellings
from fmpipe.events.log import EventLog
from fmpipe.events.schema import Feature, Schema
from fmpipe.events.source import Lookup
from fmpipe.events.store import Logs
from fmpipe.features.arrays import Arrays, Indices, Predictions, save_labels
from fmpipe.features.encoding import Encoding
from fmpipe.job import Candidates
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.ranking import RANKING_MODELS
from fmpipe.queries.sampler import Sampler
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, replace_rows, run, script
from fmpipe.targets.forecast import HorizonTarget
from fmpipe.targets.ranking.encoder import fit_items, write_items
from fmpipe.targets.ranking.items import empty_lists
from fmpipe.targets.target import Target

_WHOLE_HISTORY = 2**40


class ItemsTarget(Target):
    """It creates the tables `items` and `label_items`, from which its arrays are written."""

    has_rules = False
    needs_whole_log = True  # for every item's counts, and all of an entity's own items
    measures_drift = False  # a day has all active entities, and training only those that went on to have an item
    models = RANKING_MODELS

    @property
    def item(self) -> str:
        return str(self.spec.target.item)

    @property
    def columns(self) -> list[Feature]:
        return [Feature(self.item, "field_item", "target.item")]

    @property
    def item_columns(self) -> list[str]:
        return [self.item]

    @property
    def window(self) -> int:
        return _WHOLE_HISTORY

    @property
    def lookups(self) -> list[Lookup]:
        events, candidates = self.spec.events, self.spec.candidates
        if not candidates:
            return []
        return [Lookup("candidates.path", candidates, events, [*candidates.id, *events.entity, self.item])]

    def check_inputs(self, warehouse: Warehouse, snapshot: Snapshot, schema: Schema) -> None:
        for lookup in self.lookups:
            with warehouse.connect() as db, lookup.open(db, snapshot, rows=False) as raw:
                self._candidate_name(RawColumns(db, schema, raw))

    def before_scoring(self, db: Connection, logs: Logs) -> None:
        db.execute("CREATE OR REPLACE TABLE label_items (entity VARCHAR, cutoff TIMESTAMPTZ, name VARCHAR)")
        self._create_items(db)
        if self.spec.candidates:
            self._offer_candidates(db, logs, self.spec.candidates)

    def merge_events(self, db: Connection, schema: Schema) -> None:
        """Make each basket one event. It has the mean of its lines' numbers, and the other fields of its last line."""
        numbers = [feature.column for feature in schema.features if feature.role == "numeric"]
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

    def fit_encoding(self, db: Connection, task: Task, encoding: Encoding) -> Encoding:
        return encoding.model_copy(update={"items": fit_items(db, task)})

    def write_arrays(self, db: Connection, task: Task, encoding: Encoding, arrays: Arrays, folder: Path) -> None:
        write_items(db, task, encoding, arrays, folder)
        if not self.spec.scoring:
            lists = f"lists * {self.spec.sample or 1} / count(*) OVER (PARTITION BY day)"
            found = db.sql(f"SELECT {lists} FROM queries JOIN lists_by_day USING (day) ORDER BY query")
            save_labels(folder, lists=found.to_arrow_table()[0].to_numpy().astype(np.float64))

    def leaks(self, encoding: Encoding, arrays: Arrays) -> dict[str, float]:
        return {}

    def rival_casts(self, cells: RawColumns, key: str) -> dict[str, Cast]:
        return {"name": cells.text(self.item, key)}

    def rival_predictions(self, db: Connection, rows: str) -> tuple[Indices, Predictions]:
        """Return the items with each query's highest scores."""
        db.execute(f"CREATE TEMP VIEW rival_rows AS FROM {rows}")
        found = db.sql(script("ranking/their_lists"), params={"top_k": self.spec.target.top_k}).to_arrow_table()
        queries, position = np.unique(found["query"].to_numpy(), return_inverse=True)
        lists = empty_lists(len(queries), self.spec.target.top_k)
        lists["item"][position, found["place"].to_numpy()] = found["item"].to_numpy()
        return queries, lists

    def _create_items(self, db: Connection) -> None:
        key = f"keys.key_{len(self.spec.events.entity)}"
        rows = f"SELECT field_item AS name, {key} AS key, known FROM revisions"
        db.execute(f"CREATE OR REPLACE TEMP VIEW item_rows AS {rows}")
        run(db, "ranking/items")

    def _create_labels(self, db: Connection) -> None:
        """Create `label_items` and `labelled` from `horizons` and `horizon_items`."""
        run(db, "ranking/label_items", repeat=self.spec.target.repeat)
        run(db, "ranking/labelled")
        self._create_items(db)

    def _actual_items(self, db: Connection) -> list[str]:
        run(db, "ranking/actual_items")
        return [self.item]

    def _candidate_name(self, cells: RawColumns) -> Cast:
        assert self.spec.candidates is not None
        if all(map(cells.has, self.spec.events.entity)):
            raise UserError(
                f"candidates.path: {self.spec.candidates.place} has the entity's columns, and in a ranking all "
                "entities share one list of items. Give a table of items alone."
            )
        return cells.text(next(iter(self.spec.candidates.id), self.item), "candidates.id")

    def _offer_candidates(self, db: Connection, logs: Logs, candidates: Candidates) -> None:
        with self.lookups[0].open(db, logs.snapshot) as raw:
            cells = RawColumns(db, logs.schema, raw)
            casts = {"name": self._candidate_name(cells)}
            create_macros(db, self.spec.events)
            cast_all(db, cells, casts, "candidates")
        listed = KeyColumn(self.item, raw.place, "SELECT DISTINCT name AS value FROM candidates")
        logged = KeyColumn(self.item, logs.log.place, "SELECT name AS value FROM items")
        check_spellings(db, logs.schema, "candidates.path", listed, logged)
        run(db, "ranking/offered")
        named, in_log, odd = only_row(run(db, "ranking/offered_counts"))
        if not named:
            raise UserError(f"candidates.path: {candidates.place} has no items.")
        if odd or not in_log:
            cause = f"has '{odd}', which is no value of the type that" if odd else "has none of the items that"
            raise UserError(f"candidates.path: {candidates.place} {cause} the events have in '{self.item}'. Check it.")


class HorizonItems(ItemsTarget, HorizonTarget):
    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.item and spec.target.horizon)

    def create_actual_items(self, db: Connection, sampler: Sampler, first: date, last: date) -> list[str]:
        self._label_days(db, sampler, first, last)
        return self._actual_items(db)

    def _label_horizons(self, db: Connection) -> list[str]:
        run(db, "ranking/horizon_items")
        self._create_labels(db)
        return []


class NextBasket(ItemsTarget):
    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.item and not spec.target.horizon)

    @property
    def span(self) -> str:
        complete = "FROM events WHERE field_item IS NOT NULL AND is_complete(time)"
        return f"SELECT min(time) AS first, max(time) AS last {complete}"

    @property
    def settles_within(self) -> timedelta | None:
        """The next basket may come at any time."""
        return None

    def labelled(self, db: Connection, queries: str, log: EventLog) -> tuple[str, list[str]]:
        self._label_baskets(db, queries)
        return "labelled", []

    def create_actual_items(self, db: Connection, sampler: Sampler, first: date, last: date) -> list[str]:
        db.execute(f"CREATE OR REPLACE TEMP VIEW sampled AS FROM {sampler.for_days(db, first, last)}")
        run(db, "ranking/next_baskets")
        self._label_baskets(db, "next_baskets")
        return self._actual_items(db)

    def _label_baskets(self, db: Connection, queries: str) -> None:
        db.execute(f"CREATE OR REPLACE TEMP VIEW horizons AS FROM {queries}")
        run(db, "ranking/basket_items")
        self._create_labels(db)
