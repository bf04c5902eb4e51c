"""Prepare, fit, evaluate and register a new `@challenger`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from fmpipe.evaluation.evaluate import Evaluation, evaluate
from fmpipe.events.store import EventStore
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.devices import choose_device
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import notices
from fmpipe.pipeline.bad_rows import save_bad_rows
from fmpipe.pipeline.findings import model_warnings, training_report
from fmpipe.pipeline.fit import fit
from fmpipe.pipeline.refit import scoring_model
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import Run, tracked
from fmpipe.reports.views import logged
from fmpipe.results import Learned, Seconds, TrainResult
from fmpipe.runtime.errors import SlowerTraining, UserError, collected
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.runtime.terms import option
from fmpipe.session import Dataset, Session
from fmpipe.storage import cache
from fmpipe.storage.workspace import Workspace
from fmpipe.training.loop import ValidationPoint


@dataclass(frozen=True)
class Fitted:
    bundle: Path
    manifest: Manifest
    epochs: float
    seconds: float
    points: list[ValidationPoint]
    checkpoints: Path
    warnings: list[str]


def train(
    job: Job,
    workspace: Workspace,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
    store: EventStore | None = None,
) -> TrainResult:
    """Train the job's model and register it as the challenger."""
    began = time.perf_counter()
    with cached_dataset(job, workspace, as_of, runner, store) as (dataset, scratch):
        warnings, prepared = runner.warn(notices(job.model) + dataset.warnings), time.perf_counter()
        with training_run(job, workspace, dataset, job.model.name, runner) as run:
            warnings = warnings + runner.warn(run.artifact_warnings())
            fitted = runner.step("fit-model", fit_model, job, dataset, run, scratch)
            runner.log(f"Fitted {job.model.name} for {fitted.epochs:.3g} epochs in {fitted.seconds:.0f} s.")
            evaluation, learned, version, report = evaluate_and_register(job, fitted, dataset, run, scratch, runner)
        cache.discard(fitted.checkpoints)
    warnings += runner.warn(fitted.warnings + model_warnings(dataset, evaluation))
    seconds = Seconds(features=prepared - began, fit=fitted.seconds, total=time.perf_counter() - began)
    own = {"version": version, "run_id": run.id, "epochs": fitted.epochs, "learned": learned, "warnings": warnings}
    return logged(runner, _result(fitted.manifest, dataset, evaluation, **own, seconds=seconds, report=report))


def trial(
    job: Job, workspace: Workspace, sample: float, as_of: date | None = None, runner: Runner = PLAIN_RUNNER
) -> TrainResult:
    """Train and evaluate on a share of the entities. Nothing is refitted, tracked or registered."""
    if not 0 < sample <= 1:
        raise UserError(f"{option('sample', sample)}: give a share above 0, and up to 1.")
    began, points = time.perf_counter(), list[ValidationPoint]()
    with Session.of_job(job, workspace, runner) as session:
        dataset = session.dataset(DataSpec.of(job).model_copy(update={"sample": sample}), as_of, profiled=False)
        prepared = time.perf_counter()
        bundle, epochs = runner.step(
            "fit-model", fit, job, dataset, points.append, None, workspace.rendezvous(job.name)
        )
        fitted, manifest = time.perf_counter(), bundle.manifest
        evaluation, report = (
            runner.step("evaluate-model", evaluate, bundle, dataset.arrays),
            workspace.report(job.name, "trial"),
        )
        html = training_report(f"{job.name}, a trial: {job.model.name}", points, evaluation, manifest.learned, dataset)
        report.write_text(html, encoding="utf-8")
    seconds = Seconds(features=prepared - began, fit=fitted - prepared, total=time.perf_counter() - began)
    warnings = runner.warn(notices(job.model) + dataset.warnings + model_warnings(dataset, evaluation))
    own = {"version": None, "run_id": "", "epochs": epochs, "learned": manifest.learned, "warnings": warnings}
    return logged(runner, _result(manifest, dataset, evaluation, **own, seconds=seconds, report=report))


