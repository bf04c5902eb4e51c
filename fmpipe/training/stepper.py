"""Taking optimiser steps on batches. On a GPU a whole step can be captured, so it may not wait for the device."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fmpipe.batches import plans
from fmpipe.batches.batch import Batch
from fmpipe.features.arrays import Arrays, Indices
from fmpipe.inference.predictor import Predictor
from fmpipe.job import Train
from fmpipe.layers.fm import FieldEmbedding
from fmpipe.targets.objective import Objective
from fmpipe.training.graphs import Graphed, Learn, Recorder
from fmpipe.training.optimiser import Average, Optimiser
from fmpipe.training.process_group import SINGLE_PROCESS, ProcessGroup

_RARE = 2


class FieldDropout:
    """Withholds any slot at `rate`, and a value that training queries use n times at a further 2 / (2 + n)."""

    def __init__(self, arrays: Arrays, rows: Indices, rate: float, device: torch.device) -> None:
        size = int(max(arrays.query_index.max(), arrays.event_index.max(initial=0))) + 1
        counts = arrays.row_counts(rows, size)
        rare = np.where(counts > 0, _RARE / (_RARE + counts.clip(1)), 0)
        self.chance = torch.tensor(rate + (1 - rate) * rare, dtype=torch.float32, device=device) if rate else None
        self.unseen = torch.tensor(arrays.unseen, device=device)

    def __call__(self, batch: Batch) -> Batch:
        if self.chance is None:
            return batch
        return batch.withholding(torch.rand_like(batch.value) < self.chance.take(batch.index), self.unseen)


class Step:
    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        optimiser: Optimiser,
        withhold: FieldDropout,
        *,
        mean_weight: float,
        embedding_l2: float,
        half_precision: bool,
    ) -> None:
        self.network, self.objective, self.optimiser, self.withhold = network, objective, optimiser, withhold
        self.mean_weight, self.embedding_l2, self.half_precision = mean_weight, embedding_l2, half_precision
        self._tables = [module.weight for module in network.modules() if isinstance(module, FieldEmbedding)]

    def __call__(self, batch: Batch) -> Tensor:
        """Learn from the batch, and return its loss."""
        self.optimiser.clear_gradients()
        raw = self._outputs(self.withhold(batch))
        losses = self.objective.losses(self.objective.from_run_rate(raw.float(), batch.run_rate), batch.label)
        loss = (losses * batch.weight).sum() / self.mean_weight
        penalty = self.embedding_l2 / 2 * sum(table.square().sum() for table in self._tables if self.embedding_l2)
        (loss + penalty).backward()
        self.optimiser.step()
        return loss.detach()

    def _outputs(self, batch: Batch) -> Tensor:
        if not self.half_precision:
            return self.network(batch)
        # A graph must cast the weights anew in each step, so the casts are not cached.
        with torch.autocast(batch.label.device.type, torch.bfloat16, cache_enabled=False):
            return self.network(batch)


_BATCH_NORM_BATCHES = 16


def default_batch_size(queries: int) -> int:
    """Return a size that gives about 100 steps per epoch on small data, and 2,000 or more on large data."""
    return max(min(max(queries // 100, 32), 1_024), min(queries // 2_000, 8_192))


class Stepper:
    def __init__(
        self, model: Predictor, arrays: Arrays, settings: Train, process_group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self.model, self.arrays, self.settings, self.rate = model, arrays, settings, settings.learning_rate
        network, device, self._rows = model.network, model.device, arrays.rows("train")
        self._optimiser = Optimiser(network, settings, sparse=process_group.size == 1)
        large = [table.weight for table in self._optimiser.large]
        self._average = Average(network, large) if settings.averaging else None
        on_gpu, self.process_group = device.type == "cuda", process_group
        step = Step(
            process_group.joined(network),
            model.objective,
            self._optimiser,
            FieldDropout(arrays, self._rows, settings.field_dropout, device),
            mean_weight=float(arrays.weight[self._rows].mean(dtype=np.float64)),
            embedding_l2=settings.embedding_l2,
            half_precision=on_gpu and settings.mixed_precision and torch.cuda.get_device_capability(device) >= (8, 0),
        )
        self.feed = model.training_feed(arrays, settings, on_gpu and settings.cuda_graphs and process_group.size == 1)
        self.learn: Learn = Graphed(step, Recorder(device)) if self.feed.steady else step
        self._latest: list[plans.Plan] = []

    @property
    def steps(self) -> int:
        return self._optimiser.steps

    def epoch(self, number: int) -> plans.Epoch:
        """Plan shuffled batches that hold each training query once."""
        size = self.settings.batch_size or default_batch_size(len(self._rows))
        shares = self.model.network.shares_history and self.model.window and len(self.arrays.event_index)
        plan, random = (
            plans.shared_window_batches if shares else plans.training_batches,
            np.random.default_rng([self.settings.seed, number]),
        )
        epoch = plan(self.arrays, self._rows, window=self.model.window, size=size, random=random)
        self._latest = list(islice(epoch, max(min(_BATCH_NORM_BATCHES, epoch.batches - 1), 1)))
        return epoch

    def run(self, planned: Iterable[plans.Plan]) -> Iterator[Tensor]:
        """Learn from each batch, and yield its loss. Nothing here waits for the device."""
        self.model.network.train()
        self.process_group.seed_dropout(self.settings.seed, self.steps)
        for batch in self.feed.batches(self.process_group.parts(planned)):
            self._optimiser.begin(self.rate * min((self.steps + 1) / self.settings.warmup_steps, 1.0))
            loss = self.learn(batch)
            if self._average:
                self._average.update(self.steps)
            if self._optimiser.sweep_is_due:
                self._sweep()
            yield loss

    def checkpoint(self) -> Predictor:
        """Return the model to validate, and to keep if it is the best so far."""
        self._sweep()
        if not self._average:
            return self.model
        self._average.update_batch_norm(self.feed.batches(self._latest))
        return replace(self.model, network=self._average.network)

    def state(self) -> dict[str, Any]:
        """Return everything that the steps after a `checkpoint` depend on."""
        return {
            "network": self.model.network.state_dict(),
            "average": self._average and self._average.network.state_dict(),
            "optimiser": self._optimiser.state(),
            "rate": self.rate,
            "random": torch.get_rng_state(),
            "device_random": torch.cuda.get_rng_state(self.model.device) if self.model.device.type == "cuda" else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.network.load_state_dict(state["network"])
        if self._average:
            self._average.network.load_state_dict(state["average"])
        self._optimiser.restore(state["optimiser"])
        self.rate = state["rate"]
        torch.set_rng_state(state["random"])
        if state["device_random"] is not None:
            torch.cuda.set_rng_state(state["device_random"], self.model.device)

    def _sweep(self) -> None:
        self._optimiser.sweep()
        if self._average:
            self._average.sweep()
