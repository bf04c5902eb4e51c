"""Logistic regression (Chapelle et al. 2014; McMahan et al. 2013)."""

from torch import Tensor

from fmpipe.layers.flat import Fields, FirstOrder
from fmpipe.layers.settings import Settings
from fmpipe.models.ctr.base import FlatNetwork


class LR(FlatNetwork):
    """One weight per feature value."""

    def build(self, s: Settings, outputs: int) -> None:
        self.linear = FirstOrder(self.sizes)

    def predict(self, x: Fields) -> Tensor:
        return self.linear(x)
