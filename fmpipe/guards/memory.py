"""What the guards keep between mornings: the healthy days of each table, and the days that were held."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Self

from pydantic import BaseModel, ValidationError

from fmpipe.events.profile import Day, Profile
from fmpipe.results import HeldDay
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace

_FORMAT_VERSION = 1

Changes = dict[date, dict[str, float]]
"""By scored day, how much each measure changed since the morning before."""


class Remembered(Profile):
    """The healthy days of one table, as they were last seen."""

    sql: str | None = None
    first_seen: dict[date, Day] = {}
    """The days that have since gained rows or outcomes. A new day is compared with days that were as new."""
    changes: Changes = {}


class _Stamp(BaseModel):
    format_version: int = _FORMAT_VERSION


class Memory(_Stamp):
    tables: dict[str, Remembered] = {}
    released: set[date] = set()
    """The days of the tables that a person has vouched for."""
    short_histories: dict[str, int] = {}
    """By table, how many days it had when a person released it with less history than the model reads."""
    respelled: dict[str, int] = {}
    """By table and column, how many keys had a second spelling when a person released it."""
    scores: Changes = {}
    held: list[HeldDay] = []

    @classmethod
    def load(cls, workspace: Workspace, job: str) -> Self:
        if not (file := workspace.guards(job)).exists():
            return cls()
        try:
            content = gzip.decompress(file.read_bytes())
            if _Stamp.model_validate_json(content).format_version > _FORMAT_VERSION:
                raise UserError(f"{file} was written by a newer fmpipe. Upgrade fmpipe.")
            return cls.model_validate_json(content)
        except (gzip.BadGzipFile, EOFError, zlib.error, ValidationError):
            raise Damaged(f"{file} is damaged. Remove it, and the guards start again from what training saw.") from None

    @classmethod
    @contextmanager
    def changing(cls, workspace: Workspace, job: str) -> Iterator[Self]:
        """Yield the stored memory, and store it again after the block."""
        with workspace.lock(f"guards-{job}"):
            yield (memory := cls.load(workspace, job))
            if memory != cls() or workspace.guards(job).exists():
                with files.replacing(workspace.guards(job), workspace.folder("guards") / ".drafts") as draft:
                    draft.write_bytes(gzip.compress(memory.model_dump_json().encode(), compresslevel=3))

    @property
    def open_holds(self) -> list[HeldDay]:
        return [each for each in self.held if each.is_open]

    def drop_key(self, hashed: int) -> None:
        """Remove the marks of the key with this hash."""
        for table in self.tables.values():
            table.marks = {row: digits for row, digits in table.marks.items() if row >> 16 != hashed >> 32}

    def drop_days(self, is_dropped: Callable[[date], bool]) -> None:
        """Remove what it has of these days' scores and holds."""
        self.scores = {day: changes for day, changes in self.scores.items() if not is_dropped(day)}
        self.held = [each for each in self.held if not is_dropped(each.day)]
