"""The part of a job that decides what a model sees. A trained model carries its own copy."""

from typing import Self

from pydantic import ConfigDict, Field

from fmpipe.job.data import Events, Features
from fmpipe.job.question import Candidates, Output, Split, Target
from fmpipe.job.reading import read_text
from fmpipe.job.sections import Job
from fmpipe.job.values import Section

_DIALECT_KEYS = ("format", "encoding", "delimiter", "decimal", "skip_rows", "quote", "escape", "null")
TODAYS_KEYS = ("path", "table", "watermark", *_DIALECT_KEYS, "rename", "max_bad_rows", "outages")
"""The keys of `[events]` that describe today's files, so that a stored model takes them from the job file."""


class CellFormats(Section):
    """How the training data was written. Later data may show less of it, but may not contradict it."""

    signs: list[str] = []
    """What the cells proved about the decimal mark, the order of day and month, and epoch times."""
    gained: list[str] = []
    """The columns that the earliest files lacked."""


class DataSpec(Section):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    events: Events
    sql: str | None
    """The text of `events.sql`, so that editing the file changes no trained model."""
    features: Features
    target: Target
    split: Split
    window: int
    candidates: Candidates | None = None
    output: Output = Output()
    cell_formats: CellFormats | None = Field(default=None, validation_alias="habits", serialization_alias="habits")
    """None until the data has been read."""
    first_revision: bool = False
    """Whether a query has the fields of its event's first revision. Models of format 1 have those of the latest."""
    scoring: bool = False
    """Scoring does not read the columns that only training needs, so the data need not have them."""

    @classmethod
    def of(cls, job: Job) -> Self:
        split = job.split
        if split.at_random or not (job.events.time or split.column):
            split = Split(valid_share=split.valid_share or 0.1, test_share=split.test_share or 0.1)
        return cls(
            events=job.events,
            sql=_sql_of(job.events),
            features=job.features,
            target=job.target,
            split=split,
            window=job.model.window,
            candidates=job.candidates,
            output=job.output,
            first_revision=True,
        )

    def reading(self, job: Job) -> Self:
        """Return this spec with the file locations, candidates and output that `job` has today."""
        today = job.events
        storage = {key: getattr(today, key) for key in TODAYS_KEYS}
        storage["tables"] = self.events.tables | today.tables
        storage["time_format"] = today.time_format or self.events.time_format
        if today.incremental is not None and (not today.incremental or self.sql == _sql_of(today)):
            storage["incremental"] = today.incremental  # it vouches for today's SQL alone
        events = self.events.model_copy(update=storage)
        candidates = job.candidates if self.events.entity and self.target.column else None
        return self.model_copy(update={"events": events, "candidates": candidates, "output": job.output})

    @property
    def columns(self) -> list[str]:
        """The columns that the keys name. `target.aggregate` may mention others."""
        events, target = self.events, self.target
        keys = (events.time, events.id, events.known_at, target.column, target.weight, target.group, self.split.column)
        return [*events.entity, *filter(None, keys), *self.features.names]

    def for_scoring(self) -> Self:
        return self.model_copy(update={"split": Split(), "scoring": True})


def _sql_of(events: Events) -> str | None:
    return read_text(events.sql, "events.sql") if events.sql else None
