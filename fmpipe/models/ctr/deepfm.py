"""DeepFM (Guo et al. 2017)."""

from torch import Tensor

from fmpipe.layers.dense import MLP
from fmpipe.layers.flat import Fields
from fmpipe.layers.settings import MLPSettings
from fmpipe.models.ctr.fm import FM


class DeepFM(FM):
    """A factorization machine and an MLP on one embedding table."""

    def build(self, s: MLPSettings, outputs: int) -> None:  # type: ignore[override]
        super().build(s, outputs)
        self.deep = MLP(s, self.fields * s.embedding_size, outputs)

    def predict(self, x: Fields) -> Tensor:
        v = self.embed(x)
        return self.linear(x) + self.second_order(v) + self.deep(v.flatten(1))
