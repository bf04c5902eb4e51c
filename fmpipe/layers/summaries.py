"""How a sequence model reads the summaries of a query."""

import torch
from torch import Tensor, nn

from fmpipe.features.encoding import Sizes
from fmpipe.layers.dense import Dropout

_LINEAR_SCALE = 0.1
"""Slows the linear trend down. Adam moves every weight at one pace, so correlated inputs would make it swing."""


class SummaryEncoder(nn.Module):
    """Adds summaries to a query's vector, and as a linear trend to the output.

    Summaries across entities are nearly equal for all queries of one day, so a deep network would memorise each
    training day from them. The network therefore sees only their trend's total. It sees an entity's own summaries in
    full.
    """

    def __init__(self, sizes: Sizes, *, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.own = nn.Parameter(torch.randn(sizes.summaries - sizes.across_entities, width) * 0.05)
        self.total = nn.Parameter(torch.randn(sizes.outputs, width))
        self.linear = nn.Parameter(torch.zeros(sizes.summaries, sizes.outputs))

    def forward(self, queries: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        """(Q, C), (Q, M) -> the queries (Q, C), and the trend (Q, outputs) to add to the network's output"""
        if not summary.shape[1]:
            return queries, summary.new_zeros(())
        own, linear, summary = len(self.own), self.linear * _LINEAR_SCALE, self.dropout(summary)
        return queries + summary[:, :own] @ self.own + summary[:, own:] @ linear[own:] @ self.total, summary @ linear
