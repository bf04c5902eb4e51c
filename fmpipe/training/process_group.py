"""The processes that train one network together, as one of them sees it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from fmpipe.batches.arrays import Floats, Indices
from fmpipe.batches.plans import Plan


@dataclass(frozen=True)
class ProcessGroup:
    """All plan the same batches and take a part of each. So all take equally many steps, however uneven the data."""

    rank: int = 0
    size: int = 1

    def joined(self, network: nn.Module) -> nn.Module:
        """The network, with gradients that are averaged over the team."""
        return network if self.size == 1 else DistributedDataParallel(network, find_unused_parameters=True)

    def parts(self, planned: Iterable[Plan]) -> Iterable[Plan]:
        return planned if self.size == 1 else (plan.part(self.rank, self.size) for plan in planned)

    def seed_dropout(self, seed: int, step: int) -> None:
        """Give each its own dropout, from numbers that a checkpoint holds."""
        if self.rank:
            torch.manual_seed(int(np.random.default_rng([seed, step, self.rank]).integers(2**63)))

    def mean(self, number: Tensor) -> float:
        if self.size > 1:
            distributed.all_reduce(number)
        return float(number) / self.size

    def predictions(self, predict: Callable[[Indices], Floats], rows: Indices) -> Floats:
        """Each predicts some rows and gets all. They therefore stop at the same check, to the last digit."""
        own = predict(np.array_split(rows, self.size)[self.rank])
        found = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(found, own)
        return np.concatenate(found)


SINGLE_PROCESS = ProcessGroup()
