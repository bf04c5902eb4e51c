"""Running a training step as a CUDA graph, which launches a small model's hundreds of short kernels together."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from fmpipe.batches.batch import Batch
from fmpipe.batches.feed import each, tensors_of
from fmpipe.runtime.errors import SlowerTraining

Learn = Callable[[Batch], Tensor]

_WARMUP_CALLS = 3


class Recorder:
    """The stream on which steps are captured."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def run(self, step: Learn, batch: Batch) -> Tensor:
        """Run the step on this stream, so that libraries set up what they need there."""
        usual = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            loss = step(batch)
        usual.wait_stream(self._stream)
        return loss.clone()

    def capture(self, step: Learn, batch: Batch) -> Learn:
        """Return a function that replays the step on any batch of this shape. Nothing is learned from `batch`."""
        graph, inputs, device = torch.cuda.CUDAGraph(), each(batch, Tensor.clone), self._stream.device
        generator = torch.cuda.default_generators[device.index]
        random_state = generator.clone_state()
        try:
            # A capture that fails leaves its stream current, which the outer block undoes. And the thread that prepares
            # batches pins memory meanwhile, which the default mode forbids.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, None, self._stream, "thread_local"):
                loss = step(inputs)
        except RuntimeError:
            generator.graphsafe_set_state(random_state)  # its own state may still wait for the capture's end
            raise

        def replay(given: Batch) -> Tensor:
            for held, tensor in zip(tensors_of(inputs), tensors_of(given), strict=True):
                held.copy_(tensor)
            with torch.cuda.device(device):
                graph.replay()
            return loss.clone()

        return replay


class Graphed:
    """Calls `step` directly until a few batches in a row have one shape, then replays a graph for that shape.

    If a capture fails, it warns, and calls `step` directly from then on.
    """

    def __init__(self, step: Learn, recorder: Recorder) -> None:
        self.step, self.recorder, self.replays = step, recorder, 0
        self._last: list[torch.Size] = []
        self._in_a_row, self._failed = 0, False
        self._captured: tuple[list[torch.Size], Learn] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        shapes = [tensor.shape for tensor in tensors_of(batch)]
        self._last, self._in_a_row = shapes, self._in_a_row + 1 if shapes == self._last else 0
        if self._in_a_row == _WARMUP_CALLS and not (self._failed or (self._captured and self._captured[0] == shapes)):
            self._capture(shapes, batch)
        if self._captured and self._captured[0] == shapes:
            self.replays += 1
            return self._captured[1](batch)
        return self.step(batch) if self._failed else self.recorder.run(self.step, batch)

    def _capture(self, shapes: list[torch.Size], batch: Batch) -> None:
        self._captured = None  # frees the last graph's memory first
        try:
            self._captured = shapes, self.recorder.capture(self.step, batch)
        except RuntimeError as error:
            self._failed, cause = True, str(error.__context__ or error).partition("\n")[0]
            warnings.warn(
                f"The step could not be captured ({cause}), so training goes on without CUDA graphs, which is slower. "
                "Set train.cuda_graphs = false to skip the attempt.",
                SlowerTraining,
                stacklevel=1,
            )
