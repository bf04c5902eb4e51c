"""Linear layers, dropout, RMS norm, and the MLP of a CTR model."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fmpipe.layers.settings import MLPSettings

_OFFSETS = 2**18


def xavier_linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Dropout(nn.Dropout):
    """Dropout that reads one long mask from a random offset on the CPU, where drawing a mask is slow."""

    def forward(self, input: Tensor, overwrite: bool = False) -> Tensor:
        """With `overwrite` it may change its input, as it can that of a norm, whose gradient does not need it."""
        if not self.training or not input.is_cpu or not 0 < self.p < 1:
            return super().forward(input)
        size, offset = input.numel(), int(torch.randint(_OFFSETS, ()))
        mask = _long_mask(self.p, size.bit_length(), input.dtype)[offset : offset + size].view(input.shape)
        return input.mul_(mask) if overwrite else input * mask


@lru_cache(maxsize=32)
def _long_mask(rate: float, bits: int, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        draws = torch.rand(2**bits + _OFFSETS, generator=torch.Generator().manual_seed(bits))
        return (draws >= rate).to(dtype) / (1 - rate)


class RMSNorm(nn.RMSNorm):
    """RMS norm with a faster gradient on the CPU, for which torch has no fused kernel."""

    def forward(self, x: Tensor) -> Tensor:
        return _RMSNorm.apply(x, self.weight, self.eps) if x.is_cpu else super().forward(x.type_as(self.weight))


class _RMSNorm(torch.autograd.Function):
    """The gradient is layer norm's with a mean of zero, once the term that comes from that mean is taken back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        x = x.type_as(weight)
        scale = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(len(weight)).add_(eps).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, scale = ctx.saved_tensors
        by_x, by_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, x, weight.shape, torch.zeros_like(scale), scale, weight, None, [True, True, False]
        )
        return by_x.add_((gradient @ weight).unsqueeze(-1) * scale, alpha=1 / len(weight)), by_weight, None


class BatchNorm(nn.BatchNorm1d):
    """Batch norm that normalises a batch of one row as in scoring, since one row has no variance."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return functional.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class MLP(nn.Sequential):
    """(Q, inputs) -> (Q, width). Linear, batch norm, ReLU and dropout per layer, then a linear layer to `outputs`."""

    def __init__(self, settings: MLPSettings, inputs: int, outputs: int = 0, sizes: Sequence[int] = ()) -> None:
        super().__init__()
        for size in sizes or settings.deep_sizes:
            norm = [BatchNorm(size)] if settings.batch_norm else []
            self.extend([xavier_linear(inputs, size), *norm, nn.ReLU(), Dropout(settings.dropout)])
            inputs = size
        if outputs:
            self.append(nn.Linear(inputs, outputs))
        self.width = outputs or inputs
