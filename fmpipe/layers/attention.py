"""Scaled dot-product attention, by kernels that take any shape at once."""

from contextlib import nullcontext
from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, **options: Any) -> Tensor:
    """It leaves out cuDNN's kernel, which torch prefers on some GPUs, and which compiles a plan for each new shape."""
    with nullcontext() if query.is_cpu else sdpa_kernel(_KERNELS):
        return functional.scaled_dot_product_attention(query, key, value, mask, **options)
