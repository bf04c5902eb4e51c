"""What there is to tell about a trained model: its warnings and its report."""

from fmpipe.evaluation.evaluate import Evaluation
from fmpipe.evaluation.unchecked import importance_warnings
from fmpipe.inference.bundle import Manifest
from fmpipe.reports.model import model_report, split_grid
from fmpipe.reports.shared_parts import learned_line, unchecked_lines
from fmpipe.results import Learned
from fmpipe.session import Dataset
from fmpipe.targets.catalog import OBJECTIVES
from fmpipe.training.loop import ValidationPoint


def model_warnings(dataset: Dataset, evaluation: Evaluation) -> list[str]:
    """Warn if the model loses to a rule, or depends much on a feature that cannot be checked for leaks."""
    suspects = importance_warnings(dataset.task, dataset.log, evaluation.drift.importance)
    return evaluation.warnings(OBJECTIVES[dataset.spec.target.kind].criterion) + suspects


def training_report(
    title: str,
    manifest: Manifest,
    points: list[ValidationPoint],
    evaluation: Evaluation,
    learned: Learned,
    dataset: Dataset,
) -> str:
    arrays, warnings = dataset.arrays, dataset.warnings + model_warnings(dataset, evaluation)
    notes = [
        learned_line(learned),
        *unchecked_lines(dataset.unchecked),
        *(f"Warning: {warning}" for warning in warnings),
    ]
    splits = split_grid(dataset.spec, dataset.rows, dataset.log.first_day, dataset.log.last_day)
    return model_report(title, manifest, points, evaluation, arrays.truth(arrays.rows("test")), [splits, *notes])
