"""Attentional Factorization Machines (Xiao et al. 2017)."""

from torch import Tensor, nn

from fmpipe.layers.dense import Dropout
from fmpipe.layers.flat import Fields, FirstOrder
from fmpipe.layers.pairs import PairAttention, pair_count
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import AFMSettings


class AFM(FlatNetwork):
    """Pairwise products, pooled by attention over the pairs and projected by p."""

    def build(self, s: AFMSettings, outputs: int) -> None:
        self.linear, self.embed = FirstOrder(self.sizes), self.embeddings(s)
        self.attention = PairAttention(size=s.embedding_size, hidden=s.attention_size)
        self.dropout, self.p = Dropout(s.dropout), nn.Linear(s.embedding_size, outputs, bias=False)
        # Attention takes the mean of the pairs where an FM takes their sum, so p starts large enough to make up for it.
        nn.init.normal_(self.p.weight, std=max(pair_count(self.fields), 1) ** 0.5)

    def predict(self, x: Fields) -> Tensor:
        return self.linear(x) + self.p(self.dropout(self.attention(self.embed(x))))
