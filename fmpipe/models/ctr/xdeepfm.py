"""xDeepFM (Lian et al. 2018)."""

from torch import Tensor, nn

from fmpipe.layers.crossing import CompressedInteraction
from fmpipe.layers.dense import MLP
from fmpipe.layers.flat import Fields, FirstOrder
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import XDeepFMSettings


class XDeepFM(FlatNetwork):
    """A linear term, a compressed interaction network and an MLP."""

    def build(self, s: XDeepFMSettings, outputs: int) -> None:
        self.linear, self.embed = FirstOrder(self.sizes), self.embeddings(s)
        self.cin = CompressedInteraction(fields=self.fields, sizes=s.cin_sizes)
        self.cin_head = nn.Linear(sum(s.cin_sizes), outputs, bias=False)
        self.deep = MLP(s, self.fields * s.embedding_size, outputs)

    def predict(self, x: Fields) -> Tensor:
        v = self.embed(x)
        return self.linear(x) + self.cin_head(self.cin(v)) + self.deep(v.flatten(1))
