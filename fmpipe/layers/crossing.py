"""Stacked interactions, whose order grows with each layer."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from fmpipe.layers.attention import attend
from fmpipe.layers.dense import xavier_linear


class CrossNetwork(nn.Module):
    """DCN: x0 (x . w) + b + x. With `matrix`, DCN-V2: x0 * (W x + b) + x."""

    def __init__(self, *, width: int, layers: int, matrix: bool) -> None:
        super().__init__()
        self.matrix = matrix
        self.w = nn.ModuleList(nn.Linear(width, width if matrix else 1, bias=False) for _ in range(layers))
        self.b = nn.Parameter(torch.zeros(layers, width))

    def forward(self, x0: Tensor) -> Tensor:
        """(..., width) -> (..., width)"""
        x = x0
        for w, b in zip(self.w, self.b, strict=True):
            x = (x0 * (w(x) + b) if self.matrix else x0 * w(x) + b) + x
        return x


class CompressedInteraction(nn.Module):
    """xDeepFM's CIN: X^k_h = sum over i, j of W^k_hij (X^(k-1)_i * X^0_j). No activation; every layer is sum-pooled."""

    def __init__(self, *, fields: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.w = nn.ModuleList(xavier_linear(a * fields, b, bias=False) for a, b in pairwise([fields, *sizes]))

    def forward(self, v: Tensor) -> Tensor:
        """(..., F, D) -> (..., sum of sizes)"""
        first = x = v.mT.contiguous()
        pooled = []
        for w in self.w:
            x = w((x.unsqueeze(-1) * first.unsqueeze(-2)).flatten(-2))
            pooled.append(x.sum(-2))
        return torch.cat(pooled, dim=-1)


class FieldAttention(nn.Module):
    """AutoInt's interacting layer: multi-head self-attention over fields, unscaled, then a residual and ReLU."""

    def __init__(self, *, inputs: int, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.residual = (xavier_linear(inputs, size, bias=False) for _ in range(4))

    def forward(self, v: Tensor) -> Tensor:
        """(Q, F, inputs) -> (Q, F, size)"""
        query, key, value = (
            w(v).unflatten(-1, (self.heads, -1)).transpose(1, 2) for w in (self.query, self.key, self.value)
        )
        mixed = attend(query, key, value, scale=1.0)
        return torch.relu(mixed.transpose(1, 2).flatten(2) + self.residual(v))


class BilinearFusion(nn.Module):
    """FinalMLP's: b + w1 . x + w2 . y + the sum over heads h of x_h^T W_h y_h."""

    def __init__(self, *, left: int, right: int, heads: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(left + right, outputs)
        self.w = nn.Parameter(torch.randn(heads, left // heads, right // heads, outputs) * (left * right) ** -0.5)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """(Q, left), (Q, right) -> (Q, outputs)"""
        x_h, y_h = (part.unflatten(-1, (len(self.w), -1)) for part in (x, y))
        bilinear = (torch.einsum("qhl,hlro->qhro", x_h, self.w) * y_h.unsqueeze(-1)).sum((1, 2))
        return self.linear(torch.cat([x, y], dim=-1)) + bilinear
