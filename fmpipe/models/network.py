"""What the training loop expects of a network."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from fmpipe.batches.batch import Batch
from fmpipe.layers.step_encoder import StepEncoder

EMBEDDING_DEVIATION = 0.05


class Network(nn.Module):
    """Built as `Network(settings, sizes)`. `forward` takes a `Batch` and returns raw outputs (Q, sizes.outputs)."""

    reads_history: bool = True

    shares_history: bool = True
    """Whether queries may read contexts of any length from one shared window, or each needs exactly its own window."""

    unit_range: ClassVar[bool] = False
    """Whether regression outputs lie in (0, 1), so that labels must be scaled into that range."""

    def query_vectors(self, batch: Batch) -> Tensor:
        """Return a vector that describes each query: (Q, width). By default, the input of the last linear layer."""
        inputs: list[Tensor] = []
        layers = (module for module in self.modules() if isinstance(module, nn.Linear))
        hooks = [layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0])) for layer in layers]
        try:
            self(batch)
        finally:
            for hook in hooks:
                hook.remove()
        return inputs[-1].flatten(1)

    def members(self) -> "list[Network]":
        """Return the networks that are trained one after another to make this one."""
        return [self]

    def first_stage(self) -> "Network | None":
        """Return a part of this network that is trained alone before the whole, if there is one."""
        return None


class SequenceNetwork(Network):
    """A network that encodes each event and query alone, and then reads them in order."""

    encoder: StepEncoder

    def forward(self, batch: Batch) -> Tensor:
        """-> (Q, outputs)"""
        return self.read(self.encoder(batch.index, batch.value), batch)

    @abstractmethod
    def read(self, encoded: Tensor, batch: Batch) -> Tensor:
        """(Q + E, C) -> (Q, outputs)"""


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
