"""Factorization Machines (Rendle 2010)."""

from torch import Tensor

from fmpipe.layers.flat import Fields, FirstOrder
from fmpipe.layers.fm import pair_interactions
from fmpipe.layers.pairs import SumOrProject
from fmpipe.layers.settings import EmbeddingSettings
from fmpipe.models.ctr.base import FlatNetwork


class FM(FlatNetwork):
    """Inner products of all pairs of fields, in linear time."""

    def build(self, s: EmbeddingSettings, outputs: int) -> None:
        self.linear, self.embed = FirstOrder(self.sizes), self.embeddings(s)
        self.total = SumOrProject(s.embedding_size, outputs)

    def second_order(self, v: Tensor) -> Tensor:
        """(Q, F, D) -> (Q, outputs)"""
        return self.total(pair_interactions(v))

    def predict(self, x: Fields) -> Tensor:
        return self.linear(x) + self.second_order(self.embed(x))
