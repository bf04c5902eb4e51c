"""From a dataset to a trained model. Nothing here uses MLflow."""

from collections.abc import Callable
from pathlib import Path

from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.bundle_format import FORMAT_VERSION
from fmpipe.inference.devices import choose_device
from fmpipe.job import Job
from fmpipe.models.catalog import CATALOG, settings_for
from fmpipe.objectives.catalog import fit_objective
from fmpipe.objectives.objective import Objective
from fmpipe.pipeline.prepare import Dataset
from fmpipe.training.launch import launch
from fmpipe.training.loop import ValidationPoint
from fmpipe.training.training_spec import TrainingSpec

SMALL_DATA = 100_000
"""With fewer training queries, three networks are averaged: one depends much on its seed, and is quick to train."""


def fit(
    job: Job,
    dataset: Dataset,
    on_validation: Callable[[ValidationPoint], None] = lambda point: None,
    checkpoints: Path | None = None,
    rendezvous: Path | None = None,
) -> tuple[Bundle, float]:
    """Train the job's model. Return it, and the mean number of epochs that its networks ran.

    Training resumes from any files in `checkpoints`. Other hosts look for the work in `rendezvous`.
    """
    log = dataset.log
    window_days = job.model.window * log.entities * ((log.last_day - log.first_day).days + 1) / log.events
    manifest = Manifest(
        spec=dataset.spec,
        encoding=dataset.encoding,
        objective=_objective(job.model.name, dataset),
        model=job.model.name,
        settings=settings_for(job.model).model_dump(),
        members=job.train.ensemble or (3 if dataset.rows.train < SMALL_DATA else 1),
        train=job.train,
        log_start=log.first_day,
        window_days=window_days * CATALOG[job.model.name].network_class.reads_history,
    )
    training = TrainingSpec(manifest=manifest, arrays=dataset.arrays_folder, checkpoints=checkpoints)
    if job.train.processes * job.train.hosts > 1:
        return launch(training, on_validation, rendezvous)
    return training.run(choose_device(job.train.device), on_validation)


def refit(original: Manifest, version: int, dataset: Dataset, device: str) -> Bundle:
    """Train `version` again from the start on `dataset`, for as many epochs as its best checkpoint took."""
    changes = {"spec": dataset.spec, "encoding": dataset.encoding, "objective": _objective(original.model, dataset)}
    manifest = original.model_copy(
        update=changes | {"refit_of": version, "format_version": FORMAT_VERSION, "log_start": dataset.log.first_day}
    )
    checkpoints = dataset.checkpoints(original.model, original, choose_device(device))
    training = TrainingSpec(manifest=manifest, arrays=dataset.arrays_folder, checkpoints=checkpoints)
    return training.run(choose_device(device), lambda point: None)[0]


def _objective(model: str, dataset: Dataset) -> Objective:
    return fit_objective(dataset.spec.target.kind, dataset.arrays, unit_range=CATALOG[model].network_class.unit_range)
