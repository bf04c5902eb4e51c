"""Deep & Cross Network (Wang et al. 2017) and DCN V2 (Wang et al. 2021)."""

import torch
from torch import Tensor, nn

from fmpipe.layers.crossing import CrossNetwork
from fmpipe.layers.dense import MLP
from fmpipe.layers.flat import Fields
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import DCNSettings


class DCN(FlatNetwork):
    """Cross layers with a weight vector each, beside an MLP or under it."""

    matrix = False

    def build(self, s: DCNSettings, outputs: int) -> None:
        width, self.stacked = self.fields * s.embedding_size, s.cross_structure == "stacked"
        self.embed, self.deep = self.embeddings(s), MLP(s, width)
        self.cross = CrossNetwork(width=width, layers=s.cross_num_layers, matrix=self.matrix)
        self.head = nn.Linear(self.deep.width + (0 if self.stacked else width), outputs)

    def predict(self, x: Fields) -> Tensor:
        x0 = self.embed(x).flatten(1)
        crossed = self.cross(x0)
        return self.head(self.deep(crossed) if self.stacked else torch.cat([crossed, self.deep(x0)], dim=1))


class DCNv2(DCN):
    """Cross layers with a full weight matrix each, beside an MLP or under it."""

    matrix = True
