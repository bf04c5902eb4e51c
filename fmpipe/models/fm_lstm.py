"""DeepFM step encoder, LSTM and attention, on shared histories."""

import torch
from torch import Tensor, nn

from fmpipe.batches.batch import Batch, SharedWindows
from fmpipe.features.encoding import Sizes
from fmpipe.layers.dense import xavier_linear
from fmpipe.layers.lstm import AttentionPool, Recurrence
from fmpipe.layers.step_encoder import StepEncoder
from fmpipe.layers.summaries import SummaryEncoder
from fmpipe.models.network import EMBEDDING_DEVIATION, SequenceNetwork
from fmpipe.models.settings import FMLSTMSettings


class FMLSTM(SequenceNetwork):
    """A DeepFM encodes each event, an LSTM reads them in order, and the query pools its states by attention.

    The LSTM reads only events, so that queries can share it. The head has a hidden layer over the query, the last
    state it sees and the pooled states.
    """

    def __init__(self, settings: FMLSTMSettings, sizes: Sizes) -> None:
        super().__init__()
        width = settings.combination_size
        self.encoder = StepEncoder(
            settings, features=sizes.features, slots=sizes.slots, deviation=EMBEDDING_DEVIATION, blocks=sizes.blocks
        )
        self.summaries = SummaryEncoder(sizes, width=width, dropout=settings.summary_dropout)
        self.opening = nn.Parameter(torch.zeros(width))  # a step before the first, all that an empty history has
        self.recurrence = Recurrence(settings, width=width)
        self.steer = xavier_linear(width, settings.attention_size, bias=False)
        self.pool = AttentionPool(settings)
        joined = width + settings.lstm_size + settings.attention_size
        self.head = nn.Sequential(xavier_linear(joined, width), nn.ReLU(), nn.Linear(width, sizes.outputs))

    def read(self, encoded: Tensor, batch: Batch) -> Tensor:
        """(Q + E, C) -> (Q, outputs)"""
        queries, trend = self.summaries(encoded[: batch.queries], batch.summary)
        opened = nn.functional.pad(batch.steps, (1, 0), value=len(encoded))
        states = self.recurrence.read(SharedWindows(torch.cat([encoded, self.opening.unsqueeze(0)]), opened))
        last = _at(states, batch.shared_window, batch.seen)
        visible = torch.arange(states.shape[1], device=states.device) <= batch.by_shared_window(batch.seen)[..., None]
        pooled = batch.by_query(self.pool(states, batch.by_shared_window(self.steer(queries)), visible))
        return self.head(torch.cat([queries, last, pooled], dim=-1)) + trend


def _at(states: Tensor, shared_window: Tensor, step: Tensor) -> Tensor:
    """Return `states[shared_window, step]`, with a quicker gradient than indexing has."""
    if not states.requires_grad:
        return states[shared_window, step]
    return states.flatten(0, 1).index_select(0, shared_window * states.shape[1] + step)
