"""A sequence network that scores items, from their vectors and their interaction counts."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fmpipe.batches.batch import Batch
from fmpipe.features.encoding import Encoding
from fmpipe.layers.dense import Dropout
from fmpipe.layers.fm import FieldEmbedding
from fmpipe.layers.lookup import paired_products
from fmpipe.layers.settings import StepEncoderSettings
from fmpipe.models.network import Network, SequenceNetwork
from fmpipe.targets.ranking.batches import RankingBatch, by_length
from fmpipe.targets.ranking.items import OWN_FEATURES, POPULARITY_FEATURES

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
        weights = self.weights[None] * (_PACE * self.reads_popularity)  # a matrix, whose product is far quicker
        return (weights @ popularity.flatten(0, -2).T).view(popularity.shape[:-1])

    def forward(self, batch: RankingBatch) -> Tensor:
        """-> (P + W,)"""
        own, features = len(batch.own_features), 2 * batch.own_features
        hidden = self.hidden(torch.cat([features, batch.pair_popularity[:own] * self.reads_popularity], dim=1))
        added = (self.out(functional.silu(hidden)) + self.linear(features)).squeeze(1) * _PACE
        return (self.of_items(batch.pair_popularity) + functional.pad(added, (0, len(batch.pair_query) - own))).float()


_DEVIATION = 0.02
_LENGTH = 9.0
"""Of a query's vector at the start. It is the inverse of the softmax's temperature."""
_IMPOSSIBLE = -1e9


class Ranker(Network):
    """An item's score is that of its counts, plus the product of its vector and the query's.

    An item's vector is the sum of those of its name and its attributes, at length 1. A basket adds its items' vectors
    to its step, and the query's vector is what `sequence` reads from the steps, plus a fading mean of the baskets.

    The counts have their own loss, and the vectors fit the residual. So validation can weigh the vectors down
    afterwards, as it does where they have learned one season's range by heart.
    """

    vector_weights: Tensor  # (2,) of the product: for an item that the entity has not had, and for one that it has

    def __init__(
        self, sequence: SequenceNetwork, settings: StepEncoderSettings, items: Encoding, *, reads_popularity: bool
    ) -> None:
        super().__init__()
        width, slots = settings.combination_size, [field.slots for field in items.fields]
        self.sequence, self.counts = sequence, CountScores(reads_popularity=reads_popularity)
        self.table = FieldEmbedding(features=items.starts[-1], size=width + 1, deviation=_DEVIATION, slots=slots)
        self.basket_dropout, self.query_dropout = Dropout(settings.basket_dropout), Dropout(settings.basket_dropout / 2)
        self.step_scale = nn.Parameter(torch.full((width,), 0.1))
        self.fading = nn.Parameter(torch.zeros(()))
        self.mix = nn.Parameter(torch.ones(2))
        # With popularity known, a part that all queries share could only learn the past season's.
        self.centre = _Centre(width, affine=False) if reads_popularity else None
        self.log_length = nn.Parameter(torch.tensor(_LENGTH).log())
        self.register_buffer("vector_weights", torch.ones(2))

    @property
    def chosen(self) -> Tensor:
        return self.vector_weights

    def forward(self, batch: Batch) -> Tensor:
        """-> (Q, 1), minus the mean log probability of each label's items, by the counts and by the whole score"""
        assert isinstance(batch, RankingBatch)
        items = self.item_vectors(batch.item_index, batch.item_value)
        queries, of_pairs = self.queries(batch, items), self.counts(batch)
        of_negatives = (self.counts.of_items(batch.negative_popularity) + batch.negative_offset).index_select(
            0, batch.query_day
        )
        with torch.no_grad():  # the softmax gives these cells no gradient anyway
            of_negatives.view(-1).index_fill_(0, batch.no_negative, _IMPOSSIBLE)
        negatives = torch.addmm(of_negatives.detach(), queries, items.index_select(0, batch.negative_row).T)
        losses = _softmax_losses(batch, negatives, of_pairs.detach() + _products(batch, queries, items))
        if self.counts.reads_popularity or len(batch.own_features):
            losses = losses + _softmax_losses(batch, of_negatives, of_pairs)
        return losses.unsqueeze(1)

    def item_vectors(self, index: Tensor, value: Tensor) -> Tensor:
        """(U, A), (U, A) -> (U, C + 1). The last number is a bias, which takes the place of unknown popularity."""
        summed = self.table(index, value).sum(-2)
        bias = summed[:, -1:] * (not self.counts.reads_popularity)
        return torch.cat([functional.normalize(summed[:, :-1], dim=1), bias], dim=1)

    def queries(self, batch: RankingBatch, items: Tensor) -> Tensor:
        """With the items' vectors (U, C + 1) -> (Q, C + 1). The last number is 1."""
        baskets = functional.embedding_bag(
            batch.line_row, items[:, :-1], batch.first_line, mode="sum", per_sample_weights=batch.line_share
        )
        baskets = self.basket_dropout(functional.layer_norm(baskets, baskets.shape[1:]))
        steps = self.sequence.encoder(batch.index, batch.value) * self.step_scale + baskets
        if steps.is_cpu and steps.requires_grad and (parts := by_length(batch)):  # scoring would gain little
            read = [self._read(part, steps.index_select(0, own), baskets.index_select(0, own)) for own, part in parts]
            order = torch.cat([own[: part.queries] for own, part in parts]).argsort()
            mixed = self.query_dropout(torch.cat(read).index_select(0, order))
        else:
            mixed = self.query_dropout(self._read(batch, steps, baskets))
        unit = functional.normalize(self.centre(mixed) if self.centre else mixed, dim=1)
        return functional.pad(unit * self.log_length.exp(), (0, 1), value=1.0)

    def own_scores(self, batch: RankingBatch, queries: Tensor, items: Tensor, weights: Tensor) -> Tensor:
        """(Q, C + 1), (U, C + 1), with N choices of `vector_weights` (N, 2) -> (N, P), in scoring"""
        return self.counts(batch) + _products(batch, queries, items) * weights[:, 1:]

    def other_vectors(self, items: Tensor, popularity: Tensor, weights: Tensor) -> Tensor:
        """(I, C + 1), (I, POPULARITY_FEATURES), (2,) -> (I, C + 1), whose products with queries are scores"""
        weighted = items * weights[0]
        weighted[:, -1] += self.counts.of_items(popularity)
        return weighted

    def query_vectors(self, batch: Batch) -> Tensor:
        assert isinstance(batch, RankingBatch)
        return self.queries(batch, self.item_vectors(batch.item_index, batch.item_value))[:, :-1]

    def _read(self, batch: Batch, steps: Tensor, baskets: Tensor) -> Tensor:
        """(Q + E, C), (Q + E, C) -> (Q, C)"""
        return self.sequence.read(steps, batch) * self.mix[0] + self._fading_mean(batch, baskets) * self.mix[1]

    def _fading_mean(self, batch: Batch, baskets: Tensor) -> Tensor:
        """(Q + E, C) -> (Q, C). A basket counts by a learned power of how far back it lies."""
        back = batch.by_shared_window(batch.seen)[..., None] - torch.arange(batch.steps.shape[1], device=baskets.device)
        weights = (back > 0) * back.clamp(min=1) ** (-1.5 * self.fading.sigmoid())
        weights = weights * weights.square().sum(-1, keepdim=True).clamp(min=1).rsqrt()
        return batch.by_query(weights @ baskets.index_select(0, batch.steps.flatten()).unflatten(0, batch.steps.shape))


