"""The interface of a target, which says what is predicted and makes its labels from the log.

How those labels are learned and measured is its `Objective`, which is apart since it needs torch and no DuckDB.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fmpipe import job
from fmpipe.evaluation.leaks import leaking_features
from fmpipe.events.casting import Cast, RawColumns
from fmpipe.events.coverage import Coverage
from fmpipe.events.log import EventLog
from fmpipe.events.related import RelatedTable
from fmpipe.events.schema import Feature, Schema
from fmpipe.events.source import Lookup
from fmpipe.events.store import Logs
from fmpipe.features.arrays import Arrays, Indices, Predictions
from fmpipe.features.encoding import Encoding
from fmpipe.job import Split
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import MODELS
from fmpipe.queries.completeness import Completeness, of_events
from fmpipe.queries.sampler import Sampler
from fmpipe.runtime.errors import UserError
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Connection, Warehouse

if TYPE_CHECKING:
    from fmpipe.queries.task import Task


@dataclass(frozen=True)
class Target(ABC):
    """The defaults suit a label that is one class or number."""

    spec: DataSpec

    has_rules: ClassVar[bool] = True
    """Whether one number per query, as a rule gives, can predict its label."""
    measures_drift: ClassVar[bool] = True
    """Whether training has labels for all kinds of query, so that a scored day should look like it."""
    needs_whole_log: ClassVar[bool] = False
    """Whether scoring and monitoring must keep every event."""
    models: ClassVar[tuple[str, ...]] = tuple(MODELS)
    """Those that can learn it."""

    @property
    def heads(self) -> "dict[str, Target]":
        """By name, the targets that it consists of."""
        return {"": self}

    def labelled_rows(self, head: int) -> str:
        """Return a relation of those `queries` that have a label for the nth head, with that as `label`."""
        return "queries"

    def resolved(self, db: Connection) -> dict[str, job.Target]:
        """Return `[targets]` with all that the training period decides about them."""
        return self.spec.targets

    @classmethod
    @abstractmethod
    def fits(cls, spec: DataSpec) -> bool:
        """Whether a job asks for this target."""

    @abstractmethod
    def labelled(self, db: Connection, queries: str, log: EventLog) -> tuple[str, list[str]]:
        """Return a relation of a sampler's `queries` with their `label` and `split`, and warnings."""

    @property
    @abstractmethod
    def span(self) -> str:
        """A SELECT of the `first` and `last` time of the queries with complete labels, or null if there are none."""

    def completeness(self, log: EventLog) -> Completeness:
        return of_events(log.coverage)

    def coverage_of_labels(self, log: EventLog) -> Coverage:
        """Scoring does not always read the table that labels come from."""
        return log.related.get(self.source.name, log).coverage if self.source else log.coverage

    def default_split(self, db: Connection, most_days: int, wait: timedelta) -> Split | None:
        """Return the split of a job that states none, if the usual one does not suit.

        It may read `label_span`, which ends `wait` before the data does.
        """
        return None

    @property
    def plain_label(self) -> str:
        """The SQL of one class or number for a row of `queries`, by which candidate features are tried."""
        return "label"

    @property
    def outcome(self) -> str | None:
        """The SQL of the number that `score` predicts, from a `label`, if there is one."""
        return {"binary": "(label = 'true')::INTEGER", "regression": "label"}.get(self.spec.target.kind)

    def actual_labels(self, db: Connection, sampler: Sampler, first: date, last: date) -> str:
        """Return a SELECT of these days' labels, with day, entity, cutoff, key_0, key_1..., label, weight and pending.

        A target whose scores are values has this method, and one whose scores are lists has `create_actual_items`.
        """
        raise NotImplementedError

    def create_actual_items(self, db: Connection, sampler: Sampler, first: date, last: date) -> list[str]:
        """Create `actual_items`, with the `day`, `entity` and item `name` of all that a list of these days should hold.

        Return the columns of the scores that name an item, or none if these items cannot be known.
        """
        return []

    @property
    def source(self) -> RelatedTable | None:
        """The table that labels come from, unless that is the main log."""
        return None

    @property
    def horizon(self) -> str | None:
        """The horizon, if a label is made from the events in it, so that missing events would falsify it."""
        return None

    @property
    def settles_within(self) -> timedelta | None:
        """How far past a day the events of the main log decide its labels, or None if other rows can too."""
        target = self.spec.target
        wait = target.waits(-1)
        # A month may be longer than 30 days, and a horizon is over only once the next day has begun.
        return None if self.source else wait * 1.04 + timedelta(2 if target.horizon else 0)

    @property
    def columns(self) -> list[Feature]:
        """What each event must carry for its sake, besides the label."""
        return []

    @property
    def item_columns(self) -> list[str]:
        """The columns of the log that tell apart the rows of one query, if its prediction is a list."""
        return []

    @property
    def window(self) -> int:
        """How many rows before a cutoff its history must hold."""
        return self.spec.window

    @property
    def lookups(self) -> list[Lookup]:
        return []

    def check_inputs(self, warehouse: Warehouse, snapshot: Snapshot, schema: Schema) -> None:
        """Refuse any mistake in its own keys and files that can be found without reading rows."""
        return

    def check_labels(self, db: Connection, rows: str) -> None:
        """Refuse to train on the labelled `rows`, if the job may not mean them."""
        return

    def before_scoring(self, db: Connection, logs: Logs) -> None:
        """Create what `write_arrays` needs for queries without labels."""
        return

    def merge_events(self, db: Connection, schema: Schema) -> None:
        """Where several rows are one step of a history, merge them in `own_events`, and renumber `own_queries.stop`."""
        return

    def fit_encoding(self, db: Connection, task: "Task", encoding: Encoding) -> Encoding:
        """Return the encoding with anything that its own arrays need."""
        return encoding

    def write_arrays(self, db: Connection, task: "Task", encoding: Encoding, arrays: Arrays, folder: Path) -> None:
        """Write its further arrays, such as named labels, beside those of the queries and events."""
        return

    def leaks(self, encoding: Encoding, arrays: Arrays) -> dict[str, float]:
        """Return the features that alone predict the label almost perfectly, each with how well."""
        return leaking_features(encoding, arrays)

    def rival_casts(self, cells: RawColumns, key: str) -> dict[str, Cast]:
        """Return the casts of what tells apart the rows that someone else has scored for one query."""
        if self.spec.target.kind == "multiclass":
            raise UserError(f"{key} compares one score per row, and a multiclass target has one per class.")
        return {}

    def rival_predictions(self, db: Connection, rows: str) -> tuple[Indices, Predictions]:
        """Return the ascending numbers of the queries in the relation `rows`, and the predictions that it gives."""
        found = db.sql(f"SELECT query, score FROM {rows} ORDER BY query").to_arrow_table()
        return found["query"].to_numpy(), np.column_stack([found["score"].to_numpy()])
