"""Predicting with a network. Validation, reported metrics, promotion and daily scores all use this."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fmpipe.batches import plans
from fmpipe.batches.arrays import Arrays, Floats, Indices
from fmpipe.batches.batch import Batch
from fmpipe.batches.feed import Feed
from fmpipe.inference.devices import explain_out_of_memory, keep_freed_memory, limit_threads
from fmpipe.inference.members import Withheld
from fmpipe.layers.step_encoder import StepEncoder
from fmpipe.models.network import Network
from fmpipe.objectives.objective import Objective

_STEPS_PER_BATCH = {"cpu": 32_768, "cuda": 262_144}
_FLAT_COST = 32
"""A flat model's query counts as this many steps, since some hold a vector for every pair of fields."""


@dataclass(frozen=True)
class Predictor:
    network: Network
    objective: Objective
    window: int
    """0 for a network that reads no history."""

    def __post_init__(self) -> None:
        keep_freed_memory()
        limit_threads()

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Floats:
        """Return predictions (len(rows), outputs), each from exactly the last `window` visible events, in float32."""

        def raw(batch: Batch) -> Tensor:
            batch = withheld.from_batch(batch) if withheld else batch
            return self.objective.from_run_rate(self.network(batch), batch.run_rate)

        predictions = np.empty((len(rows), self.objective.outputs))
        for places, outputs in self._apply(raw, arrays, rows):
            predictions[places] = self.objective.predictions(outputs)
        return predictions

    def embed(self, arrays: Arrays, rows: Indices) -> Floats:
        """Return a vector for each of at least one row."""
        places, vectors = zip(*self._apply(self.network.query_vectors, arrays, rows), strict=True)
        return torch.cat(vectors).cpu().numpy()[np.argsort(np.concatenate(places))]

    def _apply(
        self, function: Callable[[Batch], Tensor], arrays: Arrays, rows: Indices
    ) -> list[tuple[Indices, Tensor]]:
        """Return parts of the positions in `rows`, with the function's outputs for them."""
        cost = _FLAT_COST if not self.window else 1 if self.network.shares_history else self.window + 1
        budget, parts = _STEPS_PER_BATCH[self.device.type], []
        with self._scoring():
            feed = Feed(arrays, self.device, reads=len(rows) * (self.window + 1))
            for first in range(0, len(rows), plans.ROWS_AT_ONCE):
                part = rows[first : first + plans.ROWS_AT_ONCE]
                places, planned = zip(
                    *plans.exact(arrays, part, window=self.window, budget=budget, cost=cost), strict=True
                )
                parts.append((first + np.concatenate(places), torch.cat(list(map(function, feed.batches(planned))))))
        return parts

    @contextmanager
    def _scoring(self) -> Iterator[None]:
        self.network.eval()
        # cuDNN would run the LSTM in TF32, whose rounding makes a score depend on its batch.
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with explain_out_of_memory(), exact, torch.inference_mode(), ExitStack() as stack:
            for module in self.network.modules():
                if isinstance(module, StepEncoder):
                    stack.enter_context(module.folding())
            yield
