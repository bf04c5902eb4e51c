"""Field-aware Factorization Machines (Juan et al. 2016)."""

from torch import Tensor

from fmpipe.layers.flat import Fields, FirstOrder
from fmpipe.layers.pairs import SumOrProject, field_aware_products
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import FFMSettings


class FFM(FlatNetwork):
    """A factorization machine in which a value has a vector for each other field."""

    def build(self, s: FFMSettings, outputs: int) -> None:
        self.shape = (self.fields - 1, s.embedding_size)
        self.linear, self.embed = FirstOrder(self.sizes), self.embeddings(s, self.fields - 1)
        self.total = SumOrProject(s.embedding_size, outputs)

    def predict(self, x: Fields) -> Tensor:
        return self.linear(x) + self.total(field_aware_products(self.embed(x).unflatten(-1, self.shape)).sum(1))
