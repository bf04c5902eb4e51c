"""One of several classes, learned by log loss."""

from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from fmpipe.features.arrays import Floats, Truth
from fmpipe.results import Metrics
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.targets.metrics import calibration_error, defined, log_losses, total_ratio
from fmpipe.targets.objective import Setup, ValueObjective, on_device

if TYPE_CHECKING:
    import pyarrow as pa


class Multiclass(ValueObjective):
    """A label is a position among the classes. A class that training never saw has the position after the last."""

    criterion = "log_loss"

    @classmethod
    def of_labels(cls, labels: Floats, weights: Floats, setup: Setup) -> ValueObjective:
        shares = np.bincount(labels.astype(np.int64), weights) / weights.sum()
        return cls(
            kind="multiclass", constant=shares.tolist(), offset=(np.log(shares) * setup.start_at_base_rate).tolist()
        )

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        logits = raw + on_device(tuple(self.offset), raw.device)
        # In training, only rows without weight have an unseen class.
        return functional.cross_entropy(logits, labels.long().clamp(max=self.outputs - 1), reduction="none")

    def link(self, shifted: Tensor) -> Tensor:
        return shifted.softmax(dim=1)

    def moved(self, predictions: Floats, level: Floats) -> Floats:
        raised = predictions * np.exp(level)
        return raised / raised.sum(axis=1, keepdims=True)

    def row_errors(self, predictions: Floats, truth: Truth) -> Floats:
        return log_losses(np.pad(predictions, [(0, 0), (0, 1)]), truth.label)  # an unseen class has no probability

    def boosting(self, labels: Floats) -> tuple[dict[str, Any], Floats]:
        return {"objective": "multiclass", "num_class": self.outputs}, labels.clip(max=self.outputs - 1)

    def as_predictions(self, labels: Floats) -> Floats:
        return (labels[:, None] == np.arange(self.outputs)).astype(np.float64)

    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        right = predictions.argmax(axis=1) == truth.label
        return defined(
            log_loss=self.error(predictions, truth),
            accuracy=np.average(right, weights=truth.weight),
            calibration_error=calibration_error(predictions.max(axis=1), right.astype(np.float64), truth.weight),
            total_ratio=self._worst_ratio(predictions, truth),
        )

    def _worst_ratio(self, predictions: Floats, truth: Truth) -> float | None:
        """Return predicted over actual for the class whose total is furthest off."""
        hits = self.as_predictions(truth.label)
        worst = np.argmax(np.abs(truth.weight @ (predictions - hits)) * (truth.weight @ hits > 0))
        return total_ratio(predictions[:, worst], hits[:, worst], truth.weight)

    def scores_and_hits(self, predictions: Floats, truth: Truth) -> tuple[Floats, Floats]:
        """Return the confidence of each prediction, and whether it was right."""
        return predictions.max(axis=1), (predictions.argmax(axis=1) == truth.label) * 1.0

    def label_column(self, predictions: Floats, truth: Truth, classes: list[str]) -> Any:
        return np.array([*classes, None], object)[truth.label.astype(np.int64)]

    def score_columns(self, predictions: Floats, classes: list[str]) -> dict[str, Any]:
        import pyarrow as pa  # a host that only trains need not have it

        (rows, width), names = predictions.shape, pa.array(classes)
        offsets, keys = pa.array(np.arange(rows + 1) * width, pa.int32()), names.take(np.tile(np.arange(width), rows))
        return {
            "score": predictions.max(axis=1),
            "prediction": names.take(predictions.argmax(axis=1)),
            "probabilities": pa.MapArray.from_arrays(offsets, keys, predictions.ravel()),
        }

    def read_scores(self, scores: "pa.Table") -> tuple[Floats, list[str]]:
        probabilities = scores["probabilities"].combine_chunks()
        predictions = probabilities.items.to_numpy().reshape(len(scores), -1)
        return predictions, probabilities.keys[: predictions.shape[1]].to_pylist()

    def output_to_rank_by(self, classes: list[str], rank_by: str | None) -> int:
        if rank_by not in classes:
            raise UserError(
                f"candidates.rank_by: the model has no class '{rank_by}'. {suggest(rank_by or '', classes)}"
            )
        return classes.index(rank_by)
