"""What the training loop expects of a network."""

from typing import ClassVar

from torch import nn

EMBEDDING_DEVIATION = 0.05


class Network(nn.Module):
    """Built as `Network(settings, sizes)`. `forward` takes a `Batch` and returns raw outputs (Q, sizes.outputs)."""

    reads_history: bool = True

    shares_history: bool = True
    """Whether queries may read contexts of any length from one shared window, or each needs exactly its own window."""

    unit_range: ClassVar[bool] = False
    """Whether regression outputs lie in (0, 1), so that labels must be scaled into that range."""

    def members(self) -> "list[Network]":
        """Return the networks that are trained one after another to make this one."""
        return [self]

    def first_stage(self) -> "Network | None":
        """Return a part of this network that is trained alone before the whole, if there is one."""
        return None
