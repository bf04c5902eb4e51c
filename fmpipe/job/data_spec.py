"""The part of a job that decides what a model sees. A trained model carries its own copy."""

from typing import Self

from pydantic import ConfigDict, Field

from fmpipe.job.data import Events, Features
from fmpipe.job.question import Candidates, Output, Split, Target
from fmpipe.job.reading import read_text
from fmpipe.job.sections import Job
from fmpipe.job.values import Section

ROW_NUMBER = "row_number"
"""The key of a table that has neither id nor entity: a row's position in it, from 1."""


class CellFormats(Section):
    """What the training data showed of how it is written. Later data may show less, but may not contradict it."""

    signs: list[str] = []
    """Of a decimal mark, of the order of day and month, and of epoch times."""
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
    scoring: bool = False
    """Scoring does not read the columns that only training needs, so the data need not have them."""

    @classmethod
    def of(cls, job: Job) -> Self:
        split = job.split
        if split.at_random or not (job.events.time or split.column):
            split = Split(valid_share=split.valid_share or 0.1, test_share=split.test_share or 0.1)
        return cls(
            events=job.events,
            sql=read_text(job.events.sql, "events.sql") if job.events.sql else None,
            features=job.features,
            target=job.target,
            split=split,
            window=job.model.window,
            candidates=job.candidates,
            output=job.output,
        )

    def reading(self, job: Job) -> Self:
        """This definition over the files that `job` names today, and with the rows and columns that it asks for."""
        today = job.events
        storage = {key: getattr(today, key) for key in ("path", "encoding", "delimiter", "decimal", "skip_rows")}
        storage["tables"] = self.events.tables | today.tables
        storage["time_format"] = today.time_format or self.events.time_format
        events = self.events.model_copy(update=storage)
        candidates = job.candidates if self.events.entity and self.target.column else None
        return self.model_copy(update={"events": events, "candidates": candidates, "output": job.output})

    def for_scoring(self) -> Self:
        return self.model_copy(update={"split": Split(), "scoring": True})

    @property
    def per_entity(self) -> bool:
        """Whether queries are made for the entities active at a midnight, and not for events."""
        return bool(self.target.aggregate or (self.scoring and self.candidates))

    @property
    def key_columns(self) -> list[str]:
        """The events' columns that identify a row of scores, in the order that sorts them."""
        events = self.events
        if self.per_entity:
            return events.entity
        first = events.id or (None if events.entity else ROW_NUMBER)
        return list(dict.fromkeys(filter(None, [first, *events.entity, events.time])))
