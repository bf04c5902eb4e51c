"""A query as one flat list of fields: its own, then one for each subject that is summarised."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fmpipe.batches.batch import Batch
from fmpipe.features.encoding import Sizes
from fmpipe.layers.fm import FieldEmbedding

_NOISE = 1.0
"""The deviation of the training noise on summaries across entities, from which a model would memorise each day."""


@dataclass(frozen=True)
class Fields:
    index: Tensor  # (Q, slots)
    value: Tensor  # (Q, slots) for embeddings: in training, the summaries across entities are blurred
    exact: Tensor  # (Q, slots) for first-order terms, which are too simple to learn a date from those


class Flatten(nn.Module):
    """Each summary owns an embedding row. The summaries of one subject are the slots of one field."""

    own: Tensor
    rows: Tensor
    scale: Tensor
    noise: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        widths = torch.tensor(sizes.subjects, dtype=torch.int64)
        position = torch.arange(sizes.summaries)
        buffers = {
            "own": torch.tensor(sizes.own_slots, dtype=torch.int64),
            "rows": sizes.features + position,
            "scale": widths.repeat_interleave(widths) ** -0.5,
            "noise": _NOISE * (position >= sizes.summaries - sizes.across_entities),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, batch: Batch) -> Fields:
        index, value = batch.index[: batch.queries, self.own], batch.value[: batch.queries, self.own]
        noisy = batch.summary + self.noise * torch.randn_like(batch.summary) if self.training else batch.summary
        return Fields(
            index=torch.cat([index, self.rows.expand(len(index), -1)], dim=1),
            value=torch.cat([value, noisy * self.scale], dim=1),
            exact=torch.cat([value, batch.summary * self.scale], dim=1),
        )


class Embeddings(nn.Module):
    def __init__(self, sizes: Sizes, size: int, deviation: float) -> None:
        super().__init__()
        rows = sizes.features + sizes.summaries
        self.table = FieldEmbedding(features=rows, size=size, deviation=deviation, slots=sizes.flat_slots)

    def forward(self, x: Fields) -> Tensor:
        """-> (Q, F, size)"""
        return self.table(x.index, x.value)


class FirstOrder(Embeddings):
    """w0 + sum of w_i x_i, with one weight per feature value and output."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes, sizes.outputs, deviation=1e-4)
        self.bias = nn.Parameter(torch.zeros(sizes.outputs))

    def by_field(self, x: Fields) -> Tensor:
        """-> (Q, F, outputs)"""
        return self.table(x.index, x.exact)

    def forward(self, x: Fields) -> Tensor:
        """-> (Q, outputs)"""
        return self.bias + self.by_field(x).sum(1)


class HashedCrosses(nn.Module):
    """One weight per combination of feature values, for each of `terms`: a tuple of slots. Combinations are hashed."""

    PRIME, MULTIPLIER = 2**31 - 1, 1_583_458_089
    terms: Tensor

    def __init__(self, terms: list[tuple[int, ...]], *, buckets: int, outputs: int) -> None:
        super().__init__()
        order = max(map(len, terms), default=1)
        # A shorter term is filled up with -1: one more slot, whose index is 0 and whose value is 1.
        filled = torch.tensor([term + (-1,) * (order - len(term)) for term in terms], dtype=torch.int64)
        self.register_buffer("terms", filled.reshape(-1, order).T.contiguous(), persistent=False)
        self.table = FieldEmbedding(features=buckets, size=outputs, deviation=1e-4, slots=[1] * len(terms))

    def forward(self, x: Fields) -> Tensor:
        """-> (Q, outputs)"""
        index, value = nn.functional.pad(x.index, (0, 1)), nn.functional.pad(x.value, (0, 1), value=1.0)
        # A product of scrambled indices, so that the order of a set's items does not matter.
        scrambled = ((index + 1) * self.MULTIPLIER % self.PRIME) ^ 0x2AAAAAAA
        code, product = scrambled[:, self.terms[0]], value[:, self.terms[0]]
        for slots in self.terms[1:]:
            code, product = code * scrambled[:, slots] % self.PRIME, product * value[:, slots]
        return self.table(code % len(self.table.weight), product).sum(1)
