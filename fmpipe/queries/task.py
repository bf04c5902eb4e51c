"""The interface of a query kind: everything in which the kinds of job differ.

The kinds themselves are in `queries/kinds/`. All other code reads a kind's attributes and calls its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from datetime import date
from typing import ClassVar

import duckdb
import pyarrow as pa

from fmpipe.events.coverage import Coverage
from fmpipe.events.related import RelatedEvents, RelatedTable, related_tables
from fmpipe.events.schema import LogKind
from fmpipe.features.arrays import Floats, Indices
from fmpipe.queries.completeness import Completeness, of_events
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, Warehouse

KeyedRows = Iterator[tuple[Indices, pa.Table]]
"""Batches of query numbers with their key columns. With no queries there is one empty batch, which has the columns."""

RankingScores = Callable[[str | None], Floats]
"""Return one score for every query. The argument names the class to rank by, if the model has several."""


class QueryKind(LogKind, ABC):
    """One way to make queries from the events. The defaults suit a query that is an event itself."""

    uses_own_time: ClassVar[bool] = True
    """Whether the model sees a query's hour and the time since the last event. At midnight they say nothing."""
    measures_drift: ClassVar[bool] = True
    """Whether a day's queries should be distributed as the training queries were."""
    days_ahead: ClassVar[int] = 0
    """How many days a scored day lies after the newest data that it needs."""
    days_past_log: ClassVar[int] = 0
    """How many days after the last event can still be scored."""
    days_per_batch: ClassVar[int] = 400
    """How many days are encoded together. It bounds the size of the arrays."""
    missing_day_advice: ClassVar[str] = "add that day's rows; their outcomes may be null"
    ranks_items: ClassVar[bool] = False
    """Whether a label is a set of items. The kind then also creates the tables `items` and `wanted`."""

    @property
    def related(self) -> list[RelatedTable]:
        """The related tables, each after those that its key comes from."""
        return related_tables(self.spec)

    @property
    def attribute_tables(self) -> list[RelatedTable]:
        return [table for table in self.related if not isinstance(table, RelatedEvents)]

    @property
    def item_tables(self) -> list[RelatedTable]:
        """The attribute tables that describe the items of a ranking."""
        return []

    @property
    def label_source(self) -> RelatedTable | None:
        """The table that labels come from, unless that is the main log."""
        return None

    @property
    def other_tables(self) -> list[RelatedTable]:
        """All tables that are read besides the main log."""
        return self.related

    @property
    @abstractmethod
    def unique_columns(self) -> list[str]:
        """The leading columns of the scores that no two rows of a day may share, or none if rows may repeat."""

    @property
    def leading_columns(self) -> list[str]:
        """All columns of the scores that come before `score`."""
        return self.key_columns

    @property
    def label_keys(self) -> list[str]:
        """The leading key columns by which a published score is matched with its actual label."""
        return self.key_columns

    @property
    def window(self) -> int:
        """How many rows before a cutoff its history must hold."""
        return self.spec.window

    @property
    def aggregate_horizon(self) -> str | None:
        """The horizon, if a label is made from the events in it, so that missing events would falsify it."""
        return None

    def completeness(self, log: Coverage, label_source: Coverage) -> Completeness:
        """Return when labels are complete, given the coverage of the log and of the table that they come from."""
        return of_events(log)

    @property
    def label_span(self) -> str:
        """A SELECT of the `first` and `last` time of the queries with complete labels, or null if there are none."""
        return "SELECT min(time) AS first, max(time) AS last FROM events WHERE label IS NOT NULL AND is_complete(time)"

    def label_spacing(self, db: Connection) -> int:
        """Return how many days may lie between labelled queries. A shorter split might hold none."""
        return 1

    def newest_day(self, log: Coverage, listed: Collection[date], latest: date) -> date | None:
        """Return the day to score by default, up to `latest`. `listed` has the days of a table of labels."""
        return log.last_day and min(log.last_day, latest)

    def merge_events(self, db: Connection) -> None:
        """Where several rows are one step of a history, merge them in `own_events`, and renumber `own_queries.stop`."""
        return

    def check_inputs(self, warehouse: Warehouse) -> None:
        """Refuse any mistake in this kind's own keys and files that can be found without reading rows."""
        return

    def check_labels(self, db: Connection) -> None:
        """Refuse to train on the labels that `create_labelled` has made, if the job may not mean them."""
        return

    @abstractmethod
    def create_labelled(self, db: Connection) -> list[str]:
        """Create the lasting table or view `new_queries`, with labels and splits. Return warnings."""

    @abstractmethod
    def create_for_days(self, db: Connection, days: list[date] | None, warehouse: Warehouse) -> None:
        """Create `new_queries` for the span of `days`, labelled or not. None means the whole table."""

    def actual_labels_sql(self, db: Connection, first: date, last: date) -> str:
        """Return a SELECT of these days' labels, with the columns day, key_0, key_1..., label, weight and pending.

        A kind whose scores are values has this method, and one whose scores are lists has `create_actual_items`.
        """
        raise NotImplementedError

    def create_actual_items(self, db: Connection, first: date, last: date) -> list[str]:
        """Create `actual_items`, with the `day`, `entity` and item `name` of all that a list of these days should hold.

        Return the columns of the scores that name an item, or none if these items cannot be known.
        """
        return []

    def in_parts(self, warehouse: Warehouse, days: list[date] | None) -> "list[QueryKind]":
        """Return kinds that each make a part of the days' queries, in the order of their keys."""
        return [self]

    def score_rows(self, warehouse: Warehouse, day: date | None, ranking_scores: RankingScores) -> KeyedRows:
        """Yield the queries whose scores are published for `day`, or for all days, sorted by key."""
        query = "SELECT query, keys.* FROM queries WHERE $day IS NULL OR day = $day::DATE ORDER BY keys, query"
        with warehouse.connect() as db:
            yield from keyed_rows(db.sql(query, params={"day": day}), self.key_columns)


def keyed_rows(rows: duckdb.DuckDBPyRelation, names: list[str]) -> KeyedRows:
    """Stream a relation whose first column is the query number, and give its next columns these names."""
    reader = rows.to_arrow_reader(ROWS_AT_ONCE)
    batches = (pa.Table.from_batches([batch]) for batch in reader)
    batch = next(batches, reader.schema.empty_table())
    while batch is not None:
        yield batch.column(0).to_numpy(), batch.select(range(1, len(names) + 1)).rename_columns(names)
        batch = next(batches, None)
