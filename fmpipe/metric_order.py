"""Which of two values of a metric is the better one, and by how much."""

from typing import Any

_HIGHER_IS_BETTER = ("auc", "group_auc", "ndcg", "recall", "map", "coverage", "accuracy", "r2")


def as_loss(metric: str, value: Any) -> Any:
    """Return a metric's value, or an array of them, with the sign under which lower is better."""
    return -value if metric in _HIGHER_IS_BETTER else value


def gain(metric: str, ours: Any, theirs: Any) -> Any:
    """Return by what share of the rival's value ours is better."""
    return as_loss(metric, theirs - ours) / (abs(theirs) + 1e-12 * (theirs == 0))


def best_of(metric: str, rivals: dict[str, dict[str, float]]) -> str | None:
    return min(rivals, key=lambda name: as_loss(metric, rivals[name][metric]), default=None)
