"""The interface of a query kind: everything in which event, forecast, candidate and plain-table jobs differ.

The kinds themselves are in `queries/kinds/`. All other code reads a kind's attributes and calls its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, ClassVar, Self

import duckdb
import pyarrow as pa

from fmpipe.batches.arrays import Floats, Indices
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import fold
from fmpipe.warehouse.database import ROWS_AT_ONCE, Connection, Warehouse

KeyedRows = Iterator[tuple[Indices, pa.Table]]
"""Batches of query numbers with their key columns. With no queries there is one empty batch, which has the columns."""

RankingScores = Callable[[str | None], Floats]
"""Return one score for every query. The argument names the class to rank by, if the model has several."""


@dataclass(frozen=True)
class Feature:
    name: str
    column: str
    """Its name in the warehouse, such as `field_0`."""
    role: str
    """The key of `[features]` that lists it."""
    outcome: bool
    """Whether it is hidden from its own event's query."""


@dataclass(frozen=True)
class QueryKind(ABC):
    """One way to make queries from the events. The defaults suit a query that is an event itself."""

    spec: DataSpec

    has_history: ClassVar[bool] = True
    """Whether a query sees its entity's earlier events."""
    is_event: ClassVar[bool] = True
    """Whether a query is an event. One that is not takes the fields that it lacks from its last visible event."""
    has_own_values: ClassVar[bool] = True
    """Whether a query brings feature values of its own, by which earlier events can be summarised."""
    uses_own_time: ClassVar[bool] = True
    """Whether the model sees a query's hour and the time since the last event. At midnight they say nothing."""
    needs_whole_log: ClassVar[bool] = False
    """Whether scoring must keep the events of every entity, however long ago it was active."""
    measures_drift: ClassVar[bool] = True
    """Whether a day's queries should be distributed as the training queries were."""
    days_ahead: ClassVar[int] = 0
    """How many days a scored day lies after the newest data that it needs."""
    days_past_log: ClassVar[int] = 0
    """How many days after the last event can still be scored."""
    days_per_batch: ClassVar[int] = 400
    """How many days are encoded together. It bounds the size of the arrays."""
    missing_day_advice: ClassVar[str] = "add that day's rows; their outcomes may be null"

    def with_spec(self, **changes: Any) -> Self:
        return replace(self, spec=self.spec.model_copy(update=changes))

    @property
    def has_days(self) -> bool:
        """Whether scores are written day by day. A table without times is scored whole."""
        return bool(self.spec.events.time)

    @property
    def features(self) -> list[Feature]:
        """The features that the model reads. The label is not among them, since histories hold it in any case."""
        listed = self.spec.features
        roles = {name: role for role in ("categorical", "numeric", "multi_valued") for name in getattr(listed, role)}
        # Outcomes are seen only in histories.
        unused = {fold(self.spec.target.column or ""), *([] if self.has_history else map(fold, listed.outcomes))}
        return [
            Feature(name, f"field_{n}", roles[name], name in listed.outcomes and self.has_own_values)
            for n, name in enumerate(name for name in roles if fold(name) not in unused)
        ]

    @property
    @abstractmethod
    def key_columns(self) -> list[str]:
        """The columns of the events that begin each row of scores, in the order that sorts the rows."""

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
    def numbers_rows(self) -> bool:
        """Whether the first key column is a row's position in the table, and not one of the user's columns."""
        return False

    @property
    def active_within(self) -> str | None:
        """How recent an entity's last event must be for it to be scored, or None if that does not matter."""
        return None

    @property
    def split_timing(self) -> dict[str, Any]:
        """The parameters of `sql/queries/split_times.sql` that say when labels become known."""
        return {"forecast": False, "wait": "0 days", "least": 1}

    def newest_day(self, last_day: date, last_known_day: date | None) -> date:
        """Return the day to score by default, from the days of the last event and of the last known event."""
        return last_day

    def check_inputs(self, warehouse: Warehouse) -> None:
        """Refuse any mistake in this kind's own keys and files that can be found without reading rows."""
        return

    def input_warnings(self, db: Connection) -> list[str]:
        """Return warnings about how this kind's own keys fit the loaded events."""
        return []

    @abstractmethod
    def create_labelled(self, db: Connection) -> list[str]:
        """Create the table `new_queries` with labels and splits. Return warnings."""

    @abstractmethod
    def create_for_days(self, db: Connection, days: list[date] | None, warehouse: Warehouse) -> None:
        """Create the table `new_queries` for the span of `days`, labelled or not. None means the whole table."""

    @abstractmethod
    def actual_labels_sql(self, db: Connection, first: date, last: date) -> str:
        """Return a SELECT of these days' labels, with the columns day, key_0, key_1..., label, weight and pending."""

    def score_rows(self, warehouse: Warehouse, day: date | None, ranking_scores: RankingScores) -> KeyedRows:
        """Yield the queries whose scores are published for `day`, or for all days, sorted by key."""
        query = "SELECT query, keys.* FROM queries WHERE $day IS NULL OR day = $day::DATE ORDER BY keys, query"
        with warehouse.connect() as db:
            yield from keyed_rows(db.sql(query, params={"day": day}), self.key_columns)


def keyed_rows(rows: duckdb.DuckDBPyRelation, names: list[str]) -> KeyedRows:
    """Stream a relation whose first column is the query number, and give its other columns these names."""
    reader = rows.to_arrow_reader(ROWS_AT_ONCE)
    batches = (pa.Table.from_batches([batch]) for batch in reader)
    batch = next(batches, reader.schema.empty_table())
    while batch is not None:
        yield batch.column(0).to_numpy(), batch.remove_column(0).rename_columns(names)
        batch = next(batches, None)
