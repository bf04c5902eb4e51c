"""The checked rows of one table, and taking from them the revisions that a run needs.

Scoring orders only recent and corrected rows, and each scored entity's last window. Older events need no order, so
summaries add them up where they lie.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from fmpipe.events.checking import CheckedRows
from fmpipe.events.coverage import Coverage
from fmpipe.events.profile import Day, Profile
from fmpipe.events.profiling import Profiler
from fmpipe.events.schema import Schema
from fmpipe.events.typed import create_revisions
from fmpipe.job.days import MOST_DAYS, every_day
from fmpipe.tables import shards
from fmpipe.tables.warehouse import Connection, only_row, run, subquery

_KNOWN_WITHIN = timedelta(100)
"""How long after a table's last day a profile still counts the rows that become known."""
_SUMMED = "COLUMNS('^(entity|time|known|label|cells|field_.*)$')"


@dataclass(frozen=True, kw_only=True)
class Reach:
    """Which rows a run needs. All rows are checked in any case."""

    first: date | None
    """The earliest day that will be scored or measured; by default the newest."""
    compared_from: date | None = None
    """The earliest day whose fingerprint will be taken, if that is before `first`."""
    window: int = 1
    active_within: str | None = None
    """How long before a day an event makes its entity one that is scored."""
    whole_log: bool = False
    labels_only: bool = False
    seconds: int = 0
    """The longest span of a window across entities."""
    related_seconds: int = 0
    """The longest span of a window over related events."""
    known_from: datetime | None = None
    """For related events: from when all rows are needed. Of the older ones, only each key's latest is."""

    @property
    def earliest(self) -> date | None:
        return min(filter(None, (self.first, self.compared_from)), default=None)


@dataclass(frozen=True)
class StoredRows:
    """Rows that were checked in this connection, which has them as `possible_rows` until it closes."""

    schema: Schema
    checked: CheckedRows

    _has_content = False

    def create_revisions(
        self, db: Connection, reach: Reach | None, as_of: date | None, choose_rows: Callable[[Connection], object]
    ) -> None:
        """Create `revisions` from `checked_events`, which `choose_rows` makes of any connection's `possible_rows`.

        Windows read `revisions_of_queried` or, across entities, `revisions_of_all`. Those have the older events too.
        """
        if reach and self._create_bounds(db, reach, as_of):
            self._leave_older_events(db, reach)
            create_revisions(db, self.schema, as_of, self._has_content)
            recent = (
                f"SELECT {_SUMMED}, replaced FROM revisions WHERE known >= recent_from() OR id IN (FROM corrected_ids)"
            )
            for view, older in {"revisions_of_queried": "own_older_events", "revisions_of_all": "older_events"}.items():
                db.execute(f"CREATE VIEW {view} AS {recent} UNION ALL SELECT {_SUMMED}, NULL FROM {older}")
        else:
            self._order_all(db, as_of, choose_rows)
            db.execute(
                "CREATE VIEW revisions_of_queried AS FROM revisions; CREATE VIEW revisions_of_all AS FROM revisions"
            )

    def profile(self, db: Connection, profiler: Profiler, coverage: Coverage, earliest: date | None) -> Profile:
        """Profile the days that the guards need for scoring from `earliest` on, by default from the table's end."""
        if profiler.view == "whole":
            return profiler.whole(db).model_copy(update={"marks": profiler.marks(db)})
        if not coverage.last_day:
            return profiler.profile(db, date.max, {})
        last = min(coverage.last_day, (earliest or date.today()) + timedelta(MOST_DAYS))
        oldest = min(earliest or last, last) - timedelta(profiler.most_days)
        first = max(oldest, min(coverage.rows) + timedelta(1))  # a table's first day may be partial
        sizes = {day: coverage.rows.get(day, 0) for day in every_day(first, last + _KNOWN_WITHIN)}
        return profiler.profile(db, first, self._profile_days(db, profiler, sizes) if sizes else {})

    def _profile_days(self, db: Connection, profiler: Profiler, sizes: dict[date, int]) -> dict[date, Day]:
        return profiler.measure(db, sizes)

    def _order_all(self, db: Connection, as_of: date | None, choose_rows: Callable[[Connection], object]) -> None:
        db.execute("CREATE TEMP VIEW needed_rows AS FROM checked_events")
        is_large = sum(self.checked.findings.rows_by_day.values()) > shards.SORTED_ROWS
        create_revisions(db, self.schema, as_of, self._has_content, by_entity=is_large and self.schema.has_history)

    def _create_repeated(self, db: Connection) -> None:
        db.execute(f"CREATE TABLE repeated_ids AS FROM {subquery('store/repeated_ids')}")

    def _keep(self, db: Connection, name: str, condition: str, is_small: bool) -> None:
        """Let the rows that meet `condition` outlast the connection as `name`."""
        db.execute(f"CREATE TABLE {name} AS FROM possible_rows {condition}")

    def _create_bounds(self, db: Connection, reach: Reach, as_of: date | None) -> bool:
        """Create the macros that bound the needed rows, unless all are needed. As constants, they let scans skip."""
        if reach.whole_log or not self.schema.has_days:
            return False
        self._create_repeated(db)
        days = {"first": reach.first, "earliest": reach.earliest, "as_of": as_of, "known_from": reach.known_from}
        found = only_row(run(db, "store/bounds", within=reach.active_within, labels_only=reach.labels_only, **days))
        if None in found:
            return False
        for name, microseconds in zip(("oldest_time", "queried_from", "recent_from"), found, strict=True):
            db.execute(f"CREATE MACRO {name}() AS make_timestamptz({microseconds})")
        return True

    def _leave_older_events(self, db: Connection, reach: Reach) -> None:
        """Create `needed_rows`, and the views of the events that it leaves out."""
        run(db, "store/queried_entities")
        if reach.known_from:  # no window reads the older rows of related events, so they need not last
            db.execute("CREATE TEMP VIEW rows_of_queried AS FROM checked_events")
        else:  # a day's entities are few, and the active ones of a forecast have most of the log
            of_queried = "SEMI JOIN queried_entities USING (entity) WHERE time >= oldest_time()"
            self._keep(db, "rows_of_queried", of_queried, is_small=not reach.active_within)
        in_span = f"known >= recent_from() - to_seconds({reach.seconds}) AND known < recent_from()"
        self._keep(db, "rows_in_span", f"WHERE {in_span} AND time >= oldest_time()", is_small=False)
        run(db, "store/older_events")
        run(db, "store/windows", window=reach.window)
        run(db, "store/needed_rows")
