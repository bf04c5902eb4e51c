"""From a job to encoded arrays: the stages that training, comparing and tuning begin with."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from prefect.runtime import flow_run
from pydantic import BaseModel

from fmpipe.batches.arrays import Arrays
from fmpipe.batches.encoding import Encoding
from fmpipe.evaluation.leaks import leak_warnings
from fmpipe.flows.cluster import warehouse_for
from fmpipe.flows.stages import load_events, stage
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.pipeline.check import job_warnings
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import Run, tracked
from fmpipe.results import Rows
from fmpipe.runtime import progress
from fmpipe.storage import cache, durable
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.features import encoder, vocabulary
from fmpipe.warehouse.queries import building

_RECORD = "features.json"


class _Record(BaseModel):
    """Written last, so the arrays beside it are whole."""

    splits: building.Splits
    encoding: Encoding
    leaks: list[str]


@dataclass(frozen=True)
class Features:
    folder: Path
    """It outlives the run, unless another run has the job's cache."""
    scratch: Path
    spec: DataSpec
    rows: Rows
    facts: dict[str, Any]
    """About the data, for MLflow."""
    warnings: list[str]

    @property
    def arrays_folder(self) -> Path:
        return self.folder / "arrays"

    def encoding(self) -> Encoding:
        return _read_record(self.folder).encoding

    def arrays(self) -> Arrays:
        return Arrays.open(self.arrays_folder)

    def checkpoints(self, model: str, *settings: object) -> Path:
        """Discard it once the model is safe."""
        return cache.only(self.folder / "checkpoints" / model, cache.key_of(*settings))

    @contextmanager
    def run(self, registry: Registry, job: Job, name: str, parent: Run | None = None) -> Iterator[Run]:
        """An MLflow run that knows the job and this data."""
        with tracked(registry, name, {"prefect.flow_run": str(flow_run.id)}, parent) as run:
            run.log_job(job, {"data": self.facts, "rows": self.rows.model_dump()})
            yield run


@contextmanager
def built_features(
    job: Job, workspace: Workspace, as_of: date | None, refit: DataSpec | None = None
) -> Iterator[Features]:
    """From the job's definition, or with all labels for training from that of a model to `refit`."""
    spec, shelf = refit or DataSpec.of(job), workspace.cache(job.name) / ("refit" if refit else "train")
    with workspace.scratch() as scratch, cache.held(shelf) as held:
        with warehouse_for(job, scratch / "warehouse", spec) as warehouse:
            log = load_events(warehouse, spec, as_of)
            key = cache.key_of(log.spec, log.fingerprint)
            folder = cache.only(shelf if held else scratch / "features", key)
            if not (folder / _RECORD).exists():
                _build(warehouse, log.spec, bool(refit), folder)
        shutil.rmtree(warehouse.folder)
        record = _read_record(folder)
        splits, facts = record.splits, {"fingerprint": log.fingerprint, "events": log.events, "as_of": as_of}
        facts |= splits.spec.split.model_dump(exclude_none=True)
        warnings = job_warnings(job) + log.warnings + splits.warnings + record.leaks
        yield Features(folder, scratch, splits.spec, splits.rows, facts, warnings)
        if refit:
            cache.discard(folder)


def _build(warehouse: Warehouse, spec: DataSpec, refit: bool, folder: Path) -> None:
    splits = build_queries(warehouse, spec, refit)
    schema_file = fit_vocabulary(warehouse, splits.spec)
    write_arrays(warehouse, schema_file, folder / "arrays")
    leaks = look_for_leaks(spec, schema_file, folder / "arrays")
    draft = folder / "draft"
    draft.write_text(_Record(splits=splits, encoding=_schema(schema_file), leaks=leaks).model_dump_json(), "utf-8")
    for file in (folder / "arrays").iterdir():
        durable.flush(file)
    durable.put_in_place(draft, folder / _RECORD)


@stage
def build_queries(warehouse: Warehouse, spec: DataSpec, refit: bool) -> building.Splits:
    with progress.stage("Building queries"):
        return building.build_training_queries(warehouse, spec, refit)


@stage
def fit_vocabulary(warehouse: Warehouse, spec: DataSpec) -> Path:
    """A schema may hold millions of values, which Prefect would search for futures. So tasks hand on its file."""
    with progress.stage("Fitting features"):
        file = warehouse.folder / "schema.json"
        file.write_text(vocabulary.fit_encoding(warehouse, spec).model_dump_json(), "utf-8")
        return file


@stage
def write_arrays(warehouse: Warehouse, schema_file: Path, folder: Path) -> None:
    with progress.stage("Encoding"):
        encoder.write_arrays(warehouse, _schema(schema_file), folder)


@stage
def look_for_leaks(spec: DataSpec, schema_file: Path, arrays: Path) -> list[str]:
    return leak_warnings(spec.target.kind, _schema(schema_file), Arrays.open(arrays))


def _schema(file: Path) -> Encoding:
    return Encoding.model_validate_json(file.read_bytes())


def _read_record(folder: Path) -> _Record:
    return _Record.model_validate_json((folder / _RECORD).read_bytes())
