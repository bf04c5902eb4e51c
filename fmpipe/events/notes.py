"""Remembering what was worked out for a day, for as long as the events up to that day stay the same."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from fmpipe.events.log_days import stray_days
from fmpipe.storage import cache, files


@dataclass(frozen=True)
class Notes:
    """One note per day. Each method takes, by day, a text for all that the note depends on besides the events."""

    file: Path
    segments: Mapping[str, date]
    """By a hash of each segment of the cache, the earliest day of its events."""
    rows_by_day: dict[date, int]
    ahead: timedelta
    """How far past its day the events reach that a note depends on."""

    def valid(self, days: Mapping[date, str]) -> dict[date, Any]:
        """Return the notes that still hold."""
        stored = self._stored()
        found = ((day, stored.get(str(day), (None, None))) for day in days)
        return {day: note for day, (stamp, note) in found if stamp == self._stamp(day, days[day])}

    def add(self, days: Mapping[date, str], notes: Mapping[date, Any] | None = None) -> None:
        """Store `notes`, or without them only that these days were dealt with."""
        new = {str(day): (self._stamp(day, days[day]), notes and notes[day]) for day in days}
        draft = self.file.with_suffix(".draft")
        draft.write_text(json.dumps(self._stored() | new), encoding="utf-8")
        files.put_in_place(draft, self.file)

    @cached_property
    def _log_days(self) -> tuple[list[date], date]:
        rows = self.rows_by_day
        early, late = stray_days(rows)
        return early + late, max(rows.keys() - set(late), default=date.min)

    def _stored(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError):
            return json.loads(self.file.read_bytes())
        return {}

    def _stamp(self, day: date, other: str) -> str:
        """The log's end counts too, since it decides whether a horizon is over."""
        last, (strays, end) = day + self.ahead, self._log_days
        segments = sorted(segment for segment, earliest in self.segments.items() if earliest <= last)
        return cache.key_of(other, segments, strays, min(last, end))
