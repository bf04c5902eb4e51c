"""DeepFM step encoder and Llama blocks, on shared histories."""

import torch
from torch import Tensor, nn

from fmpipe.batches.batch import Batch, SharedWindows
from fmpipe.features.encoding import Sizes
from fmpipe.layers.dense import Dropout
from fmpipe.layers.llama import Llama
from fmpipe.layers.step_encoder import StepEncoder
from fmpipe.layers.summaries import SummaryEncoder
from fmpipe.models.network import EMBEDDING_DEVIATION, SequenceNetwork
from fmpipe.models.settings import FMLlamaSettings


class FMLlama(SequenceNetwork):
    """A DeepFM encodes each event, and causal Llama blocks read them with the query as the next step."""

    def __init__(self, settings: FMLlamaSettings, sizes: Sizes) -> None:
        super().__init__()
        self.encoder = StepEncoder(
            settings, features=sizes.features, slots=sizes.slots, deviation=EMBEDDING_DEVIATION, blocks=sizes.blocks
        )
        self.summaries = SummaryEncoder(sizes, width=settings.combination_size, dropout=settings.summary_dropout)
        self.transformer = Llama(settings, width=settings.combination_size)
        self.dropout = Dropout(settings.attention_dropout)
        self.head = nn.Linear(settings.combination_size, sizes.outputs)

    def read(self, encoded: Tensor, batch: Batch) -> Tensor:
        """(Q + E, C) -> (Q, outputs)"""
        queries, trend = self.summaries(encoded[: batch.queries], batch.summary)
        rows = SharedWindows(
            torch.cat([queries, encoded[batch.queries :]]), torch.cat([batch.steps, batch.readers], dim=1)
        )
        mixed = self.transformer(rows, batch.by_shared_window(batch.seen))
        return self.head(self.dropout(batch.by_query(mixed))) + trend
