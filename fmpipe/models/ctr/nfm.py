"""Neural Factorization Machines (He and Chua 2017)."""

from torch import Tensor, nn

from fmpipe.layers.dense import MLP, BatchNorm, Dropout
from fmpipe.layers.flat import Fields, FirstOrder
from fmpipe.layers.fm import pair_interactions
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import NFMSettings


class NFM(FlatNetwork):
    """An MLP over the whole bi-interaction vector, plus the linear term."""

    def build(self, s: NFMSettings, outputs: int) -> None:
        self.linear, self.embed = FirstOrder(self.sizes), self.embeddings(s)
        self.settle = nn.Sequential(BatchNorm(s.embedding_size) if s.batch_norm else nn.Identity(), Dropout(s.dropout))
        self.deep = MLP(s, s.embedding_size, outputs)

    def predict(self, x: Fields) -> Tensor:
        return self.linear(x) + self.deep(self.settle(pair_interactions(self.embed(x))))
