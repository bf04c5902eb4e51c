"""Factorisation-machine supported Neural Network (Zhang, Du and Wang 2016)."""

import torch
from torch import Tensor

from fmpipe.layers.dense import MLP
from fmpipe.layers.flat import Fields
from fmpipe.layers.settings import MLPSettings
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.ctr.fm import FM
from fmpipe.models.network import Network


class FNN(FlatNetwork):
    """An MLP over the weights and vectors of a factorization machine that is trained first, then fine-tuned."""

    def build(self, s: MLPSettings, outputs: int) -> None:
        self.fm = FM(s, self.sizes)
        self.deep = MLP(s, outputs + self.fields * (outputs + s.embedding_size), outputs)

    def first_stage(self) -> Network:
        return self.fm

    def predict(self, x: Fields) -> Tensor:
        w, v = self.fm.linear.by_field(x), self.fm.embed(x)
        return self.deep(torch.cat([self.fm.linear.bias.expand(len(v), -1), w.flatten(1), v.flatten(1)], dim=1))
