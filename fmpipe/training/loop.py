"""The training loop: validation within an epoch, early stopping, the best checkpoint, and resuming."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fmpipe.features.arrays import Arrays
from fmpipe.inference.predictor import Predictor
from fmpipe.job import Train
from fmpipe.results import Metrics
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.storage import files
from fmpipe.training.process_group import SINGLE_PROCESS, ProcessGroup
from fmpipe.training.stepper import Stepper

MOST_VALIDATION_ROWS = 30_000
"""Validation during training uses a fixed sample of this size. Reported metrics use every row."""


_LEAST_GAIN = 0.002
_STEPS_PER_LOOK = 10
"""How often the clock is read. Processes must agree on it, which makes each wait for the others."""


class Stopped(Exception):
    """Raise this from `on_validation` to abandon a training."""


@dataclass(frozen=True)
class ValidationPoint:
    """One point on the learning curves."""

    step: int
    epoch: float
    train_loss: float
    valid: Metrics
    loss: float
    """The number that checkpoints are chosen by. Lower is better."""
    curve: str


@dataclass(frozen=True)
class Checkpoints:
    """Where one network's training is saved after each validation, and resumed from. Without a `folder`, nowhere."""

    curve: str = "curve"
    folder: Path | None = None
    process_group: ProcessGroup = SINGLE_PROCESS

    @property
    def first_stage(self) -> "Checkpoints":
        return replace(self, curve=f"{self.curve}_first_stage")

    def save(self, stepper: Stepper, **progress: Any) -> None:
        if self.folder and not self.process_group.rank:
            draft = self.folder / "draft"
            with draft.open("wb") as file:
                torch.save({"stepper": stepper.state(), **progress}, file)
            files.put_in_place(draft, self.folder / f"{self.curve}.pt")

    def restore(self, stepper: Stepper) -> dict[str, Any]:
        if not self.folder or not (file := self.folder / f"{self.curve}.pt").exists():
            return {}
        saved: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
        stepper.restore(saved.pop("stepper"))
        return saved


def fit(
    model: Predictor,
    arrays: Arrays,
    settings: Train,
    on_validation: Callable[[ValidationPoint], None],
    checkpoints: Checkpoints,
) -> tuple[float, float]:
    """Train, and leave the best weights in `model.network`. Return the epochs run, and those up to the best weights."""
    if part := model.network.first_stage():
        fit(replace(model, network=part), arrays, settings, on_validation, checkpoints.first_stage)
    stepper, valid = (
        Stepper(model, arrays, settings, checkpoints.process_group),
        arrays.sample("valid", MOST_VALIDATION_ROWS),
    )
    saved = checkpoints.restore(stepper)
    points, best_weights = [ValidationPoint(**point) for point in saved.get("points", [])], saved.get("best", {})
    for point in points:
        on_validation(point)
    intervals = _train_intervals(stepper, points[-1].epoch if points else 0.0)
    while not _has_stalled(points, settings, model.objective.criterion) and (interval := next(intervals, None)):
        (epoch, train_loss), checkpoint = interval, stepper.checkpoint()
        checkpoint.choose(arrays, valid)
        predictions = checkpoints.process_group.predictions(partial(checkpoint.predict, arrays), valid)
        _refuse_divergence(epoch, train_loss + model.objective.scores(predictions).sum())
        metrics = model.objective.metrics(predictions, arrays.truth(valid))
        points.append(
            ValidationPoint(
                stepper.steps,
                epoch,
                train_loss,
                metrics,
                selection_loss(metrics, settings, model.objective.criterion),
                checkpoints.curve,
            )
        )
        if _points_since_best(points):
            stepper.rate *= settings.plateau_factor
        else:
            best_weights = copy.deepcopy(checkpoint.network.state_dict())
        checkpoints.save(stepper, points=[asdict(point) for point in points], best=best_weights)
        on_validation(points[-1])
    model.network.load_state_dict(best_weights)
    progress.report("Training", 1, 1, f"{points[-1].epoch:.1f} epochs")
    return points[-1].epoch, points[-1 - _points_since_best(points)].epoch


def train_on(model: Predictor, arrays: Arrays, settings: Train) -> None:
    """Go on from the network's weights for `settings.epochs`, without validation."""
    stepper = Stepper(model, arrays, settings)
    for interval in _train_intervals(stepper, 0.0):
        _refuse_divergence(*interval)
    model.network.load_state_dict(stepper.checkpoint().network.state_dict())
    progress.report("Training", 1, 1)


def _points_since_best(points: list[ValidationPoint]) -> int:
    """Return how many validations have followed the best one."""
    return len(points) - 1 - int(np.argmin([point.loss for point in points])) if points else 0


def _has_stalled(points: list[ValidationPoint], settings: Train, criterion: str) -> bool:
    """Whether the last validations together have gained too little to tell from noise."""
    losses, patience = [point.loss for point in points], settings.patience
    if len(losses) <= patience:
        return False
    before = min(losses[:-patience])
    return before - min(losses) <= _LEAST_GAIN * abs(1 - before if criterion == "ndcg" else before)


def _refuse_divergence(epoch: float, number: float) -> None:
    if not math.isfinite(number):
        raise UserError(f"Training diverged in epoch {math.ceil(epoch)}. Lower train.learning_rate.")


def selection_loss(valid: Metrics, settings: Train, criterion: str) -> float:
    if settings.select_by == "auc" and "auc" in valid:
        return 1 - valid["auc"]
    return 1 - valid[criterion] if criterion == "ndcg" else valid[criterion]


def _train_intervals(stepper: Stepper, done: float) -> Iterator[tuple[float, float]]:
    """Train on from `done` epochs. Before each validation, yield the epochs done and the mean loss since the last.

    It ends early once `minutes` have passed.
    """
    settings, began = stepper.settings, time.monotonic()

    def is_late(steps: int) -> bool:
        if not settings.minutes or steps % _STEPS_PER_LOOK:
            return False
        own = torch.tensor(float(time.monotonic() - began > 60 * settings.minutes), device=stepper.model.device)
        return stepper.process_group.mean(own) > 0

    for number in range(int(done), settings.epochs):
        epoch, note = stepper.epoch(number), f"epoch {number + 1} of at most {settings.epochs}"
        for interval in np.array_split(np.arange(epoch.batches), min(settings.checks_per_epoch, epoch.batches)):
            if (reached := number + (int(interval[-1]) + 1) / epoch.batches) <= done:
                continue
            total = torch.zeros((), device=stepper.model.device)
            for position, loss in enumerate(stepper.run(map(epoch.plan, interval)), start=int(interval[0])):
                progress.report("Training", position, epoch.batches, note)
                total += loss
                if is_late(stepper.steps):
                    mean = stepper.process_group.mean(total) / (position + 1 - int(interval[0]))
                    yield number + (position + 1) / epoch.batches, mean
                    return
            yield reached, stepper.process_group.mean(total) / len(interval)