def _result(manifest: Manifest, dataset: Dataset, evaluation: Evaluation, **own: Any) -> TrainResult:
    found = dict(evaluation.drift.result(manifest)) | own | {"epochs": round(own["epochs"], 2)}
    targets = evaluation.drift.target_results(manifest)
    return TrainResult(**found, model=manifest.model, rows=dataset.rows, targets=targets, unchecked=dataset.unchecked)


@contextmanager
def cached_dataset(
    job: Job,
    workspace: Workspace,
    as_of: date | None,
    runner: Runner,
    store: EventStore | None = None,
) -> Iterator[tuple[Dataset, Path]]:
    """Yield the dataset of the job, and a scratch folder.

    It comes from the job's cache, unless another run is using that.
    """
    folder = workspace.cache(job.name) / "train"
    with Session.of_job(job, workspace, runner, store) as session, cache.held(folder) as held:
        dataset = session.dataset(DataSpec.of(job), as_of, refit=job.refits, cache_folder=folder if held else None)
        yield (
            replace(dataset, notes=dataset.notes + save_bad_rows(dataset.log, workspace, job.name)),
            session.new_folder(),
        )


@contextmanager
def training_run(
    job: Job, workspace: Workspace, dataset: Dataset, name: str, runner: Runner, parent: Run | None = None
) -> Iterator[Run]:
    """Yield an MLflow run that records the job's settings and its data."""
    registry = parent.registry if parent else Registry(workspace, job.name)
    with tracked(registry, name, {"prefect.flow_run": runner.run_id}, parent) as run:
        run.log_job(job, {"data": dataset.facts, "rows": dataset.rows.model_dump()})
        yield run


def fit_model(job: Job, dataset: Dataset, run: Run, scratch: Path) -> Fitted:
    """Fit with checkpoints, log the learning curves, and save the bundle under `scratch`."""
    began, points = time.perf_counter(), []

    def on_validation(point: ValidationPoint) -> None:
        points.append(point)
        run.log_validation(point)

    checkpoints = dataset.checkpoints(job.model.name, job.model, job.train, choose_device(job.train.device))
    resumed = (
        ["Training resumed from the last checkpoint of a run that did not finish."]
        if any(checkpoints.glob("*.pt"))
        else []
    )
    with collected(SlowerTraining) as slower:
        bundle, epochs = fit(job, dataset, on_validation, checkpoints, run.registry.workspace.rendezvous(job.name))
    run.log_metrics({"epochs": epochs})
    folder = bundle.save(scratch / job.model.name / "bundle")
    return Fitted(folder, bundle.manifest, epochs, time.perf_counter() - began, points, checkpoints, resumed + slower)


def evaluate_and_register(
    job: Job, fitted: Fitted, dataset: Dataset, run: Run, scratch: Path, runner: Runner
) -> tuple[Evaluation, Learned, int, Path]:
    """Return the evaluation, what the model that scores has learned from, its version, and the path of its report.

    The model is read back from disk, so that the metrics are those of what gets registered.
    """
    validated = Bundle.load(fitted.bundle, job.train.device)
    evaluation = runner.step("evaluate-model", evaluate, validated, dataset.arrays, dataset.profiles)
    run.log_evaluation(evaluation.drift)
    bundle, drift = runner.step("refit-model", scoring_model, job, validated, dataset, evaluation.drift)
    drift.save(folder := bundle.save(fitted.bundle.parent / "scoring" / "bundle"))
    run.log_params({"learned": (learned := bundle.manifest.learned).model_dump()})
    version = runner.step("register-model", run.register, folder, scratch)
    report = runner.step("write-report", _write_report, fitted, evaluation, learned, dataset, run, version)
    return evaluation, learned, version, report


def _write_report(
    fitted: Fitted, evaluation: Evaluation, learned: Learned, dataset: Dataset, run: Run, version: int
) -> Path:
    registry = run.registry
    title = f"{registry.name}, version {version}: {fitted.manifest.model}"
    html = training_report(title, fitted.points, evaluation, learned, dataset)
    run.log_report(html)
    file = registry.workspace.report(registry.name, f"version-{version}")
    file.write_text(html, encoding="utf-8")
    return file
