"""The sequence from tables to arrays, which commands, notebooks, the gate and the pyfunc model all run."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from fmpipe.evaluation.leaks import leak_warnings
from fmpipe.evaluation.unchecked import unchecked_features, unchecked_warnings
from fmpipe.events.implied import with_implied_keys
from fmpipe.events.log import EventLog
from fmpipe.events.profile import Profile
from fmpipe.events.row_cache import Notes, RowCache
from fmpipe.events.store import EventStore, Logs
from fmpipe.events.stored_rows import Reach
from fmpipe.features.arrays import SPLITS, Arrays
from fmpipe.features.encoder import write_refit_arrays, write_training_arrays
from fmpipe.features.encoding import Encoding
from fmpipe.features.fitting import fit_encoding
from fmpipe.features.treated import treatment_warnings
from fmpipe.features.vocabulary import with_later_values
from fmpipe.job import Job, Resources, Split
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import NO_PATH
from fmpipe.queries.building import Queries, Splits, training_queries
from fmpipe.queries.task import Task
from fmpipe.reports.shared_parts import row_counts
from fmpipe.results import Rows
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.storage import cache, files
from fmpipe.storage.forgotten import Forgotten
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.frames import Frame, FrameTable
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Warehouse
from fmpipe.tasks import task_of

_RECORD, _REFIT_ARRAYS = "features.json", "refit-arrays"


class _Record(BaseModel):
    """What was found while the arrays were built. It is written last, so it also shows that they are complete."""

    splits: Splits
    encoding: Encoding
    leaks: dict[str, float]
    refit_encoding: Encoding


@dataclass(frozen=True)
class Dataset:
    """A job's labelled queries as arrays on disk, ready for training."""

    folder: Path
    task: Task
    """With the split as fixed times, and the formats that the cells showed."""
    encoding: Encoding
    rows: Rows
    log: EventLog
    as_of: date | None
    notes: list[str]
    """The warnings, apart from those of `leaks`."""
    leaks: dict[str, float]
    match_rates: dict[str, float]
    refit_encoding: Encoding
    """With the categories that came after the training period, if a refit was prepared."""
    refit_split: Split

    @property
    def spec(self) -> DataSpec:
        return self.task.spec

    @property
    def warnings(self) -> list[str]:
        return self.notes + leak_warnings(self.leaks, self.encoding) + unchecked_warnings(self.task, self.log)

    @property
    def arrays_folder(self) -> Path:
        return self.folder / "arrays"

    @cached_property
    def arrays(self) -> Arrays:
        return Arrays.open(self.arrays_folder)

    @cached_property
    def refit_arrays(self) -> Arrays:
        """The same queries in `refit_encoding`."""
        return self.arrays if self.refit_encoding == self.encoding else Arrays.open(self.folder / _REFIT_ARRAYS)

    @property
    def unchecked(self) -> list[str]:
        return unchecked_features(self.task, self.log)

    @property
    def profiles(self) -> list[Profile]:
        """What training saw of each table, up to its last whole day."""
        end = min(self.log.coverage.last_known_day or self.log.last_day, self.as_of or date.max)
        return [
            each.before(min(end, max(each.days, default=end)) if each.view != "whole" else end)
            for each in self.log.profiles
        ]

    @property
    def facts(self) -> dict[str, Any]:
        """What an MLflow run records about the data."""
        read = {"fingerprint": self.log.fingerprint, "events": self.log.events, "as_of": self.as_of}
        read["last_day"] = max(self.log.rows_by_day, default=self.log.last_day)  # of any row that the model may know
        return read | self.log.versions | self.spec.split.model_dump(exclude_none=True)

    def checkpoints(self, model: str, *settings: object) -> Path:
        """Return the folder for the checkpoints of a training with these settings. Discard it once that is done."""
        return cache.only(self.folder / "checkpoints" / model, cache.key_of(*settings))


