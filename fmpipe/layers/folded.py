"""For scoring: an embedding table multiplied in advance by the linear layer that reads it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fmpipe.layers.fm import FieldEmbedding
from fmpipe.layers.lookup import weighted_sums

MOST_FOLDED = 2**21
"""Numbers in a folded table. A larger one leaves the cache, and reading it is slower than multiplying."""


class Folded:
    """Computes the first layer from a premultiplied table. `blocks` are those of `Sizes`.

    This works because each row belongs to one field, and so always meets the same columns of the layer.
    """

    def __init__(self, embeds: FieldEmbedding, layer: nn.Linear, blocks: Sequence[int]) -> None:
        table = embeds.weight.detach()
        columns = layer.weight.detach().split(table.shape[1], dim=1)
        parts = [rows @ weights.T for rows, weights in zip(table[1:].split(list(blocks)), columns, strict=True)]
        self.product, self.bias = torch.cat([parts[0].new_zeros(1, layer.out_features), *parts]), layer.bias.detach()
        self.embeds, self.table, self.squares = embeds, table, table * table
        self.single = all(width == 1 for _, width in embeds.runs)

    def __call__(self, index: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """(N, slots), (N, slots) -> the pair interactions (N, D), and the layer's output"""
        total = _bags(self.table, index, value)
        if self.single:
            squares = _bags(self.squares, index, value * value)
        else:  # the square of a field with several slots is not the sum of their squares
            squares = self.embeds(index, value).square_().sum(1)
        return 0.5 * (total * total - squares), _bags(self.product, index, value).add_(self.bias)


def _bags(table: Tensor, index: Tensor, value: Tensor) -> Tensor:
    return weighted_sums(table, index.flatten(), value.flatten(), torch.arange(0, index.numel(), index.shape[1]))
