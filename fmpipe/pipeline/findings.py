"""What there is to tell about a trained model: its warnings and its report."""

from fmpipe.evaluation.evaluate import Evaluation
from fmpipe.evaluation.unchecked import importance_warnings
from fmpipe.reports.model import model_report
from fmpipe.reports.shared_parts import learned_line, unchecked_lines
from fmpipe.results import Learned
from fmpipe.session import Dataset
from fmpipe.training.loop import ValidationPoint


def model_warnings(dataset: Dataset, evaluation: Evaluation) -> list[str]:
    """Warn if the model loses to a rule, or depends much on a feature that cannot be checked for leaks."""
    suspects = importance_warnings(dataset.task, dataset.log, evaluation.drift.importance)
    return evaluation.warnings + suspects


def training_report(
    title: str,
    points: list[ValidationPoint],
    evaluation: Evaluation,
    learned: Learned,
    dataset: Dataset,
) -> str:
    warnings = dataset.warnings + model_warnings(dataset, evaluation)
    notes = [
        learned_line(learned),
        *unchecked_lines(dataset.unchecked),
        *(f"Warning: {warning}" for warning in warnings),
    ]
    return model_report(title, dataset.spec, dataset.log, points, evaluation, [*notes])
