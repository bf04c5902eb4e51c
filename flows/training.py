"""Features, windows, training, evaluation and a new `@challenger`."""

import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from prefect import flow

from fmpipe.evaluation.evaluate import Evaluation, evaluate
from fmpipe.flows.features import Features, built_features
from fmpipe.flows.stages import stage, warn
from fmpipe.inference.bundle import Bundle, read_manifest
from fmpipe.inference.devices import choose_device
from fmpipe.job import Job
from fmpipe.models.catalog import notices
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import Run
from fmpipe.reports.model import model_report
from fmpipe.results import Seconds, TrainResult
from fmpipe.runtime import progress
from fmpipe.storage import cache
from fmpipe.storage.workspace import Workspace
from fmpipe.training import trainer
from fmpipe.training.loop import ValidationPoint


@dataclass(frozen=True)
class Fitted:
    bundle: Path
    epochs: float
    seconds: float
    points: list[ValidationPoint]
    checkpoints: Path
    resumed: bool


@stage
def fit_model(job: Job, features: Features, run: Run) -> Fitted:
    began, points = time.perf_counter(), []

    def note(point: ValidationPoint) -> None:
        points.append(point)
        run.log_validation(point)

    checkpoints = features.checkpoints(job.model.name, job.model, job.train, choose_device(job.train.device))
    resumed, rendezvous = any(checkpoints.glob("*.pt")), run.registry.workspace.rendezvous(job.name)
    bundle, epochs = trainer.train_bundle(
        job, features.spec, features.encoding(), features.arrays_folder, note, checkpoints, rendezvous
    )
    run.log_metrics({"epochs": epochs})
    folder = bundle.save(features.scratch / job.model.name / "bundle")
    return Fitted(folder, epochs, time.perf_counter() - began, points, checkpoints, resumed)


@stage
def evaluate_model(fitted: Fitted, features: Features, device: str, run: Run) -> Evaluation:
    """The model is read back from disk, so the metrics are those of what gets registered."""
    found = evaluate(Bundle.load(fitted.bundle, device), features.arrays())
    found.profile.save(fitted.bundle)
    run.log_metrics({**found.metrics.model_dump(), "baseline": found.baseline.model_dump()})
    run.log_json("importance.json", found.profile.importance)
    return found


@stage
def register_model(run: Run, bundle: Path, scratch: Path, refit_of: int | None = None) -> int:
    with progress.stage("Registering"):
        return run.register(bundle, scratch, refit_of)


@stage
def write_report(fitted: Fitted, found: Evaluation, features: Features, run: Run, version: int) -> Path:
    manifest, arrays, registry = read_manifest(fitted.bundle), features.arrays(), run.registry
    title, labels = f"{registry.name}, version {version}: {manifest.model}", arrays.label[arrays.rows("test")]
    html = model_report(title, manifest.objective, manifest.encoding.classes, fitted.points, found, labels)
    run.log_report(html)
    file = registry.workspace.report(registry.name, f"version-{version}")
    file.write_text(html, encoding="utf-8")
    return file


@flow(name="train", flow_run_name="train {job.name}", persist_result=False)
def train(job: Job, workspace: Path, as_of: date | None = None) -> TrainResult:
    """Train the job's model and register it as the challenger."""
    began = time.perf_counter()
    registry = Registry(Workspace(workspace), job.name)
    with built_features(job, registry.workspace, as_of) as features:
        warnings, built = warn(notices(job.model) + features.warnings), time.perf_counter()
        with features.run(registry, job, job.model.name) as run:
            fitted = fit_model(job, features, run)
            found = evaluate_model(fitted, features, job.train.device, run)
            version = register_model(run, fitted.bundle, features.scratch)
            report = write_report(fitted, found, features, run, version)
        cache.discard(fitted.checkpoints)
    warnings += warn(["Training resumed from the last checkpoint of a run that did not finish."] * fitted.resumed)
    return TrainResult(
        version=version,
        model=job.model.name,
        run_id=run.id,
        rows=features.rows,
        metrics=found.metrics,
        baseline=found.baseline,
        importance=found.profile.importance,
        epochs=round(fitted.epochs, 2),
        seconds=Seconds(features=built - began, fit=fitted.seconds, total=time.perf_counter() - began),
        report=report,
        warnings=warnings,
    )
