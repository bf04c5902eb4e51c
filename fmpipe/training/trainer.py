"""From a folder of arrays to a trained bundle."""

from collections.abc import Callable
from pathlib import Path

from fmpipe.batches.arrays import Arrays
from fmpipe.batches.encoding import Encoding
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.devices import choose_device
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import CATALOG, settings_for
from fmpipe.objectives.objective import Objective
from fmpipe.training.launch import launch
from fmpipe.training.loop import ValidationPoint
from fmpipe.training.training_spec import TrainingSpec

SMALL_DATA = 100_000
"""With fewer training queries one network depends much on its seed and is quick to train, so three are averaged."""


def train_bundle(
    job: Job,
    spec: DataSpec,
    encoding: Encoding,
    arrays: Path,
    on_validation: Callable[[ValidationPoint], None] = lambda point: None,
    checkpoints: Path | None = None,
    rendezvous: Path | None = None,
) -> tuple[Bundle, float]:
    """The bundle, and the number of epochs that a member ran. Other hosts look for the work in `rendezvous`."""
    manifest = Manifest(
        spec=spec,
        encoding=encoding,
        objective=_objective(job.model.name, spec, arrays),
        model=job.model.name,
        settings=settings_for(job.model).model_dump(),
        members=job.train.ensemble or (3 if len(Arrays.open(arrays).rows("train")) < SMALL_DATA else 1),
        train=job.train,
    )
    training_spec = TrainingSpec(manifest=manifest, arrays=arrays, checkpoints=checkpoints)
    if job.train.processes * job.train.hosts > 1:
        return launch(training_spec, on_validation, rendezvous)
    return training_spec.run(choose_device(job.train.device), on_validation)


def refit_bundle(
    original: Manifest,
    version: int,
    spec: DataSpec,
    encoding: Encoding,
    arrays: Path,
    device: str,
    checkpoints: Path | None = None,
) -> Bundle:
    """Train `version` anew on arrays whose every label is for training, for as long as its best checkpoint took."""
    changes = {"spec": spec, "encoding": encoding, "objective": _objective(original.model, spec, arrays)}
    manifest = original.model_copy(update=changes | {"refit_of": version})
    training_spec = TrainingSpec(manifest=manifest, arrays=arrays, checkpoints=checkpoints)
    return training_spec.run(choose_device(device), lambda point: None)[0]


def _objective(model: str, spec: DataSpec, arrays: Path) -> Objective:
    return Objective.fit(spec.target.kind, Arrays.open(arrays), unit_range=CATALOG[model].unit_range)
