"""The running average of a network's weights, which is what gets validated and saved."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from fmpipe.batches.batch import Batch
from fmpipe.models.network import Network


class Average:
    """A polynomial average of the weights. It spans more steps as training goes on, so it needs no setting.

    The `large` embedding tables are averaged only at each `sweep`.
    """

    def __init__(self, network: Network, large: list[Tensor]) -> None:
        self.network = copy.deepcopy(network).to(next(network.parameters()).device)  # moving repacks an LSTM's weights
        pairs = list(zip(self.network.parameters(), network.parameters(), strict=True))
        self._large = [pair for pair in pairs if any(pair[1] is table for table in large)]
        self._small = [pair for pair in pairs if not any(pair[1] is table for table in large)]
        self._kept = 1.0

    @torch.no_grad()
    def update(self, step: int) -> None:
        share = 4 / (step + 3)
        torch._foreach_lerp_([average for average, _ in self._small], [weight for _, weight in self._small], share)
        self._kept *= 1 - share

    @torch.no_grad()
    def sweep(self) -> None:
        for average, weight in self._large:
            average.lerp_(weight, 1 - self._kept)
        self._kept = 1.0

    @torch.no_grad()
    def update_batch_norm(self, batches: Iterable[Batch]) -> None:
        """Recompute the batch norm statistics, since those of the trained weights do not fit the averaged ones."""
        norms = [module for module in self.network.modules() if isinstance(module, nn.BatchNorm1d)]
        self.network.eval()
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None
        for batch in batches if norms else ():
            self.network(batch)
