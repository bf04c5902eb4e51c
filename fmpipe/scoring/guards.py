"""Guards on a day: whether the rows that its scores depend on, in every table, look complete and like earlier ones."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

from fmpipe.events.log import EventLog
from fmpipe.events.related import LabelTable, RelatedTable
from fmpipe.features.encoding import Level
from fmpipe.inference.bundle import Manifest
from fmpipe.job.days import every_day
from fmpipe.job.values import DAY, seconds
from fmpipe.queries.task import Task
from fmpipe.scoring.day_checks import DayChecks, Doubt

_LEAST_HISTORY = 0.8
"""The share of the days that a model reads which a table must still hold."""
_DAYS_OF_PACE, _LEAST_DAYS_OF_PACE = 400, 5
"""A table's pace is taken from its last days with rows: at most and at least this many."""
_BUSY = 7
"""With this many rows a day, an empty day is no accident."""


@dataclass(frozen=True)
class Guards:
    manifest: Manifest
    task: Task
    log: EventLog

    def doubts(self, day: date, day_before: bool = False) -> list[Doubt]:
        """Return the doubts about the scores of `day`. With `day_before`, the events of that day are judged too."""
        newest, checks = day - timedelta(self.task.sampler.days_ahead), DayChecks(self.task.schema, self.log)
        judged = {newest, day - timedelta(1)} if day_before and self.task.sampler.has_history else {newest}
        found = [self.lost_history(day), *(doubt for each in sorted(judged) for doubt in checks.counts(each))]
        for field in self._levels:  # a query does not see its own outcomes, but those of the day before
            found += [
                checks.scale(each, field) for each in (sorted(judged) if field.in_query else [day - timedelta(1)])
            ]
        for table in (table for table in self.task.other_tables if table.has_days):
            found += self._table_doubts(table, day)
        return [doubt for doubt in found if doubt]

    def usually_empty(self, day: date) -> bool:
        return DayChecks(self.task.schema, self.log).usually_empty(day)

    def lost_history(self, day: date) -> Doubt | None:
        manifest, within = self.manifest, self.task.sampler.active_within
        summaries = [each for each in manifest.encoding.summaries if not each.table]
        # A model of format 1 does not say where its log began, but it did begin before these.
        known_starts = [datetime.fromtimestamp(each.since / 1e6, UTC) for each in summaries]
        known_start = min(known_starts, default=manifest.spec.split.valid_from)
        start = manifest.log_start or (known_start and known_start.date())
        if not (self.task.sampler.has_history and start):
            return None
        reads = max(
            manifest.window_days, seconds(within or "0 days") / DAY, *(each.seconds / DAY for each in summaries)
        )
        return _lost_history("the log", self.log, day, reads, start)

    @property
    def _levels(self) -> list[Level]:
        return [field for field in self.manifest.encoding.fields if isinstance(field, Level)]

    def _table_doubts(self, table: RelatedTable, day: date) -> list[Doubt | None]:
        """Judge what another table holds up to the cutoff. A table of labels must hold the day's own rows."""
        log, before = self.log.related[table.name], day - timedelta(1)
        if isinstance(table, LabelTable):
            return [
                _stale("table of labels", table, log.rows_by_day, day) or self._unlisted(log.rows_by_day, day),
                self._lost_rows("the table of labels", table, day),
            ]
        name = f"the related table '{table.name}'"
        if not log.events:
            return [Doubt(f"no rows in {name}", thin=True)]
        if stale := _stale(f"related table, '{table.name}'", table, log.rows_known_by_day, before):
            return [stale]
        checks = DayChecks(table, log)
        found = [*checks.counts(before), *(checks.scale(before, field) for field in self._levels)]
        named = [replace(doubt, text=f"{doubt.text} (in {name})") for doubt in found if doubt]
        return [*named, self._lost_rows(name, table, day)]

    def _unlisted(self, rows: Mapping[date, int], day: date) -> Doubt | None:
        """Doubt a day without rows in the table of labels, unless its weekday mostly had none in the last weeks."""
        earlier = [each for n in range(1, 5) if (each := day - timedelta(weeks=n)) >= min(rows, default=date.max)]
        expected = 2 * sum(each in rows for each in earlier) >= len(earlier) and not self.task.spec.events.is_quiet(day)
        return Doubt("no rows in the table of labels", thin=True) if expected and day not in rows else None

    def _lost_rows(self, name: str, table: RelatedTable, day: date) -> Doubt | None:
        summaries, log = [each for each in self.manifest.encoding.summaries if each.table == table.name], self.log
        if not (summaries and log.related[table.name].events):
            return None
        start = datetime.fromtimestamp(summaries[0].since / 1e6, UTC).date()
        return _lost_history(name, log.related[table.name], day, max(each.seconds for each in summaries) / DAY, start)


def describe(doubts: dict[date, list[Doubt]]) -> str:
    """Return the causes of the first few days as one text."""
    texts = [f"{day}: {'; '.join(doubt.text for doubt in own)}." for day, own in doubts.items()]
    return " ".join(texts[:3]) + (f" {len(texts) - 3} more days are in doubt." if texts[3:] else "")


def _lost_history(name: str, log: EventLog, day: date, reads: float, start: date) -> Doubt | None:
    """Doubt a table that holds far fewer of the last `reads` days than it did in training, which began on `start`."""
    first = min(log.rows_by_day, default=log.first_day)
    needed, held = min(math.ceil(reads), (day - start).days), (day - first).days
    if held + 1 >= _LEAST_HISTORY * needed:
        return None
    return Doubt(
        f"{name} has lost history: it begins on {first}, {held:,} days before, and the model reads "
        f"{needed:,} days (its training log began on {start})"
    )


def _stale(what: str, table: RelatedTable, rows: Mapping[date, int], day: date) -> Doubt | None:
    """Doubt a table that, by the end of `day`, has had no new row for over twice as long as ever before."""
    days = [each for each in rows if each <= day][-_DAYS_OF_PACE:]
    if len(days) < _LEAST_DAYS_OF_PACE:
        return None

    def empty_days(after: date, until: date) -> int:
        return sum(not table.events.is_quiet(each) for each in every_day(after, until)[1:])

    longest = max(empty_days(one, other - timedelta(1)) for one, other in pairwise(days))
    is_busy = sum(map(rows.__getitem__, days)) >= _BUSY * len(days)
    if empty_days(days[-1], day) <= 2 * longest + (not is_busy):
        return None
    return Doubt(
        f"a stale {what}: its newest row is of {days[-1]}, and it never had more than {longest:,} empty days in a row",
        thin=True,
    )
