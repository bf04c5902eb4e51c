"""Operation-aware Neural Networks (Yang et al. 2020)."""

import torch
from torch import Tensor, nn

from fmpipe.layers.dense import MLP, BatchNorm
from fmpipe.layers.flat import Fields
from fmpipe.layers.pairs import field_aware_products, pair_count
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import ONNSettings


class ONN(FlatNetwork):
    """An MLP over a copy embedding of each field and the field-aware inner products."""

    def build(self, s: ONNSettings, outputs: int) -> None:
        self.embed = self.embeddings(s, self.fields)  # one vector to copy, and one for each other field
        width = self.fields * s.embedding_size + pair_count(self.fields)
        self.norm = BatchNorm(width) if s.batch_norm else nn.Identity()
        self.deep = MLP(s, width, outputs)

    def predict(self, x: Fields) -> Tensor:
        copies, aware = self.embed(x).unflatten(-1, (self.fields, -1)).split([1, self.fields - 1], dim=2)
        return self.deep(self.norm(torch.cat([copies.flatten(1), field_aware_products(aware).sum(-1)], dim=1)))
