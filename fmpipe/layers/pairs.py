"""Interactions between each pair of fields i < j. P is the number of pairs."""

import torch
from torch import Tensor, nn

from fmpipe.layers.dense import Dropout, xavier_linear
from fmpipe.layers.fm import pair_interactions


def pair_count(fields: int) -> int:
    return fields * (fields - 1) // 2


def _pairs(fields: int, device: torch.device) -> Tensor:
    return torch.triu_indices(fields, fields, offset=1, device=device)


def pair_products(v: Tensor) -> Tensor:
    """(..., F, D) -> (..., P, D): v_i * v_j"""
    i, j = _pairs(v.shape[-2], v.device)
    return v.index_select(-2, i) * v.index_select(-2, j)


def inner_products(v: Tensor) -> Tensor:
    """(..., F, D) -> (..., P): <v_i, v_j>"""
    i, j = _pairs(v.shape[-2], v.device)
    return (v @ v.mT).flatten(-2).index_select(-1, i * v.shape[-2] + j)


def outer_superposition(v: Tensor) -> Tensor:
    """(..., F, D) -> (..., D * D): the sum over all i and j of the outer products v_i v_j^T"""
    total = v.sum(-2)
    return (total.unsqueeze(-1) * total.unsqueeze(-2)).flatten(-2)


def field_aware_products(v: Tensor) -> Tensor:
    """(..., F, F - 1, D) -> (..., P, D): v[i, field j] * v[j, field i]. No field has a vector for itself."""
    others = v.shape[-2]
    i, j = _pairs(others + 1, v.device)
    flat = v.flatten(-3, -2)
    return flat.index_select(-2, i * others + j - 1) * flat.index_select(-2, j * others + i)


class FieldGroup(nn.Module):
    """(..., F, D) -> the vectors of some fields. Indexing by a list would copy it from the host in every step."""

    positions: Tensor

    def __init__(self, positions: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("positions", torch.tensor(positions, dtype=torch.int64), persistent=False)

    def forward(self, v: Tensor) -> Tensor:
        return v.index_select(-2, self.positions)


class SumOrProject(nn.Module):
    """(..., D) -> (..., outputs): a plain sum for one output, as in the papers; a learned sum for each of several."""

    def __init__(self, size: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(size, outputs)) if outputs > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        return x.sum(-1, keepdim=True) if self.weight is None else x @ self.weight


class PairAttention(nn.Module):
    """AFM's pooling: the sum of a_ij (v_i * v_j), where a is the softmax over pairs of h . relu(W (v_i * v_j) + b)."""

    def __init__(self, *, size: int, hidden: int) -> None:
        super().__init__()
        self.w, self.h = xavier_linear(size, hidden), xavier_linear(hidden, 1, bias=False)

    def forward(self, v: Tensor) -> Tensor:
        """(..., F, D) -> (..., D)"""
        products = pair_products(v)
        return (self.h(torch.relu(self.w(products))).softmax(dim=-2) * products).sum(-2)


class FieldWiseInteraction(nn.Module):
    """FLEN's MF and FM modules: products between groups and within each, weighted per pair of groups.

    DiceFactor drops single dimensions of the products between groups. It rescales in training, not in scoring.
    """

    def __init__(self, groups: tuple[tuple[int, ...], ...], *, dice: float) -> None:
        super().__init__()
        self.groups = nn.ModuleList(map(FieldGroup, groups))
        self.between = nn.Parameter(torch.ones(pair_count(len(groups)), 1))
        self.within = nn.Parameter(torch.ones(len(groups), 1))
        self.dice = Dropout(dice)

    def forward(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """(..., F, D) -> the interaction (..., D), and the groups' summed embeddings (..., G, D)"""
        members = [group(v) for group in self.groups]
        sums = torch.stack([member.sum(-2) for member in members], dim=-2)
        mf = (self.dice(pair_products(sums)) * self.between).sum(-2)
        fm = (torch.stack([pair_interactions(member) for member in members], dim=-2) * self.within).sum(-2)
        return mf + fm, sums
