"""Product-based Neural Networks (Qu et al. 2016)."""

import torch
from torch import Tensor

from fmpipe.layers.dense import MLP
from fmpipe.layers.flat import Fields
from fmpipe.layers.pairs import inner_products, outer_superposition
from fmpipe.layers.settings import MLPSettings
from fmpipe.models.ctr.base import FlatNetwork


class IPNN(FlatNetwork):
    """An MLP over the embeddings and the inner product of each pair of them."""

    def build(self, s: MLPSettings, outputs: int) -> None:
        self.embed = self.embeddings(s)
        products = self.products(torch.zeros(self.fields, s.embedding_size))
        self.deep = MLP(s, self.fields * s.embedding_size + len(products), outputs)

    def products(self, v: Tensor) -> Tensor:
        return inner_products(v)

    def predict(self, x: Fields) -> Tensor:
        v = self.embed(x)
        return self.deep(torch.cat([v.flatten(1), self.products(v)], dim=1))


class OPNN(IPNN):
    """An MLP over the embeddings and their outer products, in the paper's superposed form."""

    def products(self, v: Tensor) -> Tensor:
        return outer_superposition(v)
