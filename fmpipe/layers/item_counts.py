"""An item's score from counts alone: how many entities have had it lately, and how often this entity has."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fmpipe.batches.own_items import OWN_FEATURES
from fmpipe.batches.ranking import POPULARITY_FEATURES, RankingBatch

_HIDDEN = 64
_PACE = 4
"""Multiplies the scores, so that these few weights settle within the first epochs."""


class CountScores(nn.Module):
    """It knows no item by name, so it does not go stale as the range changes with the season."""

    def __init__(self, *, reads_popularity: bool) -> None:
        super().__init__()
        self.reads_popularity = reads_popularity
        self.weights = nn.Parameter(torch.zeros(POPULARITY_FEATURES))
        self.hidden = nn.Linear(OWN_FEATURES + POPULARITY_FEATURES, _HIDDEN)
        self.out = nn.Linear(_HIDDEN, 1)
        self.linear = nn.Linear(OWN_FEATURES, 1)
        for layer in (self.out, self.linear):
            nn.init.zeros_(layer.weight)

    def of_items(self, popularity: Tensor) -> Tensor:
        """(..., POPULARITY_FEATURES) -> (...), for an item that the entity has not had"""
        return popularity @ (self.weights * (_PACE * self.reads_popularity))

    def forward(self, batch: RankingBatch) -> Tensor:
        """-> (P + W,)"""
        own, features = len(batch.own_features), 2 * batch.own_features
        hidden = self.hidden(torch.cat([features, batch.pair_popularity[:own] * self.reads_popularity], dim=1))
        added = (self.out(functional.silu(hidden)) + self.linear(features)).squeeze(1) * _PACE
        return (self.of_items(batch.pair_popularity) + functional.pad(added, (0, len(batch.pair_query) - own))).float()
