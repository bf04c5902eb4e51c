"""How the rows of one table are read. The main log has the schema of its task, and every other is a `RelatedTable`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from fmpipe.events.profile import View
from fmpipe.job import Events, Features, Split, Target
from fmpipe.job.data import ROLES
from fmpipe.job.data_spec import CellFormats
from fmpipe.job.values import fold


@dataclass(frozen=True)
class Feature:
    name: str
    column: str
    """Its name in the warehouse, such as `field_0`."""
    role: str
    """The key of `[features]` that lists it. For a link it is `time`, or else the job key that names it."""
    outcome: bool = False
    """Whether it is hidden from its own event's query."""


@dataclass(frozen=True, kw_only=True)
class Schema:
    name: str = "events"
    events: Events
    """Where the rows are, how they are written, and which columns say who and when."""
    sql: str | None = None
    roles: Features = field(default_factory=Features)
    target: Target
    """As far as it is read from these rows. If the labels come from another table, only its kind."""
    aggregated: str = ""
    """The user's SQL that runs over these rows' cells."""
    aggregated_columns: dict[str, str] = field(default_factory=dict)
    """Those that it cannot do without, each with the job key that names it."""
    split: Split = field(default_factory=Split)
    cell_formats: CellFormats | None = None
    first_revision: bool = True
    known_at_day_end: bool = True
    scoring: bool = False
    until: str | None = None
    deleted: str | None = None
    links: Sequence[Feature] = ()
    """The columns that the model does not read, such as those by which other tables are joined to this one."""
    key_columns: Sequence[str] = ()
    """The columns that go into the scores unchanged."""
    numbers_rows: bool = False
    """Whether the first of those is a row's position in the table, and not one of the user's columns."""
    has_history: bool = True
    """Whether a query sees the earlier rows of its entity."""
    is_event: bool = False
    """Whether each row is a query."""
    has_own_values: bool = False
    """Whether a query has feature values of its own, of which the outcomes are hidden from it."""

    is_log: ClassVar[bool] = True
    """Whether rows come day by day, so that days can be compared."""
    has_strays: ClassVar[bool] = True
    """Whether a few rows that are dated far from all others are mistakes."""

    @property
    def has_days(self) -> bool:
        """Whether its rows have times. A job whose main table has none is scored whole."""
        return bool(self.events.time)

    @property
    def views(self) -> list[View]:
        """The profiles by which the guards watch it."""
        if not (self.has_days and self.is_event):
            return ["known"] if self.has_days else []
        return ["queries", "outcomes"] if self.has_history else ["queries"]

    @property
    def features(self) -> list[Feature]:
        """The features that the model reads. The label is not among them, since histories hold it in any case."""
        listed = self.roles
        roles = {name: role for role in ROLES for name in getattr(listed, role)}
        # Outcomes are seen only in histories.
        unused = {fold(self.target.column or ""), *([] if self.has_history else map(fold, listed.outcomes))}
        return [
            Feature(name, f"field_{n}", roles[name], name in listed.outcomes and self.has_own_values)
            for n, name in enumerate(name for name in roles if fold(name) not in unused)
        ]

    @property
    def columns(self) -> list[Feature]:
        """All that a row carries for the model's sake."""
        return [*self.features, *self.links]

    @property
    def named_columns(self) -> list[str]:
        """The user's columns that the job's keys name. `aggregated` may mention others."""
        events, target = self.events, self.target
        keys = (events.time, events.id, events.known_at, target.column, target.weight, target.group, self.split.column)
        named = filter(None, (*keys, self.until, self.deleted))
        return [*events.entity, *named, *self.roles.names, *(link.name for link in self.links)]

    def timing(self, time: str, dated: str, known: str) -> tuple[str, str]:
        """Return the SQL of a row's time and of when it became known. Nulls stay null.

        `dated` is the earliest moment at which its `time` can be known, and `known` is that or else its known_at.
        """
        return time, known
