"""Degree-2 polynomial mapping (Chang et al. 2010)."""

from itertools import combinations

from torch import Tensor

from fmpipe.layers.flat import Fields, FirstOrder, HashedCrosses
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import Poly2Settings


class Poly2(FlatNetwork):
    """One hashed weight per pair of feature values."""

    def build(self, s: Poly2Settings, outputs: int) -> None:
        pairs: list[tuple[int, ...]] = list(combinations(range(sum(self.sizes.flat_slots)), 2))
        self.linear = FirstOrder(self.sizes)
        self.pairs = HashedCrosses(pairs, buckets=s.cross_buckets, outputs=outputs)

    def predict(self, x: Fields) -> Tensor:
        return self.linear(x) + self.pairs(x)
