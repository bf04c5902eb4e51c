"""The sections that describe the data: `[events]` and `[features]`."""

from collections import Counter
from datetime import date
from itertools import chain
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from fmpipe.job.inputs import Dialect, Input, SideTable
from fmpipe.job.values import Columns, Day, LocalPath, Section, Zone, fold
from fmpipe.runtime.errors import suggest


class TableKeys(Dialect, Input):
    """The keys that `[events]` shares with related tables: where the rows are, and which columns say when."""

    sql: LocalPath | None = None
    tables: dict[str, SideTable] = {}
    time: str | None = None
    id: str | None = None
    known_at: str | None = None
    outages: list[tuple[Day, Day]] = []
    closures: list[tuple[Day, Day]] = []
    incremental: bool | None = None
    watermark: str | None = None
    fixed: bool | Columns = False

    @property
    def inputs(self) -> dict[str, Input]:
        """The tables that are read, by the names that `sql` has for them."""
        sides = {name: side if isinstance(side, Input) else Input(path=side) for name, side in self.tables.items()}
        return {"source": Input(path=self.path, table=self.table)} | (sides if self.sql else {})

    def is_quiet(self, day: date) -> bool:
        """Whether the job expects no events on this day, since they are lost or did not happen."""
        return any(first <= day <= last for first, last in (*self.outages, *self.closures))

    def is_fixed(self, column: str) -> bool:
        """Whether the user vouches that a column is never overwritten."""
        return self.fixed if isinstance(self.fixed, bool) else fold(column) in map(fold, self.fixed)

    @field_validator("outages", "closures", mode="before")
    @classmethod
    def _pairs(cls, outages: object) -> object:
        if not isinstance(outages, list) or not all(
            isinstance(pair, list | tuple) and len(pair) == 2 for pair in outages
        ):
            raise ValueError("write pairs of a first and a last day, such as [[2025-02-03, 2025-02-23]]")
        return outages

    @field_validator("outages", "closures")
    @classmethod
    def _in_order(cls, outages: list[tuple[date, date]]) -> list[tuple[date, date]]:
        if pair := next((pair for pair in outages if pair[0] > pair[1]), None):
            raise ValueError(f"{pair[0]} is after {pair[1]}. Give the first day first")
        return outages

    @field_validator("tables")
    @classmethod
    def _source_is_taken(cls, tables: dict[str, SideTable]) -> dict[str, SideTable]:
        if any(name.casefold() == "source" for name in tables):
            raise ValueError("'source' is the name of the table at path; call the table something else")
        return tables

    @model_validator(mode="after")
    def _tables_are_read(self) -> Self:
        if self.tables and not self.sql:
            raise ValueError("tables are only read by sql. Add a SELECT that joins them to `source`")
        return self


class Events(TableKeys):
    """The main log."""

    entity: Columns = []
    timezone: Zone = "UTC"
    exact_keys: bool = False

    def key(self, name: str) -> str:
        """Return how the job file spells one of this table's keys, for a message."""
        return f"{'features' if name in Features.model_fields else 'events'}.{name}"

    @model_validator(mode="after")
    def _has_time(self) -> Self:
        if not self.time and (self.entity or self.known_at):
            raise ValueError("entity and known_at need time. Name the time column, or leave both out for a plain table")
        return self


ROLES = ("categorical", "numeric", "multi_valued", "text")
"""The keys that list a table's features."""


class Features(Section):
    categorical: Columns = []
    numeric: Columns = []
    multi_valued: Columns = []
    text: Columns = []
    outcomes: Columns = []
    separator: str | None = Field(default=None, min_length=1)
    max_items: int = Field(default=16, ge=1, le=256)
    min_count: PositiveInt = 2
    max_values: PositiveInt = 100_000
    hash_buckets: NonNegativeInt = 10_000
    summaries: bool = True
    groups: dict[str, Columns] = {}
    crosses: list[Annotated[list[str], Field(min_length=2, max_length=4)]] = []

    @property
    def names(self) -> list[str]:
        return [name for role in ROLES for name in getattr(self, role)]

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        names = self.names
        counts = Counter(map(fold, names))
        for name in names:
            if counts[fold(name)] > 1:
                raise ValueError(f"'{name}' is listed twice; give it one role")
        grouped = [name for members in self.groups.values() for name in members]
        for key, mentioned in {"outcomes": self.outcomes, "groups": grouped, "crosses": chain(*self.crosses)}.items():
            for name in mentioned:
                if name not in names:
                    raise ValueError(f"'{name}' in {key} must also be listed as a feature. {suggest(name, names)}")
        if text := next((name for name in chain(grouped, *self.crosses) if name in self.text), None):
            raise ValueError(f"'{text}' is text, which cannot be grouped or crossed")
        if twice := next((name for name in grouped if grouped.count(name) > 1), None):
            raise ValueError(f"'{twice}' is in two groups; keep it in one")
        return self
