"""Frames that stand in for the paths of a job's tables. The job's SQL still runs on them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from fmpipe.job import Job, Resources
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.related import section_of
from fmpipe.job.treatment import TREATMENT
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.runtime.faults import explain_faults
from fmpipe.session import Session
from fmpipe.tables.frames import Frame


@dataclass(frozen=True)
class Frames:
    events: Frame = None
    related: Mapping[str, Frame] = field(default_factory=dict)
    """For related tables, and for those of `events.tables`."""
    labels: Frame = None
    candidates: Frame = None
    against: Frame = None

    def __post_init__(self) -> None:
        if not isinstance(self.related, Mapping):
            raise UserError(f"related must be a dict of frames by table, and not a {type(self.related).__name__}.")

    def updated(self, newer: Self) -> Self:
        """Return these frames, with those that `newer` has in their place."""
        given = {name: frame for name, frame in vars(newer).items() if frame is not None}
        return type(self)(**vars(self) | given | {"related": {**self.related, **newer.related}})

    @contextmanager
    def session(self, keys: Job | DataSpec, resources: Resources | None = None) -> Iterator[Session]:
        """Yield a session that reads these frames in place of the tables that a job or a model names."""
        related = [*(keys.all_related if isinstance(keys, Job) else keys.related), *[TREATMENT] * bool(keys.treatment)]
        known = [*related, *keys.events.tables]
        if unknown := next((name for name in self.related if name not in known), None):
            advice = suggest(str(unknown), known) if known else f"Add the section related.{unknown}."
            raise UserError(f"related: the job has no table '{unknown}'. {advice}")
        if self.labels is not None and not keys.target.path:
            raise UserError("labels: the job has no table of labels. Set target.time and target.horizon.")
        if self.candidates is not None and not keys.candidates:
            raise UserError("candidates: the job has no [candidates].")
        frames = {
            "events.path": ("events", self.events),
            "target.path": ("labels", self.labels),
            "candidates.path": ("candidates", self.candidates),
            "treatment.path": (TREATMENT, self.related.get(TREATMENT) if keys.treatment else None),
            "--against": ("against", self.against),
            **{f"{section_of(name)}.path": (name, self.related.get(name)) for name in related},
            **{f"events.tables.{name}": (name, self.related.get(name)) for name in keys.events.tables},
        }
        given = {key: named for key, named in frames.items() if named[1] is not None}
        with explain_faults(), Session.of_frames(given, resources) as session:
            yield session
