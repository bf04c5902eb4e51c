"""Running a training step as a CUDA graph, which launches a small model's hundreds of short kernels together."""

from collections.abc import Callable

import torch
from torch import Tensor

from fmpipe.batches.batch import Batch
from fmpipe.batches.feed import each, tensors_of

_WARMUP_CALLS = 3


class Graphed:
    """Calls `step` directly until a few batches in a row have one shape, then replays a graph for that shape."""

    def __init__(self, step: Callable[[Batch], Tensor], device: torch.device) -> None:
        self.step, self.device, self.replays = step, device, 0
        self._stream = torch.cuda.Stream(device)
        self._last: list[torch.Size] = []
        self._in_a_row = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Batch, Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        shapes = _shapes(batch)
        self._last, self._in_a_row = shapes, self._in_a_row + 1 if shapes == self._last else 0
        with torch.cuda.device(self.device):
            if not self._captured or _shapes(self._captured[1]) != shapes:
                if self._in_a_row < _WARMUP_CALLS:
                    return self._run_uncaptured(batch)
                self._captured = None  # frees the last graph's memory first
                self._captured = self._capture(batch)
            graph, inputs, loss = self._captured
            for held, given in zip(tensors_of(inputs), tensors_of(batch), strict=True):
                held.copy_(given)
            graph.replay()
            self.replays += 1
            return loss.clone()

    def _run_uncaptured(self, batch: Batch) -> Tensor:
        """Run the step on the stream that will be captured, so that libraries set up what they need there."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self.step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss.clone()

    def _capture(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Tensor]:
        graph, inputs = torch.cuda.CUDAGraph(), each(batch, Tensor.clone)
        # The thread that prepares batches pins memory meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            loss = self.step(inputs)
        return graph, inputs, loss


def _shapes(batch: Batch) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors_of(batch)]
