"""The rows that some days need. The rest of a long log is checked, and then left out of all later work."""

from dataclasses import dataclass
from datetime import date
from typing import Self

from fmpipe.batches.encoding import Encoding
from fmpipe.job.data_spec import DataSpec
from fmpipe.warehouse.database import Connection, only_row, run


@dataclass(frozen=True)
class NeededRows:
    first: date | None
    """The earliest day that will be asked about; by default the newest."""
    seconds: int = 0
    """The longest span of a summary across entities."""

    @classmethod
    def of(cls, encoding: Encoding, first: date | None) -> Self:
        return cls(first, max((each.seconds for each in encoding.summaries if each.across_entities), default=0))


def create_needed_rows(db: Connection, spec: DataSpec, needed: NeededRows | None, as_of: date | None) -> None:
    """From `cast_events`. Candidates may be given for any entity, so they need the whole log."""
    if needed and spec.events.time and not spec.candidates:
        within = spec.target.active_within if spec.target.aggregate else None
        found = run(db, "events/needed_span", first=needed.first, as_of=as_of, within=within, seconds=needed.seconds)
        oldest, queried_from, known_from = only_row(found)
        if None not in (oldest, known_from) and oldest < min(queried_from, known_from):
            run(db, "events/needed_rows", oldest=oldest, queried_from=queried_from, known_from=known_from)
            return
    db.execute("CREATE TEMP VIEW needed_rows AS FROM cast_events")
