"""FLEN (Chen et al. 2019)."""

import torch
from torch import Tensor, nn

from fmpipe.layers.dense import MLP, xavier_linear
from fmpipe.layers.flat import Fields, FirstOrder
from fmpipe.layers.pairs import FieldWiseInteraction
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import FLENSettings


class FLEN(FlatNetwork):
    """Field-wise bi-interaction between and within `features.groups`, with DiceFactor, beside an MLP."""

    def build(self, s: FLENSettings, outputs: int) -> None:
        self.linear, self.embed = FirstOrder(self.sizes), self.embeddings(s)
        self.interaction = FieldWiseInteraction(self.sizes.groups, dice=s.dice_dropout)
        width = outputs + s.embedding_size
        self.mix = xavier_linear(width, width)
        self.deep = MLP(s, len(self.sizes.groups) * s.embedding_size)
        self.head = nn.Linear(width + self.deep.width, outputs)

    def predict(self, x: Fields) -> Tensor:
        mf_and_fm, groups = self.interaction(self.embed(x))
        pooled = torch.relu(self.mix(torch.cat([self.linear(x), mf_and_fm], dim=1)))
        return self.head(torch.cat([pooled, self.deep(groups.flatten(1))], dim=1))
