"""One query per event, labelled by one of the event's columns."""

from datetime import date

from fmpipe.queries.task import QueryKind
from fmpipe.tables.warehouse import Connection, Warehouse, create_view


class EventQueries(QueryKind):
    @property
    def key_columns(self) -> list[str]:
        events = self.spec.events
        return list(dict.fromkeys(filter(None, [events.id, *events.entity, events.time])))

    @property
    def unique_columns(self) -> list[str]:
        """The key if there is an id. Without one, an entity may have two events at one time."""
        return self.key_columns if self.spec.events.id else []

    @property
    def label_keys(self) -> list[str]:
        """The id alone if there is one, since two revisions of an event may differ in entity or time."""
        return self.key_columns[:1] if self.spec.events.id else self.key_columns

    def create_labelled(self, db: Connection) -> list[str]:
        self._create(db, None, None)
        return []

    def create_for_days(self, db: Connection, days: list[date] | None, warehouse: Warehouse) -> None:
        self._create(db, min(days or [], default=None), max(days or [], default=None))

    def actual_labels_sql(self, db: Connection, first: date, last: date) -> str:
        pending = "known IS NULL OR NOT is_complete(time)"
        return f"SELECT time::DATE AS day, keys.*, label, weight, {pending} AS pending FROM query_events"

    def _create(self, db: Connection, first: date | None, last: date | None) -> None:
        days = {"first": first, "last": last, "as_of": self.spec.target.as_of}
        create_view(db, "new_queries", "queries/event_queries", **days, **self.spec.split.sql_parameters)
