"""How a sequence model reads the summaries of a query."""

import torch
from torch import Tensor, nn

from fmpipe.batches.encoding import Sizes

_LINEAR_SCALE = 0.1
"""Adam moves every weight at one pace, so dozens of correlated inputs would swing a plain linear term."""


class SummaryEncoder(nn.Module):
    """Summaries across entities are nearly equal for all queries of one day, so a deep network would learn each
    training day's outcome from them by heart. They therefore enter only a linear trend, and the network sees just
    that trend's total. An entity's own summaries enter the trend too, and are added to its query's vector in full."""

    def __init__(self, sizes: Sizes, *, width: int) -> None:
        super().__init__()
        self.own = nn.Parameter(torch.randn(sizes.summaries - sizes.across_entities, width) * 0.05)
        self.total = nn.Parameter(torch.randn(sizes.outputs, width))
        self.linear = nn.Parameter(torch.zeros(sizes.summaries, sizes.outputs))

    def forward(self, queries: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        """(Q, C), (Q, M) -> the queries (Q, C), and the trend (Q, outputs) to add to the network's output"""
        if not summary.shape[1]:
            return queries, summary.new_zeros(())
        own, linear = len(self.own), self.linear * _LINEAR_SCALE
        return queries + summary[:, :own] @ self.own + summary[:, own:] @ linear[own:] @ self.total, summary @ linear
