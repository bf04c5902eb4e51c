"""How a sequence model reads the summaries of a query."""

import torch
from torch import Tensor, nn

from fmpipe.features.encoding import Sizes
from fmpipe.layers.dense import Dropout

_REACH, _KNOTS = 2.0, 21
_LINEAR_SCALE = 0.1
"""Slows the linear trend down. Adam moves every weight at one pace, so correlated inputs would make it swing."""


class SummaryEncoder(nn.Module):
    """Adds summaries to a query's vector, and as a linear trend to the output.

    Summaries across entities are nearly equal for all queries of one day, so a deep network would memorise each
    training day from them. The network therefore sees only their trend's total. It sees an entity's own summaries in
    full. The user's derived features also get a vector for each range of values, since they often act by a threshold.
    """

    derived: Tensor
    knots: Tensor

    def __init__(self, sizes: Sizes, *, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.own = nn.Parameter(torch.randn(sizes.summaries - sizes.across_entities, width) * 0.05)
        self.total = nn.Parameter(torch.randn(sizes.outputs, width))
        self.linear = nn.Parameter(torch.zeros(sizes.summaries, sizes.outputs))
        self.register_buffer("derived", torch.tensor(sizes.derived, dtype=torch.int64), persistent=False)
        self.register_buffer("knots", torch.linspace(-_REACH, _REACH, _KNOTS), persistent=False)
        self.bins = nn.Parameter(torch.randn(len(sizes.derived) * _KNOTS, width) * 0.5) if sizes.derived else None

    def forward(self, queries: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        """(Q, C), (Q, M) -> the queries (Q, C), and the trend (Q, outputs) to add to the network's output"""
        if not summary.shape[1]:
            return queries, summary.new_zeros(())
        if self.bins is not None:
            distance = summary.index_select(1, self.derived).clamp(-_REACH, _REACH)[..., None] - self.knots
            queries = queries + (1 - distance.abs() * ((_KNOTS - 1) / 2 / _REACH)).relu().flatten(1) @ self.bins
        own, linear, summary = len(self.own), self.linear * _LINEAR_SCALE, self.dropout(summary)
        return queries + summary[:, :own] @ self.own + summary[:, own:] @ linear[own:] @ self.total, summary @ linear