@dataclass(frozen=True)
class Session:
    """All that one run reads comes from its store, so it sees each table as of one moment."""

    scratch: Path
    store: EventStore
    resources: Resources = field(default_factory=Resources)
    runner: Runner = PLAIN_RUNNER
    forgotten: Forgotten = field(default_factory=Forgotten)

    @classmethod
    @contextmanager
    def of_job(
        cls, job: Job, workspace: Workspace, runner: Runner = PLAIN_RUNNER, store: EventStore | None = None
    ) -> Iterator[Self]:
        """Yield the session of a command. The commands of one run share their `store`."""
        with workspace.scratch() as scratch:
            store = store or EventStore(Snapshot(scratch, job.resources.memory_limit))
            yield cls(scratch, store, job.resources, runner, Forgotten.load(workspace, job.name))

    @classmethod
    @contextmanager
    def of_frames(cls, frames: Mapping[str, tuple[str, Frame]], resources: Resources | None = None) -> Iterator[Self]:
        """Yield a session without a workspace. `frames` have names, and stand in for tables by the key of the path."""
        resources = resources or Resources()
        with scratch_in() as scratch:
            given = {key: FrameTable(frame, name, scratch) for key, (name, frame) in frames.items()}
            yield cls(scratch, EventStore(Snapshot(scratch, resources.memory_limit, given)), resources)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    @contextmanager
    def warehouse(self, spec: DataSpec) -> Iterator[Warehouse]:
        """Yield an empty warehouse, which is removed after the block."""
        folder, limit = self.new_folder(), self.resources.memory_limit
        with self.runner.workers(self.resources.dask, folder) as workers:
            yield Warehouse(folder, spec.events.timezone, limit, workers, forgotten=self.forgotten)
        shutil.rmtree(folder)

    def task(self, spec: DataSpec) -> Task:
        """Return the task of a job that is yet to be trained. Only headers are read."""
        with self.warehouse(spec) as warehouse:
            return task_of(with_implied_keys(warehouse, self.store.snapshot, spec))

    def check_inputs(self, task: Task) -> str | None:
        """Refuse missing files and columns, from headers alone. Return why `daily` would read all events, if so."""
        with self.warehouse(task.spec) as warehouse:
            read_whole = self.store.check_columns(warehouse, task.schema)
            for table in task.other_tables:
                self.store.check_columns(warehouse, table)
            for seam in (task.sampler, task.target):
                seam.check_inputs(warehouse, self.store.snapshot, task.schema)
        return read_whole

    @contextmanager
    def load(
        self, task: Task, as_of: date | None = None, reach: Reach | None = None, profiled: bool = False
    ) -> Iterator[Logs]:
        """Yield the task's tables as they were known before `as_of`: the rows within `reach`, or else all.

        If `profiled`, they come with the profiles that the guards compare.
        """
        with self.warehouse(task.spec) as warehouse:
            yield self.runner.step("load-events", self._load, warehouse, task, as_of, reach, profiled)

    def notes(self, task: Task, use: str, as_of: date | None, ahead: timedelta = timedelta(0)) -> Notes | None:
        """Read the new events. Return the notes for `use`, or None if every day must be worked out anew."""
        if not self.store.cache:
            return None
        known = len(self.store.caches)
        rows = self.runner.step("read-new-events", self._read_new, task)
        if rows and len(self.store.caches) > known:
            self.runner.log(
                f"Parts of the events: {rows.parts_read:,} read, {rows.parts - rows.parts_read:,} from the cache."
            )
        return rows.notes(use, ahead) if rows and not as_of else None  # with as_of, old rows come into sight

    def dataset(
        self,
        spec: DataSpec,
        as_of: date | None = None,
        *,
        refit: bool = False,
        cache_folder: Path | None = None,
        profiled: bool = True,
    ) -> Dataset:
        """Load the events, build the queries, fit the encoding and write the arrays."""
        with self.load(task := self.task(spec), as_of, profiled=profiled) as logs:
            return self.dataset_of(task, logs, as_of, refit=refit, cache_folder=cache_folder)

    def dataset_of(
        self,
        task: Task,
        logs: Logs,
        as_of: date | None = None,
        *,
        refit: bool = False,
        cache_folder: Path | None = None,
    ) -> Dataset:
        """Return the dataset of loaded tables. For a `refit`, the queries are also encoded with later categories.

        With a `cache_folder` the arrays go there, and are reused while the events, the spec and the code stay the same.
        """
        _refuse_early_rows(task.spec)
        log, task = logs.log, task.with_spec(cell_formats=logs.log.cell_formats)
        span = f", from {log.first_day} to {log.last_day}" if task.has_days else ""
        self.runner.log(f"Read {log.events:,} events{span}.")
        key = cache.key_of(task.spec, log.fingerprint, self.forgotten, refit)
        folder = cache.only(cache_folder, key) if cache_folder else self.new_folder()
        if not (folder / _RECORD).exists():
            self._build(task, logs, refit, folder, is_kept=bool(cache_folder))
        record = _Record.model_validate_json((folder / _RECORD).read_bytes())
        splits, encoding = record.splits, record.encoding
        self.runner.log(f"{row_counts(splits.rows)} Each has {len(encoding.fields)} fields.")
        notes = _spec_warnings(task) + log.warnings + task.gap_warnings(log) + splits.warnings
        task = task.with_spec(split=splits.split, targets=splits.targets, stride=splits.stride)
        found = record.leaks, splits.match_rates, record.refit_encoding, splits.after_everything
        return Dataset(folder, task, encoding, splits.rows, log, as_of, notes, *found)

    def _read_new(self, task: Task) -> RowCache | None:
        """The run's first read also fetches the tables that scoring reads next."""
        with self.warehouse(task.spec) as warehouse:
            if not self.store.caches:
                self.store.fetch(warehouse, [task.schema, *task.other_tables], task.lookups)
            return self.store.cached(warehouse, task.schema)

    def _load(self, warehouse: Warehouse, task: Task, as_of: date | None, reach: Reach | None, profiled: bool) -> Logs:
        tables, lookups = task.other_tables, task.lookups
        if reach and reach.labels_only:
            tables, lookups = task.label_tables, []
        with progress.stage("Reading events"):
            self.store.fetch(warehouse, [task.schema, *tables], lookups)
            views = task_of(task.spec.for_scoring()).schema.views if profiled else []
            logs = self.store.load(warehouse, task.schema, tables, as_of, reach, views)
            for lookup in lookups if views else ():
                logs.log.profiles.extend(self.store.profile(logs.warehouse, lookup, task.spec.features.numeric))
        with logs.warehouse.connect() as db:
            task.target.completeness(logs.log).create_macros(db, logs.log.coverage)
        return logs

    def _build(self, task: Task, logs: Logs, refit: bool, folder: Path, is_kept: bool) -> None:
        step, arrays = self.runner.step, folder / "arrays"
        with progress.stage("Building queries"):
            queries, splits = step("build-queries", training_queries, task, logs)
        with progress.stage("Fitting features"):
            encoding = step("fit-vocabulary", fit_encoding, queries)
        with progress.stage("Encoding"):
            encoding = step("write-arrays", write_training_arrays, queries, encoding, arrays)
            later = step("prepare-refit", _prepare_refit, queries, encoding, folder) if refit else encoding
        splits = _as_weighted(splits, written := Arrays.open(arrays))
        leaks = step("look-for-leaks", queries.task.target.leaks, encoding, written)
        record = _Record(splits=splits, encoding=encoding, leaks=leaks, refit_encoding=later)
        (folder / "draft").write_text(record.model_dump_json(), "utf-8")
        for file in folder.glob("*arrays/*") if is_kept else ():
            files.flush(file)
        files.put_in_place(folder / "draft", folder / _RECORD)