class _Centre(nn.BatchNorm1d):
    """Batch norm that also takes a batch of one query, by the statistics so far."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return functional.batch_norm(input, self.running_mean, self.running_var, eps=self.eps)


def _products(batch: RankingBatch, queries: Tensor, items: Tensor) -> Tensor:
    return paired_products(queries, batch.pair_query, items, batch.pair_row).float()


class _LogSumExp(torch.autograd.Function):
    """(Q, S) -> (Q,). It keeps the softmax, which is the gradient. Torch's own takes the exponentials twice."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        ctx.shares = scores.softmax(1)
        if not scores.shape[1]:
            return scores.new_full(scores.shape[:1], _IMPOSSIBLE)
        return scores.amax(1) - ctx.shares.amax(1).log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return vars(ctx).pop("shares").mul_(gradient[:, None])


def _softmax_losses(batch: RankingBatch, negatives: Tensor, pairs: Tensor) -> Tensor:
    """(Q, S), (P + W,) -> (Q,), for a softmax over both"""
    of_negatives, query = _LogSumExp.apply(negatives.float()), batch.pair_query
    largest = of_negatives.detach().scatter_reduce(0, query, pairs.detach(), "amax")
    total = (of_negatives - largest).exp().index_add(0, query, (pairs - largest[query]).exp())
    return (largest + total.log()).index_add(0, query, -batch.pair_share * pairs)
