"""Learning one hazard per interval between horizons: the chance of the event in it, if it has not come before.

A prediction is the chance that the event has come by each horizon, so it never falls from one to the next.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fmpipe.features.arrays import SPLITS, Arrays, Floats, Indices, Truth
from fmpipe.inference.trees import COPIES
from fmpipe.job import Target
from fmpipe.job.question import MOST_SURVIVAL_DAYS
from fmpipe.job.values import DAY, spelled
from fmpipe.results import Metrics
from fmpipe.targets.metrics import auc, calibration_error, defined, total_ratio
from fmpipe.targets.objective import Setup, ValueObjective, on_device

if TYPE_CHECKING:
    import pyarrow as pa

_TINY = 1e-7


def concordance(days: Floats, risk: Floats, limit: int) -> float | None:
    """Return Harrell's C: how often the one of two whose event came on an earlier day has the higher risk.

    Nothing is known from the day `limit` on. Equal risks count half.
    """
    right, pairs, came = 0.0, 0, days < limit
    groups, order = [(np.sort(risk[~came]), risk[came])], np.argsort(days[came])
    halves = [np.split(risk[came][order], np.flatnonzero(np.diff(days[came][order])) + 1)]
    while halves:  # each pair of days is parted once
        if len(by_day := halves.pop()) > 1:
            halves += [first := by_day[: len(by_day) // 2], second := by_day[len(by_day) // 2 :]]
            groups.append((np.sort(np.concatenate(second)), np.concatenate(first)))
    for later, earlier in groups:
        right += (np.searchsorted(later, earlier, "left") + np.searchsorted(later, earlier, "right")).sum() / 2
        pairs += len(later) * len(earlier)
    return right / pairs if pairs else None


class Survival(ValueObjective):
    """A label is MOST_SURVIVAL_DAYS for each horizon that is over, plus the days until the event, up to those."""

    criterion = "log_loss"

    horizons: list[int]
    """In days."""

    @classmethod
    def fit(cls, target: Target, arrays: Arrays, setup: Setup) -> ValueObjective:
        learned = (arrays.split == SPLITS.index("train")) & (arrays.weight > 0)
        blank = cls(kind="survival", horizons=target.horizon_days, constant=[0.0] * len(target.horizons), offset=[])
        outcomes = blank._in_intervals(arrays.label[learned])
        weights = arrays.weight[learned].astype(np.float64)
        hazards = (weights @ np.nan_to_num(outcomes) + 0.5) / (weights @ np.isfinite(outcomes) + 1)
        fitted = {"constant": _curve(hazards[None])[0].tolist(), "offset": np.log(hazards / (1 - hazards)).tolist()}
        return blank.model_copy(update=fitted)

    @property
    def names(self) -> list[str]:
        return [spelled(days * DAY).replace(" ", "_") for days in self.horizons]

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        edges = on_device((0.0, *map(float, self.horizons)), raw.device)
        over, days = labels[:, None] // MOST_SURVIVAL_DAYS, labels[:, None] % MOST_SURVIVAL_DAYS
        at_risk = (days >= edges[:-1]) & (over > torch.arange(self.outputs, device=raw.device))
        logits = raw + on_device(tuple(self.offset), raw.device)
        losses = functional.binary_cross_entropy_with_logits(logits, (days < edges[1:]).float(), reduction="none")
        return (losses * at_risk).sum(dim=1)

    def link(self, shifted: Tensor) -> Tensor:
        return 1 - (-shifted).sigmoid().cumprod(dim=1)

    def tree_table(self, table: np.ndarray) -> np.ndarray:
        """All intervals share their trees, so that the later ones, which have fewer labels, learn from the earlier."""
        interval = np.tile(np.arange(self.outputs, dtype=table.dtype), len(table))
        return np.column_stack([table.repeat(self.outputs, axis=0), *[interval] * COPIES])

    def boosting(self, labels: Floats) -> tuple[dict[str, Any], Floats]:
        return {"objective": "binary"}, self._in_intervals(labels).ravel()

    def moved(self, predictions: Floats, level: Floats) -> Floats:
        raised = (hazards := _hazards(predictions)) * np.exp(level)
        return _curve(raised / (raised + 1 - hazards))

    def level_of(self, predictions: Floats, truth: Truth) -> Floats:
        """All intervals move as the first does, since the newest labels have no other."""
        first = self.model_copy(update={"horizons": self.horizons[:1], "constant": self.constant[:1]})
        return ValueObjective.level_of(first, predictions[:, :1], truth).repeat(self.outputs)

    def as_predictions(self, labels: Floats) -> Floats:
        over, days = np.divmod(labels[:, None], MOST_SURVIVAL_DAYS)
        return np.where(over > np.arange(self.outputs), days < self.horizons, np.nan)

    def in_order(self, predictions: Floats) -> Floats:
        return np.maximum.accumulate(predictions, axis=1)

    def scored_output(self, predictions: Floats) -> Indices:
        return np.zeros(len(predictions), np.int64)

    def row_errors(self, predictions: Floats, truth: Truth) -> Floats:
        """Each horizon that is over for some rows counts alike, however few those are."""
        losses = self._log_losses(predictions, truth)
        shares = truth.weight @ np.isfinite(losses) / truth.weight.sum()
        return np.nan_to_num(losses)[:, shares > 0] @ (1 / shares[shares > 0]) / np.count_nonzero(shares)

    def can_judge(self, truth: Truth) -> bool:
        return bool(0 < np.nanmean(self.as_predictions(truth.label)) < 1)

    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        (scores, hits), (over, days) = (
            self.scores_and_hits(predictions, truth),
            np.divmod(truth.label, MOST_SURVIVAL_DAYS),
        )
        judged, losses = int(over.max()), self._log_losses(predictions, truth).T
        risk = (predictions @ np.diff([0, *self.horizons]))[over == judged]
        each = {
            f"log_loss_{name}": np.average(own[over > n], weights=truth.weight[over > n])
            for n, (name, own) in enumerate(zip(self.names[:judged], losses, strict=False))
        }
        return defined(
            concordance=concordance(days[over == judged], risk, self.horizons[judged - 1]),
            log_loss=self.error(predictions, truth),
            **each,
            auc=auc(scores, replace(truth, label=hits)),
            calibration_error=calibration_error(scores, hits, truth.weight),
            total_ratio=total_ratio(scores, hits, truth.weight),
        )

    def scores_and_hits(self, predictions: Floats, truth: Truth) -> tuple[Floats, Floats]:
        return predictions[:, 0], self.as_predictions(truth.label)[:, 0]

    def series(self, predictions: Floats, truth: Truth, classes: list[str]) -> dict[str, tuple[Floats, Floats]]:
        columns = zip(self.names, predictions.T, self.as_predictions(truth.label).T, strict=True)
        return {name: (own, hits) for name, own, hits in columns}

    def label_column(self, predictions: Floats, truth: Truth, classes: list[str]) -> Any:
        return self.scores_and_hits(predictions, truth)[1]

    def score_columns(self, predictions: Floats, classes: list[str]) -> dict[str, Any]:
        """The expected days take the hazard to be even within each interval."""
        hazards, waiting = (
            _hazards(predictions).clip(_TINY, 1 - _TINY),
            1 - np.pad(predictions[:, :-1], [(0, 0), (1, 0)]),
        )
        expected = (waiting * hazards / -np.log1p(-hazards)) @ np.diff([0, *self.horizons])
        within = {f"within_{name}": own for name, own in zip(self.names, predictions.T, strict=True)}
        return {"score": predictions[:, 0], **within, "expected_days": expected}

    def read_scores(self, scores: "pa.Table") -> tuple[Floats, list[str]]:
        return np.column_stack([scores[f"within_{name}"].to_numpy() for name in self.names]), []

    def _in_intervals(self, labels: Floats) -> Floats:
        """Return whether the event came in each interval. It is NaN for one that is not over, or lies after it."""
        return np.where(
            labels[:, None] % MOST_SURVIVAL_DAYS >= [0, *self.horizons[:-1]], self.as_predictions(labels), np.nan
        )

    def _log_losses(self, predictions: Floats, truth: Truth) -> Floats:
        hits, chances = self.as_predictions(truth.label), predictions.clip(_TINY, 1 - _TINY)
        return -(hits * np.log(chances) + (1 - hits) * np.log1p(-chances))


def _curve(hazards: Floats) -> Floats:
    return 1 - np.cumprod(1 - hazards, axis=1)


def _hazards(curve: Floats) -> Floats:
    before = np.pad(curve[:, :-1], [(0, 0), (1, 0)])
    return (curve - before) / (1 - before).clip(_TINY)
