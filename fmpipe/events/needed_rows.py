"""Keeping only the events that are needed to score the requested days. All rows are still validated."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Self

from fmpipe.events.schema import LogKind
from fmpipe.features.encoding import Encoding
from fmpipe.tables.warehouse import Connection, only_row, run


@dataclass(frozen=True)
class NeededRows:
    first: date | None
    """The earliest day that will be scored; by default the newest."""
    seconds: int = 0
    """The longest span of a summary across entities."""
    compared_from: date | None = None
    """The earliest day whose fingerprint will be taken, if that is before `first`."""
    labels_only: bool = False
    related_seconds: int = 0
    """The longest span of a summary of related events."""
    known_from: datetime | None = None
    """For related events: from when all rows are needed. Of the older ones, only each key's latest is."""

    @classmethod
    def of(cls, encoding: Encoding, first: date | None, compared_from: date | None = None) -> Self:
        across = (each.seconds for each in encoding.summaries if each.across_entities)
        related = [each.seconds for each in encoding.summaries if each.table]
        related += [rule.seconds for rule in encoding.rules if rule.table]
        return cls(first, max(across, default=0), compared_from, related_seconds=max(related, default=0))

    def reaching(self, newest: date | None) -> Self:
        """If no day is named, reach back to all that may be chosen when the log ends on `newest`."""
        if self.first or not newest:
            return self
        return replace(self, compared_from=min(newest, date.today()) - timedelta(2))

    @property
    def earliest(self) -> date | None:
        return min(filter(None, (self.first, self.compared_from)), default=None)


def create_needed_rows(db: Connection, kind: LogKind, needed: NeededRows | None, as_of: date | None) -> None:
    """Create `needed_rows` from `checked_events`. Without `needed`, it has all rows."""
    if needed and kind.has_days and not kind.needs_whole_log:
        within = kind.active_within
        found = run(db, "events/needed_span", first=needed.earliest, as_of=as_of, within=within, seconds=needed.seconds)
        oldest, queried_from, known_from = only_row(found)
        if None not in (oldest, known_from) and oldest < min(queried_from, known_from):
            run(db, "events/needed_rows", oldest=oldest, queried_from=queried_from, known_from=known_from)
            return
    db.execute("CREATE TEMP VIEW needed_rows AS FROM checked_events")
