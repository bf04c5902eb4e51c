"""The interface of a sampler, which says who is asked and when."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, ClassVar

import duckdb
import pyarrow as pa

from fmpipe.events.coverage import Coverage
from fmpipe.events.related import RelatedTable
from fmpipe.events.schema import Schema
from fmpipe.events.source import Lookup
from fmpipe.events.store import Logs
from fmpipe.features.arrays import Floats, Indices
from fmpipe.job.data_spec import DataSpec
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, Warehouse, only_row

if TYPE_CHECKING:
    from fmpipe.queries.task import Task

KeyedRows = Iterator[tuple[Indices, pa.Table]]
"""Batches of query numbers with their key columns. With no queries there is one empty batch, which has the columns."""

AllScores = Callable[[str | None], Floats]
"""Return one score for every query. The argument names its class, if the model has several."""


@dataclass(frozen=True)
class Sampler(ABC):
    """Makes queries from the events. The defaults suit a query that is an event itself.

    Its methods return relations: the name of a table or view, or a subquery. Each has a row per query, with at least
    `entity`, `day` and `cutoff`.
    """

    spec: DataSpec

    has_history: ClassVar[bool] = True
    """Whether a query sees its entity's earlier events."""
    is_event: ClassVar[bool] = True
    """Whether a query is an event. One that is not takes the fields that it lacks from its last visible event."""
    has_own_values: ClassVar[bool] = True
    """Whether a query brings feature values of its own, by which earlier events can be summarised."""
    uses_own_time: ClassVar[bool] = True
    """Whether the model sees a query's hour and the time since the last event. At midnight they say nothing."""
    measures_drift: ClassVar[bool] = True
    """Whether a day's queries should be distributed as the training queries were."""
    needs_whole_log: ClassVar[bool] = False
    """Whether scoring must keep the events of every entity, however long ago it was active."""
    days_ahead: ClassVar[int] = 0
    """How many days a scored day lies after the newest data that it needs."""
    days_past_log: ClassVar[int] = 0
    """How many days after the last event can still be scored."""
    days_per_batch: ClassVar[int] = 400
    """How many days are encoded together. It bounds the size of the arrays."""
    missing_day_advice: ClassVar[str] = "add that day's rows; their outcomes may be null"

    @classmethod
    @abstractmethod
    def fits(cls, spec: DataSpec) -> bool:
        """Whether a job asks for this sampler."""

    @abstractmethod
    def for_training(self, db: Connection) -> str:
        """Return the queries that may get a label."""

    @abstractmethod
    def for_days(self, db: Connection, first: date | None, last: date | None) -> str:
        """Return the queries that are scored from the day `first` to `last`, or with None those of the whole table."""

    def completed(self, db: Connection, queries: str) -> str:
        """Return a lasting relation of `queries` with all the columns that an event has."""
        return queries

    def condition(self, db: Connection, task: "Task") -> str | None:
        """Return a SELECT of the `entity` and `cutoff` of those `queries` that count, if what they see decides that."""
        return None

    @property
    def keyed_rows(self) -> str:
        """A relation with the `entity` and the `keys` of every entity that it may ask."""
        return "revisions"

    @property
    def label_tables(self) -> list[RelatedTable]:
        """The tables without which it cannot make a day's queries, besides the main log."""
        return []

    @property
    @abstractmethod
    def key_columns(self) -> list[str]:
        """The columns that begin each row of scores, in the order that sorts the rows."""

    @property
    def log_keys(self) -> list[str]:
        """Those of the key columns that the main log has."""
        return self.key_columns

    @property
    def label_keys(self) -> list[str]:
        """The leading key columns by which a published score is matched with its actual label."""
        return self.key_columns

    @property
    def is_unique(self) -> bool:
        """Whether no two queries of a day share their key."""
        return True

    @property
    def numbers_rows(self) -> bool:
        """Whether the first key column is a row's position in the table, and not one of the user's columns."""
        return False

    @property
    def item_columns(self) -> list[str]:
        """The columns that tell apart the rows of one key, if it publishes a list for each."""
        return []

    @property
    def cutoff_column(self) -> str | None:
        """The name of the cutoff in a backtest's rows, if the key and the day do not tell labelled queries apart."""
        return None

    @property
    def active_within(self) -> str | None:
        """How recent an entity's last event must be for it to be scored, or None if that does not matter."""
        return None

    @property
    def tables(self) -> list[RelatedTable]:
        """The tables that its queries come from, besides the main log."""
        return []

    @property
    def related(self) -> list[RelatedTable]:
        """Related tables that its queries see, besides those of the job."""
        return []

    @property
    def lookups(self) -> list[Lookup]:
        return []

    @property
    def step_days(self) -> int:
        """How many days apart its grid of labelled queries is."""
        return 1

    def stride(self, db: Connection) -> int:
        """Return one in how many of its grid's queries training needs. It may read `label_span`."""
        return 1

    def label_spacing(self, db: Connection) -> int:
        """Return how many days may lie between labelled queries. A shorter split might hold none."""
        return self.step_days

    def labels_per_day(self, db: Connection, days: int) -> float:
        """Return about how many labels one of the log's `days` adds to a split."""
        return self._telling_labels(db, "events") / days

    @property
    def split_sql(self) -> str:
        """The SQL of a labelled query's split, from the `split` that its time gives it."""
        share = self.spec.split.valid_entities
        return (
            f"if(split = 'train' AND bucket('valid' || entity, 1000) < {1000 * share}, 'valid', split)"
            if share
            else "split"
        )

    def _telling_labels(self, db: Connection, rows: str) -> float:
        """Count the labels. Where one class has nearly all, it is the others that tell models apart."""
        classes = f"SELECT count(*) AS rows FROM {rows} WHERE label IS NOT NULL GROUP BY label"
        return float(only_row(db.execute(f"SELECT least(sum(rows), 5 * (sum(rows) - max(rows))) FROM ({classes})"))[0])

    def newest_day(self, log: Coverage, listed: Collection[date], latest: date) -> date | None:
        """Return the day to score by default, up to `latest`. `listed` has the days of a table of labels."""
        return log.last_day and min(log.last_day, latest)

    def check_inputs(self, warehouse: Warehouse, snapshot: Snapshot, schema: Schema) -> None:
        """Refuse any mistake in its own keys and files that can be found without reading rows."""
        return

    def in_parts(self, logs: Logs, days: list[date] | None) -> "list[Sampler]":
        """Return samplers that each make a part of the days' queries, in the order of their keys."""
        return [self]

    def score_rows(self, warehouse: Warehouse, day: date | None, scores: AllScores) -> KeyedRows:
        """Yield the queries whose scores are published for `day`, or for all days, sorted by key."""
        return self.keyed_queries(warehouse, day)

    def keyed_queries(self, warehouse: Warehouse, day: date | None) -> KeyedRows:
        query = "SELECT query, keys.* FROM queries WHERE $day IS NULL OR day = $day::DATE ORDER BY keys, query"
        with warehouse.connect() as db:
            yield from keyed_rows(db.sql(query, params={"day": day}), self.key_columns)

    def create_actual_items(self, db: Connection, schema: Schema, first: date, last: date) -> list[str]:
        """For one that publishes lists, do as `Target.create_actual_items` does."""
        return []


def keyed_rows(rows: duckdb.DuckDBPyRelation, names: list[str]) -> KeyedRows:
    """Stream a relation whose first column is the query number, and give its next columns these names."""
    reader = rows.to_arrow_reader(ROWS_AT_ONCE)
    batches = (pa.Table.from_batches([batch]) for batch in reader)
    batch = next(batches, reader.schema.empty_table())
    while batch is not None:
        yield batch.column(0).to_numpy(), batch.select(range(1, len(names) + 1)).rename_columns(names)
        batch = next(batches, None)
