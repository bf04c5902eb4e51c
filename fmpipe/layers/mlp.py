"""The deep part of a CTR model."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fmpipe.layers.dense import Dropout, xavier_linear
from fmpipe.layers.settings import MLPSettings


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
