"""How the rows of one table are read. The main log has a `QueryKind`, and every other table a `RelatedTable`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from fmpipe.job.data_spec import DataSpec
from fmpipe.job.related import links_of
from fmpipe.job.values import fold


@dataclass(frozen=True)
class Feature:
    name: str
    column: str
    """Its name in the warehouse, such as `field_0`."""
    role: str
    """The key of `[features]` that lists it or, for a link, the job key that names it."""
    outcome: bool = False
    """Whether it is hidden from its own event's query."""


@dataclass(frozen=True)
class LogKind:
    spec: DataSpec

    has_history: ClassVar[bool] = True
    """Whether a query sees its entity's earlier events."""
    is_event: ClassVar[bool] = True
    """Whether a query is an event. One that is not takes the fields that it lacks from its last visible event."""
    has_own_values: ClassVar[bool] = True
    """Whether a query brings feature values of its own, by which earlier events can be summarised."""
    needs_whole_log: ClassVar[bool] = False
    """Whether scoring must keep the events of every entity, however long ago it was active."""
    labels_need_whole_log: ClassVar[bool] = False
    """Whether monitoring must keep them too."""
    drops_stray_days: ClassVar[bool] = True
    """Whether a few rows that lie far from all others in time are mistakes."""
    is_guarded: ClassVar[bool] = True
    """Whether scoring compares each day's rows with the days before."""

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
        unused = {fold(self.spec.own_target.column or ""), *([] if self.has_history else map(fold, listed.outcomes))}
        return [
            Feature(name, f"field_{n}", roles[name], name in listed.outcomes and self.has_own_values)
            for n, name in enumerate(name for name in roles if fold(name) not in unused)
        ]

    @property
    def links(self) -> list[Feature]:
        """The columns by which other tables are joined to this one. The model does not read them."""
        return [link for (table, _), link in all_links(self.spec).items() if not table]

    @property
    def columns(self) -> list[Feature]:
        """All that a row carries for the model's sake."""
        return self.features + self.links

    @property
    def key_columns(self) -> list[str]:
        """The columns that begin each row of scores, in the order that sorts the rows."""
        return []

    @property
    def own_keys(self) -> list[str]:
        """Those of the key columns that this table has."""
        return self.key_columns

    @property
    def numbers_rows(self) -> bool:
        """Whether the first key column is a row's position in the table, and not one of the user's columns."""
        return False

    @property
    def active_within(self) -> str | None:
        """How recent an entity's last event must be for it to be scored, or None if that does not matter."""
        return None

    def timing(self, time: str, known: str) -> tuple[str, str]:
        """Return the SQL of a row's time and of when it became known, from that of its cells. Nulls stay null."""
        return time, known


def all_links(spec: DataSpec) -> dict[tuple[str | None, str], Feature]:
    """Return the columns that keys of related tables name, by their table (None for the events) and folded name."""
    found: dict[tuple[str | None, str], Feature] = {}
    for name in spec.related:
        for table, column, _ in links_of(name, spec.related):
            found.setdefault((table, fold(column)), Feature(column, f"field_link_{len(found)}", f"related.{name}.on"))
    return found
