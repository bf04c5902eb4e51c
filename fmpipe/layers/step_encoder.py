"""DeepFM as an encoder: the fields of one step in, one vector out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fmpipe.layers.dense import Dropout, xavier_linear
from fmpipe.layers.fm import FieldEmbedding, pair_interactions
from fmpipe.layers.folded import MOST_FOLDED, Folded
from fmpipe.layers.settings import StepEncoderSettings

_USES_PER_ROW = 16
"""If a training batch reads the table's rows this often on average, folding it anew for that batch saves time."""


class StepEncoder(nn.Module):
    """First-order terms, second-order vector and an optional MLP, each normalised, then projected together.

    Each step is normalised alone, unless `span` gives a number of steps to normalise together.
    """

    def __init__(
        self,
        settings: StepEncoderSettings,
        *,
        features: int,
        slots: Sequence[int],
        deviation: float | None,
        blocks: Sequence[int] = (),
        span: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        s, fields = settings, len(slots)
        self.blocks = blocks
        self.folded: Folded | None = None

        def norm(width: int, eps: float, affine: bool) -> nn.LayerNorm:
            return nn.LayerNorm([*span, width], eps, affine)

        self.embeds = FieldEmbedding(features=features, size=s.embedding_size, deviation=deviation, slots=slots)
        self.bias = FieldEmbedding(features=features, size=1, deviation=deviation, slots=slots)
        self.fm_first_norm = norm(fields, s.fm_first_norm_eps, s.fm_first_norm_elementwise_affine)
        self.fm_first_dropout = Dropout(s.fm_first_dropout)
        self.fm_second_norm = norm(s.embedding_size, s.fm_second_norm_eps, s.fm_second_norm_elementwise_affine)
        self.fm_second_dropout = Dropout(s.fm_second_dropout)

        sizes = s.deep_sizes if s.use_deep else []
        self.deep_layers = nn.ModuleList(map(xavier_linear, [fields * s.embedding_size, *sizes], sizes))
        self.deep_layer_norms = nn.ModuleList(map(norm, sizes, s.deep_norm_epses, s.deep_norm_elementwise_affines))
        self.deep_layer_dropouts = nn.ModuleList(map(Dropout, s.deep_dropouts[: len(sizes)]))

        self.combination = xavier_linear(fields + s.embedding_size + (sizes[-1] if sizes else 0), s.combination_size)
        self.combination_norm = norm(s.combination_size, s.combination_norm_eps, s.combination_norm_elementwise_affine)
        self.combination_dropout = Dropout(s.combination_dropout)

    def forward(self, index: Tensor, value: Tensor) -> Tensor:
        """(..., slots), (..., slots) -> (..., C)"""
        if folded := self.folded or (
            self._fold() if index.numel() >= _USES_PER_ROW * len(self.embeds.weight) else None
        ):
            second, deep = folded(index, value)
        else:
            embeddings = self.embeds(index, value)
            second = pair_interactions(embeddings)
            deep = self.deep_layers[0](embeddings.flatten(-2)) if self.deep_layers else second
        parts = [
            self.fm_first_dropout(self.fm_first_norm(self.bias(index, value).squeeze(-1)), overwrite=True),
            self.fm_second_dropout(self.fm_second_norm(second), overwrite=True),
            *([self._deep(deep)] if self.deep_layers else []),
        ]
        combined = self.combination_norm(self.combination(torch.cat(parts, dim=-1)))
        return self.combination_dropout(combined, overwrite=True)

    @contextmanager
    def folding(self) -> Iterator[None]:
        """Use one premultiplied table inside the block, during which the weights must not change."""
        self.folded = self._fold()
        try:
            yield
        finally:
            self.folded = None

    def _fold(self) -> Folded | None:
        table, first = self.embeds.weight, next(iter(self.deep_layers), None)
        if self.blocks and table.is_cpu and not self.embeds.sparse and isinstance(first, nn.Linear):
            return Folded(self.embeds, first, self.blocks) if len(table) * first.out_features <= MOST_FOLDED else None
        return None

    def _deep(self, x: Tensor) -> Tensor:
        """Run the rest of the MLP on the first layer's output."""
        for n, (norm, dropout) in enumerate(zip(self.deep_layer_norms, self.deep_layer_dropouts, strict=True)):
            x = dropout(norm(self.deep_layers[n](x) if n else x), overwrite=True).relu_()
        return x
