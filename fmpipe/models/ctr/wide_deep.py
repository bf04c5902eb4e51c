"""Wide & Deep (Cheng et al. 2016)."""

from itertools import product

from torch import Tensor

from fmpipe.layers.dense import MLP
from fmpipe.layers.flat import Fields, FirstOrder, HashedCrosses
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import WideDeepSettings


class WideDeep(FlatNetwork):
    """A linear model over fields and `features.crosses`, beside an MLP."""

    def build(self, s: WideDeepSettings, outputs: int) -> None:
        slots = self.sizes.flat_places
        terms = [term for cross in self.sizes.crosses for term in product(*(slots[field] for field in cross))]
        self.linear, self.embed = FirstOrder(self.sizes), self.embeddings(s)
        self.crosses = HashedCrosses(terms, buckets=s.cross_buckets, outputs=outputs)
        self.deep = MLP(s, self.fields * s.embedding_size, outputs)

    def predict(self, x: Fields) -> Tensor:
        return self.linear(x) + self.crosses(x) + self.deep(self.embed(x).flatten(1))
