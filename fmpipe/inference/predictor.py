"""Predicting with a network. Validation, reported metrics, promotion and daily scores all use this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fmpipe.batches import plans
from fmpipe.batches.batch import Batch
from fmpipe.batches.feed import Feed
from fmpipe.features.arrays import Arrays, Floats, Indices, Predictions
from fmpipe.inference.devices import explain_out_of_memory, full_precision, limit_threads
from fmpipe.inference.members import Withheld
from fmpipe.job import Train
from fmpipe.layers.step_encoder import StepEncoder
from fmpipe.models.network import Network

if TYPE_CHECKING:
    from fmpipe.targets.objective import Objective, ValueObjective

_STEPS_PER_BATCH = {"cpu": 32_768, "cuda": 262_144}
_FLAT_COST = 32
"""A flat model's query counts as this many steps, since some hold a vector for every pair of fields."""

OfBatch = Callable[[Batch, Indices], Tensor]
"""A function of a batch and the numbers of its queries, with a row for each."""


@dataclass(frozen=True)
class Predictor(ABC):
    network: Network
    objective: "Objective"
    window: int
    """0 for a network that reads no history."""

    def __post_init__(self) -> None:
        limit_threads()

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @abstractmethod
    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Predictions:
        """Return predictions, each from exactly the last `window` visible events, in float32."""

    def choose(self, arrays: Arrays, rows: Indices) -> None:
        """Set the network's `chosen` numbers to those that do best on these validation rows."""
        return

    def feed(self, arrays: Arrays, reads: float) -> Feed:
        return Feed(arrays, self.device, reads=reads)

    def training_feed(self, arrays: Arrays, settings: Train, graphed: bool) -> Feed:
        """Return the feed of a training. It is `steady` if CUDA graphs are wanted and its batches allow them."""
        return Feed(arrays, self.device, reads=np.inf, steady=graphed)

    def embed(self, arrays: Arrays, rows: Indices) -> Floats:
        """Return a vector for each of at least one row."""
        return self._in_order(lambda batch, _: self.network.query_vectors(batch), arrays, rows).cpu().numpy()

    def _in_order(self, function: OfBatch, arrays: Arrays, rows: Indices) -> Tensor:
        places, outputs = zip(*self._apply(function, arrays, rows), strict=True)
        return torch.cat(outputs)[torch.from_numpy(np.argsort(np.concatenate(places))).to(self.device)]

    def _apply(self, function: OfBatch, arrays: Arrays, rows: Indices) -> list[tuple[Indices, Tensor]]:
        """Return parts of the positions in `rows`, with the function's outputs for them."""
        cost = _FLAT_COST if not self.window else 1 if self.network.shares_history else self.window + 1
        budget, parts = _STEPS_PER_BATCH[self.device.type], []
        with self._scoring():
            feed = self.feed(arrays, reads=len(rows) * (self.window + 1))
            for first in range(0, len(rows), plans.ROWS_AT_ONCE):
                part = rows[first : first + plans.ROWS_AT_ONCE]
                places, planned = zip(
                    *plans.scoring_batches(arrays, part, window=self.window, budget=budget, cost=cost), strict=True
                )
                outputs = map(function, feed.batches(planned), (plan.rows for plan in planned))
                parts.append((first + np.concatenate(places), torch.cat(list(outputs))))
        return parts

    @contextmanager
    def _scoring(self) -> Iterator[None]:
        self.network.eval()
        with explain_out_of_memory(), full_precision(), torch.inference_mode(), ExitStack() as stack:
            for module in self.network.modules():
                if isinstance(module, StepEncoder):
                    stack.enter_context(module.folding())
            yield


@dataclass(frozen=True)
class ValuePredictor(Predictor):
    objective: "ValueObjective"

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Floats:
        def raw(batch: Batch, _: Indices) -> Tensor:
            batch = withheld.from_batch(batch) if withheld else batch
            return self.objective.from_run_rate(self.network(batch), batch.run_rate)

        predictions = np.empty((len(rows), self.objective.outputs))
        for places, outputs in self._apply(raw, arrays, rows):
            predictions[places] = self.objective.predictions(outputs)
        return predictions
