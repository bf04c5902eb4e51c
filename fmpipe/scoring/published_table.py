"""Keeping the table that `output.publish` names equal to the Parquet table, which is the record.

A ledger in the workspace says which version of each day's file was published, and what the table then held. It is
written after the day's commit, so after a kill, or without the ledger, a day is published again, which changes nothing.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from fmpipe.events.entities import forgotten_keys, without_forgotten
from fmpipe.job import Job
from fmpipe.job.targets import column_of
from fmpipe.job.values import fold
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.scoring.columns import stored_targets
from fmpipe.scoring.owners import NotTheOwner, Owner
from fmpipe.scoring.score_table import (
    day_file,
    day_versions,
    read_metadata,
    read_rows,
    read_schema,
    stored_days,
    table_of,
)
from fmpipe.storage import files
from fmpipe.storage.forgotten import Forgotten
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.sinks.opening import open_sink
from fmpipe.tables.sinks.sink import OtherShape, Sink

_FORMAT_VERSION = 2
_DAYS_HASHED = 30
"""Every day's rows are counted in each run. The cells of this many newest days are hashed too, and of the older ones a
share that comes round in as many days."""


class _Entry(NamedTuple):
    version: str
    rows: int
    checksum: str = ""
    """Format 1 has none, so its days are published again."""


class _Ledger(BaseModel):
    format_version: int = _FORMAT_VERSION
    place: str = ""
    days: dict[str, _Entry] = {}
    unscored: set[date] = set()
    """The days that were taken back. If a backup brings one into the table again, it is removed."""


@dataclass
class _Publisher:
    job: Job
    workspace: Workspace
    sink: Sink
    ledger: _Ledger
    record: Location
    owner: Owner

    def refuse_unless_owner(self) -> None:
        """A table that records no writer is this workspace's if it is empty, or if the ledger lists it."""
        counts = self.sink.counts()
        if self.sink.schema() is None:
            return
        recorded = Owner.read(self.sink.owner())
        if not (self.owner.continues(recorded) if recorded else not counts or self._is_listed()):
            instead = "To write the Parquet table only, use --no-publish"
            raise self.owner.refusal(f"output.publish: {self.sink.place}", recorded, instead)

    def adopt(self) -> None:
        if self.ledger.place != self.sink.place:
            self.ledger = _Ledger(place=self.sink.place, unscored=self.ledger.unscored)
        if self.sink.schema() is not None:
            self.sink.adopt(self.owner.model_dump_json())

    def publish(self) -> list[date | None]:
        counts, days, forgotten = self.sink.counts(), stored_days(self.record)[::-1], self._forgotten
        published, faults, mended = list[date | None](), list[Exception](), False
        for n, (day, version) in enumerate(day_versions(self.record, days).items()):
            entry = self.ledger.days.get(str(day))
            is_due = n < _DAYS_HASHED or not day or (date.today() - day).days % _DAYS_HASHED == 0
            try:
                if entry and entry.version == version and self._holds(day, entry, counts.get(day, 0), is_due):
                    continue
                self._replace(day, version)
            except (Damaged, OtherShape) as error:
                faults.append(type(error)(f"{day or 'The table'} was not published. {error}"))
                continue
            published.append(day)
            mended |= day in counts and (not entry or entry.rows < counts[day])
        for day in (day for day in counts if day not in days):
            mended |= self._clear_unrecorded(day, counts[day])
        if mended and forgotten.hashes:
            self.sink.erase_removed()
        if faults:
            raise faults[0]
        return published

    def remove(self, days: Collection[date], for_good: bool) -> list[date]:
        present = sorted(day for day in self.sink.counts() if day and day in days)
        self.ledger.unscored.update(present if for_good else ())
        for day in days:
            self.ledger.days.pop(str(day), None)
        self._save()
        for day in present:
            self.sink.remove(day)
        return present

    @property
    def _forgotten(self) -> Forgotten:
        return Forgotten.load(self.workspace, self.job.name)

    def _is_listed(self) -> bool:
        """After a move, the ledger has another path for the table. It is then known by the scores of a listed day."""
        if self.ledger.place == self.sink.place:
            return True
        for day in (day for day in stored_days(self.record) if str(day) in self.ledger.days):
            with suppress(Damaged):
                score = column_of(min(stored_targets(read_metadata(file := day_file(self.record, day)))))
                if score not in (self.sink.schema() or read_schema(file)).names:
                    continue
                ours = np.unique(read_rows(file, [score])[score].to_numpy())
                theirs = np.sort(np.array(self.sink.texts(day, [score]), float).ravel())
                if len(ours) and np.array_equal(ours, theirs):
                    return True
        return False

    def _holds(self, day: date | None, entry: _Entry, rows: int, is_due: bool) -> bool:
        """Whether the table still holds a day as it was published."""
        if rows != entry.rows or not (rows and is_due):
            return rows == entry.rows
        columns, theirs = read_schema(day_file(self.record, day)).names, self.sink.schema()
        return bool(theirs and set(columns) <= set(theirs.names)) and self.sink.checksum(day, columns) == entry.checksum

    def _replace(self, day: date | None, version: str) -> None:
        scores = without_forgotten(read_rows(day_file(self.record, day)), self.job.events, self._forgotten)
        self.sink.replace_day(day, scores, self.owner.model_dump_json())
        self.ledger.days[str(day)] = _Entry(version, len(scores), self.sink.checksum(day, scores.column_names))
        self.ledger.unscored -= {day}
        self._save()

    def _clear_unrecorded(self, day: date | None, rows: int) -> bool:
        """Of a day that the Parquet table lacks, remove what must not be there. Return whether there was any."""
        if day in self.ledger.unscored:
            self.sink.remove(day)
            return True
        forgotten, names, theirs = self._forgotten, self.job.events.entity, self.sink.schema()
        searched = _Entry(f"without {len(forgotten.hashes)} forgotten", rows)
        if not (forgotten.hashes and theirs) or self.ledger.days.get(str(day)) == searched:
            return False
        if not (columns := [own for name in names for own in theirs.names if fold(own) == fold(name)]):
            return False
        found = forgotten_keys(self.sink.texts(day, columns), self.job.events, forgotten)
        for key in found:
            self.sink.remove(day, dict(zip(columns, key, strict=True)))
        self.ledger.days[str(day)] = searched._replace(rows=self.sink.counts().get(day, 0) if found else rows)
        self._save()
        return bool(found)

    def _save(self) -> None:
        self.ledger.format_version, drafts = _FORMAT_VERSION, self.workspace.folder("published") / ".drafts"
        with files.replacing(self.workspace.ledger(self.job.name), drafts) as draft:
            draft.write_text(self.ledger.model_dump_json(), encoding="utf-8")


