"""An embedding table multiplied in advance by the linear layer that reads it, on the CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fmpipe.layers.fm import FieldEmbedding
from fmpipe.layers.lookup import Lookup

MOST_FOLDED = 2**21
"""Numbers in a folded table. A larger one leaves the cache, and reading it is slower than multiplying."""


class Folded:
    """Computes the first layer from a premultiplied table. `blocks` are those of `Sizes`.

    This works because each row belongs to one field, and so always meets the same columns of the layer.
    """

    def __init__(self, embeds: FieldEmbedding, layer: nn.Linear, blocks: Sequence[int]) -> None:
        table, columns = embeds.weight, layer.weight.split(embeds.weight.shape[1], dim=1)
        padding, *own = table.split([1, *blocks])
        parts = [rows @ weights.T for rows, weights in zip(own, columns, strict=True)]
        self.product, self.bias = torch.cat([padding.new_zeros(1, layer.out_features), *parts]), layer.bias
        self.embeds, self.squares = embeds, table * table
        self.single = all(width == 1 for _, width in embeds.runs)

    def __call__(self, index: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """(N, slots), (N, slots) -> the pair interactions (N, D), and the layer's output"""
        total = _summed(self.embeds.weight, index, value)
        if self.single:
            squares = _summed(self.squares, index, value * value)
        else:  # the square of a field with several slots is not the sum of their squares
            squares = self.embeds(index, value).square().sum(1)
        return 0.5 * (total * total - squares), _summed(self.product, index, value).add_(self.bias)


def _summed(table: Tensor, index: Tensor, value: Tensor) -> Tensor:
    return Lookup.apply(table, index, value, torch.zeros(index.shape[1], dtype=torch.int64), False)
