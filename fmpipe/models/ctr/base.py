"""What the CTR models share."""

from typing import Any

from torch import Tensor

from fmpipe.batches.batch import Batch
from fmpipe.features.encoding import Sizes
from fmpipe.layers.flat import Embeddings, Fields, Flatten
from fmpipe.layers.settings import EmbeddingSettings, Settings
from fmpipe.models.network import Network


class FlatNetwork(Network):
    """A model makes its layers in `build`, and computes its formula in `predict`."""

    reads_history = False

    def __init__(self, settings: Settings, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, self.fields = sizes, len(sizes.flat_slots)
        self.flatten = Flatten(sizes)
        self.build(settings, sizes.outputs)

    def build(self, s: Any, outputs: int) -> None:
        raise NotImplementedError

    def predict(self, x: Fields) -> Tensor:
        """-> (Q, outputs)"""
        raise NotImplementedError

    def embeddings(self, s: EmbeddingSettings, vectors: int = 1) -> Embeddings:
        """Return a table with that many vectors per feature value, side by side."""
        return Embeddings(self.sizes, vectors * s.embedding_size, s.embedding_deviation)

    def query_vectors(self, batch: Batch) -> Tensor:
        """Return the fields' vectors side by side, from the widest table. Many of these models have no last layer."""
        tables = [module for module in self.modules() if isinstance(module, Embeddings)]
        widest, fields = max(tables, key=lambda each: each.table.weight.shape[1]), self.flatten(batch)
        return widest.table(fields.index, fields.value).flatten(1)

    def forward(self, batch: Batch) -> Tensor:
        return self.predict(self.flatten(batch))
