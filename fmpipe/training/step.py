"""One optimiser step on one batch. On a GPU all of it can be captured, so nothing here may wait for the device."""

import torch
from torch import Tensor, nn

from fmpipe.batches.batch import Batch
from fmpipe.layers.fm import FieldEmbedding
from fmpipe.objectives.objective import Objective
from fmpipe.training.dropout import FieldDropout
from fmpipe.training.optimiser import Optimiser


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
