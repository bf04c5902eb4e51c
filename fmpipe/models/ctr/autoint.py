"""AutoInt (Song et al. 2019)."""

from torch import Tensor, nn

from fmpipe.layers.crossing import FieldAttention
from fmpipe.layers.dense import MLP
from fmpipe.layers.flat import Fields
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import AutoIntSettings


class AutoInt(FlatNetwork):
    """Multi-head self-attention over fields. With `deep_sizes` it is the paper's AutoInt+, beside an MLP."""

    def build(self, s: AutoIntSettings, outputs: int) -> None:
        inputs = [s.embedding_size] + [s.attention_size] * (s.attention_num_layers - 1)
        layers = (FieldAttention(inputs=each, size=s.attention_size, heads=s.attention_num_heads) for each in inputs)
        self.embed, self.interacting = self.embeddings(s), nn.Sequential(*layers)
        self.head = nn.Linear(self.fields * s.attention_size, outputs)
        self.deep = MLP(s, self.fields * s.embedding_size, outputs) if s.deep_sizes else None

    def predict(self, x: Fields) -> Tensor:
        v = self.embed(x)
        return self.head(self.interacting(v).flatten(1)) + (self.deep(v.flatten(1)) if self.deep else 0)