def _as_weighted(splits: Splits, arrays: Arrays) -> Splits:
    """Return the splits without the queries that a treatment has touched."""
    counts, warnings = {name: len(arrays.rows(name)) for name in SPLITS}, treatment_warnings(arrays)
    if empty := next((name for name in SPLITS if not counts[name]), None):
        raise UserError(" ".join([f"[treatment] leaves the {empty} split no label.", *warnings]))
    return replace(splits, rows=Rows(**counts), warnings=splits.warnings + warnings)


def _prepare_refit(queries: Queries, encoding: Encoding, folder: Path) -> Encoding:
    if (later := with_later_values(queries, encoding)) != encoding:
        write_refit_arrays(queries, later, folder / "arrays", folder / _REFIT_ARRAYS)
    return later


def _refuse_early_rows(spec: DataSpec) -> None:
    """Refuse a related table that reads the log again, and would see its rows before the log does."""
    events = spec.events
    for name, table in spec.related.items():
        if events.path == NO_PATH or table.place != events.place:
            continue
        if table.time and events.known_at and not table.known_at:
            raise UserError(
                f"related.{name} reads the events again without their known_at, so training may see the future. Add "
                f"known_at = '{events.known_at}', or known_at = '{table.time}' if its columns are known by then."
            )


def _spec_warnings(task: Task) -> list[str]:
    if not (task.sampler.has_history and task.spec.features.outcomes and not task.spec.events.known_at):
        return []
    return [
        "features.outcomes are listed without events.known_at, so each one counts as known at its event's own "
        "time. If they arrive later, training sees the future: name the column that says when."
    ]
