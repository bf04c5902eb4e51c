"""Frames that stand in for the paths of a job's tables. They are written to Parquet, so the job's SQL still runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Self, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.runtime.faults import explain_faults
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.tables.frames import Frame, as_table

Keys = TypeVar("Keys", Job, DataSpec)


@dataclass(frozen=True)
class Frames:
    events: Frame = None
    related: Mapping[str, Frame] = field(default_factory=dict)
    """For related tables, and for those of `events.tables`."""
    labels: Frame = None
    candidates: Frame = None

    def __post_init__(self) -> None:
        if not isinstance(self.related, Mapping):
            raise UserError(f"related must be a dict of frames by table, and not a {type(self.related).__name__}.")

    def updated(self, newer: Self) -> Self:
        """Return these frames, with those that `newer` has in their place."""
        given = {name: frame for name, frame in vars(newer).items() if frame is not None}
        return type(self)(**vars(self) | given | {"related": {**self.related, **newer.related}})

    @contextmanager
    def standing_in(self, keys: Keys) -> Iterator[tuple[Keys, Path, Callable[[str], str]]]:
        """Yield a job or spec that reads the frames, a scratch folder, and a function that names them in a text."""
        places = dict[str, str]()

        def named(text: str) -> str:
            return reduce(lambda text, file: text.replace(file, places[file]), places, text)

        with scratch_in() as scratch, explain_faults():
            try:
                yield self._reading(keys, scratch / "frames", places), scratch, named
            except UserError as error:
                error.args = (named(str(error)),)
                raise

    def _reading(self, keys: Keys, folder: Path, places: dict[str, str]) -> Keys:
        known = [*keys.related, *keys.events.tables]
        if unknown := next((name for name in self.related if name not in known), None):
            advice = suggest(str(unknown), known) if known else f"Add the section related.{unknown}."
            raise UserError(f"related: the job has no table '{unknown}'. {advice}")
        if self.labels is not None and not keys.target.path:
            raise UserError("labels: the job has no table of labels. Set target.time and target.horizon.")
        if self.candidates is not None and not keys.candidates:
            raise UserError("candidates: the job has no [candidates].")

        def saved(frame: Frame, name: str) -> Path:
            file = folder / f"frame-{len(list(folder.iterdir()))}.parquet"
            places[str(file)] = f"the frame '{name}'"
            try:
                pq.write_table(as_table(frame, name), file)
            except pa.ArrowException as error:
                raise UserError(f"{name}: the frame has a column that cannot be stored ({error}). Drop it.") from None
            return file

        def reading(section: Any, frame: Frame, name: str) -> Any:
            return section if frame is None else section.model_copy(update={"path": saved(frame, name), "table": None})

        folder.mkdir(parents=True)
        sides = {name: saved(frame, name) for name, frame in self.related.items() if name in keys.events.tables}
        events = reading(keys.events, self.events, "events")
        changes = {
            "events": events.model_copy(update={"tables": events.tables | sides}),
            "related": {name: reading(own, self.related.get(name), name) for name, own in keys.related.items()},
            "target": reading(keys.target, self.labels, "labels"),
            "candidates": reading(keys.candidates, self.candidates, "candidates"),
        }
        return keys.model_copy(update=changes)
