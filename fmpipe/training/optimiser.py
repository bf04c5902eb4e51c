"""AdamW with clipped gradients. On the CPU, a step touches only the used rows of a large embedding table."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fmpipe.batches.batch import Batch
from fmpipe.job import Train
from fmpipe.layers.fm import FieldEmbedding
from fmpipe.models.network import Network

LARGE_TABLE = 2**20
"""A table with more numbers is updated row by row. Up to here, a dense step costs little beside the network."""

_BETAS, _EPSILON = (0.9, 0.999), 1e-8
_ADAM: dict[str, Any] = {"beta1": _BETAS[0], "beta2": _BETAS[1], "eps": _EPSILON}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class LargeTable:
    """An embedding table that is updated row by row, with one second moment per row and no momentum.

    A row moves at once as far as Adam's momentum would move it over many steps.
    """

    weight: Tensor
    moment: Tensor  # (rows,)

    def gradient(self) -> tuple[Tensor, Tensor]:
        """Return the rows that were used, and their gradients. With several processes the gradient arrives dense."""
        found = self.weight.grad
        assert found is not None
        found = found if found.is_sparse else found.to_sparse(1)
        if not (found._indices().diff() > 0).all():  # autograd forgets that one lookup's rows are distinct
            found = found.coalesce()
        return found._indices()[0], found._values()

    def move(self, rows: Tensor, gradient: Tensor, rate: float, step: int) -> None:
        beta = _BETAS[1]
        moment = self.moment.index_select(0, rows).add_(gradient.square().mean(1), alpha=1 - beta)
        self.moment.index_copy_(0, rows, moment)
        pace = -rate / (moment / (1 - beta**step)).sqrt_().add_(_EPSILON)
        self.weight.index_copy_(0, rows, self.weight.index_select(0, rows).addcmul_(gradient, pace.unsqueeze(1)))


class _Dense(NamedTuple):
    """A weight with its state in Adam."""

    weight: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor


class Optimiser:
    """AdamW. The weight decay of large tables is deferred to `sweep`, since it touches every row.

    With `embedding_l2`, all tables stay dense. It calls torch's fused step itself, since torch's optimiser classes take
    seconds to import its compiler.
    """

    def __init__(self, network: nn.Module, settings: Train, *, sparse: bool = True) -> None:
        self.decay, self.steps, self._rate = settings.decay, 0, 0.0
        self._swept, self._shrinkage, self._largest_norm = 0, 1.0, settings.max_gradient_norm
        tables = [module for module in network.modules() if isinstance(module, FieldEmbedding)]
        self.large = []
        for table in tables:
            large = table.weight.is_cpu and table.weight.numel() > LARGE_TABLE and not settings.embedding_l2
            table.sparse = large and sparse
            self.large += [LargeTable(table.weight, table.weight.new_zeros(len(table.weight)))] if large else []
        dense = (weight for weight in network.parameters() if all(weight is not t.weight for t in self.large))
        self._dense = [
            _Dense(w, torch.zeros_like(w), torch.zeros_like(w), w.new_zeros((), dtype=torch.float32)) for w in dense
        ]
        device = next(network.parameters()).device
        self._device_rate = torch.zeros((), device=device)  # a graph would keep a plain number as it was captured

    @property
    def sweep_is_due(self) -> bool:
        """Whether to sweep now. Larger tables are swept less often, since each pass costs more."""
        numbers = sum(table.weight.numel() for table in self.large)
        return self.steps - self._swept >= min(4 * numbers // LARGE_TABLE, 128)

    def begin(self, rate: float) -> None:
        """Count a step and set its learning rate. This runs on the host, outside any CUDA graph."""
        self.steps, self._rate, self._shrinkage = self.steps + 1, rate, self._shrinkage * (1 - rate * self.decay)
        self._device_rate.fill_(rate)

    def clear_gradients(self) -> None:
        for weight in [each.weight for each in self._dense] + [table.weight for table in self.large]:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        used = [(table, *table.gradient()) for table in self.large if table.weight.grad is not None]
        dense = [(each.weight.grad, *each) for each in self._dense if each.weight.grad is not None]
        gradients = [gradient for gradient, *_ in dense] + [part for *_, part in used]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        torch._foreach_mul_(gradients, (self._largest_norm / (norm + 1e-6)).clamp_(max=1.0))
        for has_decay in (True, False):
            if group := [each for each in dense if (each[0].ndim > 1) == has_decay]:
                own, weights, means, squares, steps = map(list, zip(*group, strict=True))
                settings: dict[str, Any] = _ADAM | {"lr": self._device_rate, "weight_decay": self.decay * has_decay}
                adamw(weights, own, means, squares, [], steps, **settings)
        for table, rows, gradient in used:
            table.move(rows, gradient, self._rate, self.steps)

    @torch.no_grad()
    def sweep(self) -> None:
        """Apply the deferred decay to every row of the large tables."""
        for table in self.large:
            table.moment.mul_(_BETAS[1] ** (self.steps - self._swept))
            table.weight.mul_(self._shrinkage)
        self._swept, self._shrinkage = self.steps, 1.0

    def state(self) -> dict[str, Any]:
        """Return the state to save. Call `sweep` first."""
        return {"steps": self.steps, "tensors": self._tensors}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = self._swept = state["steps"]
        for own, saved in zip(self._tensors, state["tensors"], strict=True):
            own.copy_(saved)

    @property
    def _tensors(self) -> list[Tensor]:
        return [*(tensor for each in self._dense for tensor in each[1:]), *(table.moment for table in self.large)]


class Average:
    """A polynomial average of the weights. It spans more steps as training goes on, so it needs no setting.

    The `large` embedding tables are averaged only at each `sweep`.
    """

    def __init__(self, network: Network, large: list[Tensor]) -> None:
        self.network = copy.deepcopy(network).to(next(network.parameters()).device)  # moving repacks an LSTM's weights
        pairs = list(zip(self.network.parameters(), network.parameters(), strict=True))
        self._large = [pair for pair in pairs if any(pair[1] is table for table in large)]
        self._small = [pair for pair in pairs if not any(pair[1] is table for table in large)]
        self._kept = 1.0

    @torch.no_grad()
    def update(self, step: int) -> None:
        share = 4 / (step + 3)
        torch._foreach_lerp_([average for average, _ in self._small], [weight for _, weight in self._small], share)
        self._kept *= 1 - share

    @torch.no_grad()
    def sweep(self) -> None:
        for average, weight in self._large:
            average.lerp_(weight, 1 - self._kept)
        self._kept = 1.0

    @torch.no_grad()
    def update_batch_norm(self, batches: Iterable[Batch]) -> None:
        """Recompute the batch norm statistics, since those of the trained weights do not fit the averaged ones."""
        norms = [module for module in self.network.modules() if isinstance(module, nn.BatchNorm1d)]
        self.network.eval()
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None
        for batch in batches if norms else ():
            self.network(batch)
