"""Predicting with a network. Validation, reported metrics, promotion and daily scores all use this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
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
    from fmpipe.targets.several.objective import Several

_STEPS_PER_BATCH = {"cpu": 32_768, "cuda": 262_144}
_MOST_KEPT = 2_000_000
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
    objective: "ValueObjective | Several"

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Floats:
        raw, rate = self.raw(arrays, rows, withheld), torch.from_numpy(arrays.run_rate[rows])
        return self.objective.predictions(self.objective.from_run_rate(raw, rate))

    def raw(self, arrays: Arrays, rows: Indices, withheld: Withheld | None) -> Tensor:
        """Return the network's outputs (len(rows), outputs), on the CPU."""
        if not len(rows):
            return torch.empty(0, self.objective.outputs)
        return self._in_order(
            lambda batch, _: self.network(withheld.from_batch(batch) if withheld else batch), arrays, rows
        ).cpu()


@dataclass(frozen=True)
class SharedOutputs:
    """The outputs of a network with several heads. It keeps the latest, so that one pass serves all heads."""

    whole: ValuePredictor
    _kept: dict[Hashable, tuple[Tensor, Arrays]] = field(default_factory=dict)

    def of(self, arrays: Arrays, rows: Indices, withheld: Withheld | None) -> Tensor:
        # The heads' arrays share their inputs. Holding them keeps others from getting the same id.
        key = id(arrays.query_index), rows.tobytes(), withheld and repr(replace(withheld, rules={}))
        if key not in self._kept:
            if sum(own.numel() for own, _ in self._kept.values()) > _MOST_KEPT:
                self._kept.clear()
            self._kept[key] = self.whole.raw(arrays, rows, withheld), arrays
        return self._kept[key][0]


@dataclass(frozen=True)
class HeadPredictor(ValuePredictor):
    shared: SharedOutputs
    place: slice

    def raw(self, arrays: Arrays, rows: Indices, withheld: Withheld | None) -> Tensor:
        return self.shared.of(arrays, rows, withheld)[:, self.place]
