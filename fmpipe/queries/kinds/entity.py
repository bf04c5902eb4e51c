"""What forecasts, candidates and tables of labels share: their queries are made for entities, and not for events."""

from collections.abc import Collection
from datetime import date, timedelta

from fmpipe.events.coverage import Coverage
from fmpipe.queries.task import QueryKind
from fmpipe.tables.warehouse import Connection, Warehouse, run

MOST_QUIET_DAYS = 14
"""How many days without events may lie between the end of the log and a scored day."""


class EntityQueries(QueryKind):
    is_event = False
    uses_own_time = False
    days_ahead = 1
    days_past_log = days_ahead + MOST_QUIET_DAYS
    missing_day_advice = "add the newer events"

    @property
    def key_columns(self) -> list[str]:
        return self.spec.events.entity

    @property
    def unique_columns(self) -> list[str]:
        return self.key_columns

    def newest_day(self, log: Coverage, listed: Collection[date], latest: date) -> date | None:
        last = log.last_known_day or log.last_day
        return last and min(last + timedelta(self.days_ahead), latest)

    def create_for_days(self, db: Connection, days: list[date] | None, warehouse: Warehouse) -> None:
        assert days
        self.create_entity_days(db, days[0], days[-1], warehouse)
        run(db, "queries/entity_queries")

    def create_entity_days(self, db: Connection, first: date, last: date, warehouse: Warehouse) -> None:
        """Create `entity_days`, with one row per query: its entity, day and cutoff, and any fields of its own."""
        self.create_active(db, first, last)
        db.execute("CREATE TEMP VIEW entity_days AS FROM active")

    def create_active(self, db: Connection, first: date, last: date) -> None:
        run(db, "queries/daily_grid", first=first, last=last)
        run(db, "queries/active", within=self.active_within)
