"""The processes that train one network together, as one of them sees it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from fmpipe.batches.plans import Plan
from fmpipe.features.arrays import Floats, Indices


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train one network. Each takes a slice of every batch, so none runs out of batches first."""

    rank: int = 0
    size: int = 1

    def joined(self, network: nn.Module) -> nn.Module:
        """Wrap the network so that its gradients are averaged over the processes."""
        return network if self.size == 1 else DistributedDataParallel(network, find_unused_parameters=True)

    def parts(self, planned: Iterable[Plan]) -> Iterable[Plan]:
        return planned if self.size == 1 else (plan.part(self.rank, self.size) for plan in planned)

    def seed_dropout(self, seed: int, step: int) -> None:
        """Give each process its own dropout masks, from a seed that is the same after resuming."""
        if self.rank:
            torch.manual_seed(int(np.random.default_rng([seed, step, self.rank]).integers(2**63)))

    def mean(self, number: Tensor) -> float:
        if self.size > 1:
            distributed.all_reduce(number)
        return float(number) / self.size

    def predictions(self, predict: Callable[[Indices], Floats], rows: Indices) -> Floats:
        """Predict a share of the rows, and gather all shares.

        Every process then sees the same metrics, and stops alike.
        """
        own = predict(np.array_split(rows, self.size)[self.rank])
        found = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(found, own)
        return np.concatenate(found)


SINGLE_PROCESS = ProcessGroup()
