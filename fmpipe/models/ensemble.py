"""Several networks of one kind, trained apart from different starts."""

import torch
from torch import Tensor, nn

from fmpipe.batches.batch import Batch
from fmpipe.models.network import Network


class Ensemble(Network):
    def __init__(self, networks: list[Network]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.reads_history, self.shares_history = networks[0].reads_history, networks[0].shares_history

    def members(self) -> list[Network]:
        return [network for network in self.networks if isinstance(network, Network)]

    def query_vectors(self, batch: Batch) -> Tensor:
        return torch.cat([network.query_vectors(batch) for network in self.members()], dim=1)

    def forward(self, batch: Batch) -> Tensor:
        """-> (Q, outputs), the mean of the members' raw outputs"""
        return torch.stack([network(batch) for network in self.networks]).mean(0)
