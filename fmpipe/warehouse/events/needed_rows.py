"""Keeping only the events that are needed to score the requested days. All rows are still validated."""

from dataclasses import dataclass
from datetime import date
from typing import Self

from fmpipe.batches.encoding import Encoding
from fmpipe.warehouse.database import Connection, only_row, run
from fmpipe.warehouse.query_kind import QueryKind


@dataclass(frozen=True)
class NeededRows:
    first: date | None
    """The earliest day that will be scored; by default the newest."""
    seconds: int = 0
    """The longest span of a summary across entities."""
    compared_from: date | None = None
    """The earliest day whose fingerprint will be taken, if that is before `first`."""
    labels_only: bool = False

    @classmethod
    def of(cls, encoding: Encoding, first: date | None, compared_from: date | None = None) -> Self:
        longest = max((each.seconds for each in encoding.summaries if each.across_entities), default=0)
        return cls(first, longest, compared_from)

    @property
    def earliest(self) -> date | None:
        return min(filter(None, (self.first, self.compared_from)), default=None)


def create_needed_rows(db: Connection, kind: QueryKind, needed: NeededRows | None, as_of: date | None) -> None:
    """Create `needed_rows` from `checked_events`. Without `needed`, it has all rows."""
    if needed and kind.has_days and not kind.needs_whole_log:
        within = kind.active_within
        found = run(db, "events/needed_span", first=needed.earliest, as_of=as_of, within=within, seconds=needed.seconds)
        oldest, queried_from, known_from = only_row(found)
        if None not in (oldest, known_from) and oldest < min(queried_from, known_from):
            run(db, "events/needed_rows", oldest=oldest, queried_from=queried_from, known_from=known_from)
            return
    db.execute("CREATE TEMP VIEW needed_rows AS FROM checked_events")
