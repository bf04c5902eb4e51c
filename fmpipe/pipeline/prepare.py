"""From a job to encoded arrays: the steps that `check`, `train`, `compare`, `tune` and refits begin with."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fmpipe.evaluation.leaks import leak_warnings
from fmpipe.events.hops import with_named_hops
from fmpipe.events.loading import load_events, warnings_of_gaps
from fmpipe.events.log import EventLog
from fmpipe.features.arrays import Arrays
from fmpipe.features.encoder import write_training_arrays
from fmpipe.features.encoding import Encoding
from fmpipe.features.vocabulary import fit_encoding
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.pipeline.findings import save_bad_rows, unchecked_features, unchecked_warnings
from fmpipe.queries.building import Splits, build_training_queries
from fmpipe.queries.kinds import kind_of
from fmpipe.queries.task import QueryKind
from fmpipe.reports.shared_parts import (
    row_counts,
)
from fmpipe.results import Rows
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.storage import cache, files
from fmpipe.storage.forgotten import Forgotten
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.warehouse import Warehouse

_RECORD = "features.json"


class _Record(BaseModel):
    """What was found while the arrays were built. It is written last, so it also shows that they are complete."""

    splits: Splits
    encoding: Encoding
    leaks: list[str]


@dataclass(frozen=True)
class Dataset:
    """A job's labelled queries as arrays on disk, ready for training."""

    folder: Path
    spec: DataSpec
    """With the split as fixed times, and the formats that the cells showed."""
    encoding: Encoding
    rows: Rows
    log: EventLog
    as_of: date | None
    warnings: list[str]
    match_rates: dict[str, float]

    @property
    def arrays_folder(self) -> Path:
        return self.folder / "arrays"

    @cached_property
    def arrays(self) -> Arrays:
        return Arrays.open(self.arrays_folder)

    @property
    def unchecked(self) -> list[str]:
        return unchecked_features(kind_of(self.spec), self.log)

    @property
    def facts(self) -> dict[str, Any]:
        """What an MLflow run records about the data."""
        read = {"fingerprint": self.log.fingerprint, "events": self.log.events, "as_of": self.as_of}
        read["last_day"] = max(self.log.rows_by_day, default=self.log.last_day)  # of any row that the model may know
        return read | self.log.versions | self.spec.split.model_dump(exclude_none=True)

    def checkpoints(self, model: str, *settings: object) -> Path:
        """Return the folder for the checkpoints of a training with these settings. Discard it once that is done."""
        return cache.only(self.folder / "checkpoints" / model, cache.key_of(*settings))


def prepare(
    warehouse: Warehouse,
    spec: DataSpec,
    as_of: date | None = None,
    *,
    refit: bool = False,
    cache_folder: Path | None = None,
    runner: Runner = PLAIN_RUNNER,
) -> Dataset:
    """Load the events, build the queries, fit the encoding and write the arrays.

    With a `cache_folder` the arrays go there, and are reused while the events, the spec and the code stay the same.
    For a `refit`, every label is in the train split.
    """
    _refuse_early_rows(spec)
    kind = kind_of(with_named_hops(warehouse, spec))
    log = runner.step("load-events", load_events, warehouse, kind, as_of)
    kind, span = kind.with_spec(cell_formats=log.cell_formats), f", from {log.first_day} to {log.last_day}"
    runner.log(f"Read {log.events:,} events{span * kind.has_days}.")
    folder = (
        cache.only(cache_folder, cache.key_of(kind.spec, log.fingerprint, warehouse.forgotten))
        if cache_folder
        else warehouse.folder
    )
    if not (folder / _RECORD).exists():
        _build(warehouse, kind, refit, folder, runner)
    record = _Record.model_validate_json((folder / _RECORD).read_bytes())
    runner.log(f"{row_counts(record.splits.rows)} Each has {len(record.encoding.fields)} fields.")
    warnings = _spec_warnings(kind) + log.warnings + warnings_of_gaps(kind, log)
    warnings += record.splits.warnings + record.leaks + unchecked_warnings(kind, log)
    return Dataset(
        folder,
        kind.with_spec(split=record.splits.split).spec,
        record.encoding,
        record.splits.rows,
        log,
        as_of,
        warnings,
        record.splits.match_rates,
    )


@contextmanager
def cached_dataset(
    job: Job, workspace: Workspace, as_of: date | None, runner: Runner, refit: DataSpec | None = None
) -> Iterator[tuple[Dataset, Path]]:
    """Yield the dataset of the job, or of a model to `refit`, and a scratch folder.

    It comes from the job's cache, unless another run is using that.
    """
    spec, folder = refit or DataSpec.of(job), workspace.cache(job.name) / ("refit" if refit else "train")
    with workspace.scratch() as scratch, cache.held(folder) as held:
        folder = folder if held else scratch / "features"
        with open_warehouse(job, workspace, scratch / "warehouse", spec, runner) as warehouse:
            dataset = prepare(warehouse, spec, as_of, refit=bool(refit), cache_folder=folder, runner=runner)
        shutil.rmtree(warehouse.folder)
        yield replace(dataset, warnings=dataset.warnings + save_bad_rows(dataset.log, workspace, job.name)), scratch
        if refit:
            cache.discard(dataset.folder)


@contextmanager
def open_warehouse(job: Job, workspace: Workspace, folder: Path, spec: DataSpec, runner: Runner) -> Iterator[Warehouse]:
    """Yield a warehouse with the job's memory limit, workers and forgotten entities."""
    with runner.workers(job.resources.dask, folder) as workers:
        yield replace(Warehouse.of(job, folder, spec), workers=workers, forgotten=Forgotten.load(workspace, job.name))


def _build(warehouse: Warehouse, kind: QueryKind, refit: bool, folder: Path, runner: Runner) -> None:
    with progress.stage("Building queries"):
        splits = runner.step("build-queries", build_training_queries, warehouse, kind, refit)
    with progress.stage("Fitting features"):
        encoding = runner.step("fit-vocabulary", fit_encoding, warehouse, kind.with_spec(split=splits.split))
    with progress.stage("Encoding"):
        encoding = runner.step("write-arrays", write_training_arrays, warehouse, kind, encoding, folder / "arrays")
    arrays = Arrays.open(folder / "arrays")
    leaks = [] if kind.ranks_items else runner.step("look-for-leaks", leak_warnings, encoding, arrays)
    (folder / "draft").write_text(_Record(splits=splits, encoding=encoding, leaks=leaks).model_dump_json(), "utf-8")
    for file in (folder / "arrays").iterdir() if folder != warehouse.folder else ():  # only a cache outlives the run
        files.flush(file)
    files.put_in_place(folder / "draft", folder / _RECORD)


def _refuse_early_rows(spec: DataSpec) -> None:
    """Refuse a related table that reads the log again, and would see its rows before the log does."""
    events = spec.events
    for name, table in spec.related.items():
        if table.place == events.place and table.time and events.known_at and not table.known_at:
            raise UserError(
                f"related.{name} reads the events again without their known_at, so training may see the future. Add "
                f"known_at = '{events.known_at}', or known_at = '{table.time}' if its columns are known by then."
            )


def _spec_warnings(kind: QueryKind) -> list[str]:
    if not (kind.has_history and kind.spec.features.outcomes and not kind.spec.events.known_at):
        return []
    return [
        "features.outcomes are listed without events.known_at, so each one counts as known at its event's own "
        "time. If they arrive later, training sees the future: name the column that says when."
    ]
