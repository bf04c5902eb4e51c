"""The reference pair as networks of the pipeline."""

from types import SimpleNamespace
from typing import ClassVar

from torch import Tensor

from fmpipe.batches.batch import Batch
from fmpipe.features.encoding import Sizes
from fmpipe.layers.settings import Settings
from fmpipe.models.network import Network
from fmpipe.models.reference import FMLlamaModel, FMLSTMAttentionModel, ReferenceModel


class Windowed(Network):
    shares_history = False
    unit_range = True
    model_class: ClassVar[type[ReferenceModel]]

    def __init__(self, settings: Settings, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        config = SimpleNamespace(class_size=max(sizes.outputs, 2), **settings.model_dump())
        self.model = self.model_class(not sizes.regression, sizes.features, sum(sizes.slots), sizes.window + 1, config)

    def forward(self, batch: Batch) -> Tensor:
        """-> (Q, outputs)"""
        output = self.model(*batch.padded(self.sizes.window))
        if self.sizes.regression:
            return output.unsqueeze(1)
        # A softmax over two classes is the sigmoid of their difference.
        return output.diff(dim=1) if self.sizes.outputs == 1 else output


class WindowedLSTM(Windowed):
    """fm_lstm as first designed: one padded window per query, and no summaries."""

    model_class = FMLSTMAttentionModel


class WindowedLlama(Windowed):
    """fm_llama as first designed: one padded window per query, and no summaries."""

    model_class = FMLlamaModel
