"""A trained model in a notebook."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa

from fmpipe.api import Day, Folder, JobOrPath, as_job, parse_day
from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.features.arrays import Indices
from fmpipe.features.readable import readable_inputs
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.bundle_format import seal
from fmpipe.job import Job
from fmpipe.notebook.tables import Frames
from fmpipe.pipeline.questions import differences
from fmpipe.registry.store import Registry
from fmpipe.reports.notebook import framed, parts_as_html
from fmpipe.reports.parts import Part, plain_text
from fmpipe.reports.shared_parts import (
    learned_line,
    member_line,
    metric_grid,
    rule_parts,
    target_parts,
)
from fmpipe.results import InputEffect, Learned, Rows, SplitMetrics, TargetResult
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.days import check_dated, days_to_score, in_sample_warnings, newest_day, stale_warnings
from fmpipe.scoring.scorer import EncodedDays, Scorer
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.frames import Frame, as_frame, library_of
from fmpipe.tasks import task_of

_Parts = Callable[[EncodedDays, date | None], Iterator[pa.Table]]


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Made by `fmpipe.fit` or `fmpipe.load_model`.

    `predict`, `features` and `embed` take the events with their history, and a day: by default the newest. Other tables
    are the frames given here, else those given to `fit`, else the job's paths. A result is a frame of the kind that
    `events` is.
    """

    _bundle: Bundle
    _profile: DriftBaseline
    _job: Job | None = None
    _frames: Frames = field(default_factory=Frames)
    _report: str | None = None
    rows: Rows | None = None
    warnings: list[str] = field(default_factory=list)
    version: int | None = None
    """Its number in the registry, if it was loaded from there."""

    @property
    def metrics(self) -> SplitMetrics:
        return self._profile.result(self._bundle.manifest).metrics

    @property
    def targets(self) -> dict[str, TargetResult]:
        """The results of each of several targets."""
        return self._profile.target_results(self._bundle.manifest)

    @property
    def baseline(self) -> SplitMetrics | None:
        """The metrics of a constant prediction."""
        return self._profile.baseline

    @property
    def rules(self) -> dict[str, SplitMetrics]:
        return self._profile.rules

    @property
    def importance(self) -> dict[str, float]:
        return self._profile.importance

    @property
    def inputs(self) -> list[InputEffect]:
        return self._profile.effects

    @property
    def blend(self) -> dict[str, float]:
        return self._bundle.manifest.weights

    @property
    def learned(self) -> Learned:
        """What `predict` has learned from. The metrics are those of the validated model."""
        return self._bundle.manifest.learned

    def predict(
        self,
        events: Frame = None,
        date: Day = None,
        *,
        related: Mapping[str, Frame] | None = None,
        labels: Frame = None,
        candidates: Frame = None,
    ) -> Frame:
        """Return the rows that `fmpipe score` would write for the day."""
        return self._table(EncodedDays.scores, date, events, related, labels, candidates)

    def features(
        self,
        events: Frame = None,
        date: Day = None,
        *,
        related: Mapping[str, Frame] | None = None,
        labels: Frame = None,
        candidates: Frame = None,
    ) -> Frame:
        """Return each query's key, and the fields and summaries that it sees, under readable names."""
        return self._table(_features, date, events, related, labels, candidates)

    def embed(
        self,
        events: Frame = None,
        date: Day = None,
        *,
        related: Mapping[str, Frame] | None = None,
        labels: Frame = None,
        candidates: Frame = None,
    ) -> Frame:
        """Return each query's key and `embedding`."""
        return self._table(_embeddings, date, events, related, labels, candidates)

    def save(self, folder: str | Path) -> Path:
        """Write the model into a folder that is new, empty, or holds a model to replace."""
        if not isinstance(folder, str | Path):
            raise UserError(f"A model is saved to a path, and not to a {type(folder).__name__}.")
        folder = Path(folder)
        if folder.exists() and (folder.is_file() or (any(folder.iterdir()) and not (folder / "bundle.json").exists())):
            raise UserError(f"{folder} holds something other than a model. Name a new folder.")
        self._profile.save(self._bundle.save(folder))
        seal(folder)
        return folder

    def register(self, job: JobOrPath | None = None, *, workspace: Folder = None) -> int:
        """Register the model as the challenger of `job`, by default its own. Return its version."""
        from fmpipe.registry.tracking import tracked  # all else here does without MLflow

        if not (owner := self._job if job is None else as_job(job)):
            raise UserError("A loaded model does not know its job. Pass the job whose challenger it is to be.")
        manifest, registry = self._bundle.manifest, Registry(Workspace.at(workspace), owner.name)
        if changes := differences(manifest.spec, owner):
            raise UserError(f"The model answers another question than '{owner.name}': {changes} in the job.")
        bundle = replace(self._bundle, manifest=manifest.model_copy(update={"spec": manifest.spec.reading(owner)}))
        with registry.workspace.scratch() as scratch, tracked(registry, manifest.model, {}) as run:
            if self._job:
                run.log_job(self._job, {"rows": self.rows.model_dump() if self.rows else {}})
            if self._report:
                run.log_report(self._report)
            run.log_evaluation(self._profile)
            return run.register(replace(self, _bundle=bundle).save(scratch / "bundle"), scratch)

    def __repr__(self) -> str:
        return "\n".join([f"FittedModel({self._bundle.manifest.model})", *map(plain_text, self._parts())])

    def _repr_html_(self) -> str:
        return framed(self._report) if self._report else parts_as_html(self._parts())

    def _parts(self) -> list[Part]:
        found, members = self._profile, member_line(self.blend, self._bundle.manifest.objective.loss_name)
        metrics = [metric_grid(found.metrics, found.baseline)] if found.metrics and found.baseline else []
        return [members, *metrics, *rule_parts(found.rules), *target_parts(self.targets), learned_line(self.learned)]

    def _table(
        self, parts: _Parts, when: Day, events: Frame, related: Mapping[str, Frame] | None, *others: Frame
    ) -> Frame:
        day, spec = parse_day(when), self._bundle.manifest.spec
        check_dated(task_of(spec), day)
        frames = self._frames.updated(Frames(events, {} if related is None else related, *others))
        with frames.session(spec) as session, Scorer.open(session, self._bundle, self.version, spec, day) as scorer:
            day = day or newest_day(scorer.task, scorer.log) if scorer.task.has_days else None
            days = days_to_score(day, day, scorer.task, scorer.log) if day else []
            found = (
                scorer.warnings(day, self._profile.tables)
                + stale_warnings(days, scorer.log)
                + in_sample_warnings(days, spec, self.version)
            )
            for warning in found:
                warnings.warn(warning, stacklevel=3)
            table = pa.concat_tables(part for encoded in scorer.encode(days or None) for part in parts(encoded, day))
        return as_frame(table, library_of(events))


def _by_number(encoded: EncodedDays, day: date | None) -> Iterator[tuple[Indices, Indices, pa.Table]]:
    """Yield ascending query numbers, the position among those of each row of a table, and that table of keys."""
    for rows, keys in encoded.keyed_rows(day):
        yield *np.unique(rows, return_inverse=True), keys


def _features(encoded: EncodedDays, day: date | None) -> Iterator[pa.Table]:
    for rows, position, table in _by_number(encoded, day):
        for seen, values in readable_inputs(encoded.encoded, rows, {}).items():
            if seen.name not in table.column_names:  # a feature may be part of the key
                table = table.append_column(seen.name, values.own.take(position))
        yield table


def _embeddings(encoded: EncodedDays, day: date | None) -> Iterator[pa.Table]:
    for rows, position, table in _by_number(encoded, day):
        vectors = encoded.scorer.bundle.embed(encoded.arrays, rows)[position].astype(np.float32)
        yield table.append_column("embedding", pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]))