def check_published_table(job: Job, workspace: Workspace) -> list[str]:
    """Refuse a table that cannot be reached, or that holds no scores. Return a warning if it is another's."""
    if (path := job.output.publish) and (not isinstance(path, Path) or path.exists()):
        with _opened(job, workspace) as publisher:
            try:
                publisher.refuse_unless_owner()
            except NotTheOwner as error:
                return [f"Publishing will be refused. {error}"]
    return []


def publish_scores(job: Job, workspace: Workspace, take_over: bool = False, erase: bool = False) -> list[date | None]:
    """Publish the days that the table lacks, or holds otherwise than the Parquet table, newest first. Return them.

    A day that is damaged, or does not fit the table, fails the call only after the others were tried. With `erase`,
    replaced rows are also overwritten in the table's storage.
    """
    with _opened(job, workspace) as publisher:
        if take_over:
            publisher.sink.counts()  # which refuses a table that holds no scores
        else:
            publisher.refuse_unless_owner()
        publisher.adopt()
        published = publisher.publish()
        if erase:
            publisher.sink.erase_removed()
        return published


def remove_published(job: Job, workspace: Workspace, days: Collection[date], for_good: bool = False) -> list[date]:
    """Remove days from the table, and return those that it had."""
    with _opened(job, workspace) as publisher:
        publisher.refuse_unless_owner()
        publisher.adopt()
        return publisher.remove(days, for_good)


@contextmanager
def _opened(job: Job, workspace: Workspace) -> Iterator[_Publisher]:
    with workspace.lock(f"publish-{job.name}"), open_sink(job) as sink:
        ledger = _Ledger()
        with suppress(FileNotFoundError, ValidationError):
            ledger = _Ledger.model_validate_json(workspace.ledger(job.name).read_bytes())
        if ledger.format_version > _FORMAT_VERSION:
            raise UserError(f"{workspace.ledger(job.name)} was written by a newer fmpipe. Upgrade fmpipe.")
        yield _Publisher(job, workspace, sink, ledger, table_of(job, workspace), Owner.of(job, workspace))
