"""Llama blocks in which many queries read one causal history.

A query is the step that would follow the prefix it sees: it attends to that prefix and to itself, never to another
query. Only the queries pass through the top block, since nothing reads the history's output there.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from fmpipe.batches.batch import SharedWindows
from fmpipe.layers.attention import attend
from fmpipe.layers.dense import RMSNorm
from fmpipe.layers.settings import LlamaSettings

MANY_QUERIES = 64
"""Up to this many per shared window go through the fused kernel, whose cost grows with their square."""


class Rotary(nn.Module):
    """The turn of each pair of channels at each position, for `rotate`."""

    frequencies: Tensor

    def __init__(self, settings: LlamaSettings, *, base: float = 10_000.0) -> None:
        super().__init__()
        frequencies = base ** -(torch.arange(0, settings.head_size, 2) / settings.head_size)
        self.register_buffer("frequencies", frequencies.repeat(settings.attention_num_heads), persistent=False)

    def forward(self, position: Tensor, most: int) -> Tensor:
        """(B, T), up to `most` -> complex (B, T, H * S / 2)"""
        angle = torch.arange(most + 1, device=position.device).unsqueeze(1) * self.frequencies
        turns = torch.complex(angle.cos(), angle.sin())
        return turns.index_select(0, position.flatten()).unflatten(0, position.shape)


def rotate(x: Tensor, turn: Tensor) -> Tensor:
    """(B, T, H * S) -> the same, with each pair (a, b) turned to (a cos - b sin, b cos + a sin). It may change x."""
    pairs = torch.view_as_complex(x.to(turn.real.dtype).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turn if pairs.requires_grad else pairs.mul_(turn)).flatten(-2).type_as(x)


@dataclass(frozen=True)
class AttentionInputs:
    """What the T steps and K queries of each shared window may attend to, and how they are turned."""

    steps: int
    turn: Tensor  # (B, T + K, H * S / 2)
    mask: Tensor  # (B, 1, T + K, T + K) added to the scores; with many queries only their part (B, 1, K, T)

    @property
    def many_queries(self) -> bool:
        return self.mask.shape[-1] == self.steps


class Attention(nn.Module):
    def __init__(self, settings: LlamaSettings, *, width: int) -> None:
        super().__init__()
        self.heads = settings.attention_num_heads
        self.wq = nn.Linear(width, settings.attention_size, bias=False)
        self.wk = nn.Linear(width, settings.attention_size, bias=False)
        self.wv = nn.Linear(width, settings.attention_size, bias=False)
        self.wo = nn.Linear(settings.attention_size, width, bias=False)

    def forward(self, x: Tensor | SharedWindows, inputs: AttentionInputs, first: int) -> Tensor:
        """(B, T + K, C) -> (B, T + K - first, C), where `first` is 0 or T"""
        if isinstance(x, SharedWindows):
            query, key, value = replace(x, steps=x.steps[:, first:]).map(self.wq), x.map(self.wk), x.map(self.wv)
        else:
            query, key, value = self.wq(x[:, first:]), self.wk(x), self.wv(x)
        turned = rotate(query, inputs.turn[:, first:]), rotate(key, inputs.turn), value
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in turned)
        if inputs.many_queries:
            mixed = _attend_apart(query, key, value, inputs.mask)
        else:
            mixed = attend(query, key, value, inputs.mask[:, :, first:].type_as(key))
        return self.wo(mixed.transpose(1, 2).flatten(2))


def _attend_apart(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Attention (B, H, ..., S) whose cost is linear in K: each query is scored against the history and itself alone."""
    queries, steps = mask.shape[-2:]
    past_query, own_query = query.split([query.shape[2] - queries, queries], dim=2)
    (past_key, own_key), (past_value, own_value) = (part.split([steps, queries], dim=2) for part in (key, value))
    own_query = own_query * own_query.shape[-1] ** -0.5
    # With the queries along the last axis, the softmax runs over many of them at once.
    scores = [(past_key @ own_query.mT).add_(mask.mT), (own_query * own_key).sum(-1).unsqueeze(-2)]
    on_past, on_self = torch.cat(scores, dim=-2).softmax(dim=-2).split([steps, 1], dim=-2)
    mixed = torch.addcmul(on_past.mT @ past_value, on_self.mT, own_value)
    if not past_query.shape[2]:
        return mixed
    return torch.cat([attend(past_query, past_key, past_value, is_causal=True), mixed], 2)


class SwiGLU(nn.Module):
    def __init__(self, settings: LlamaSettings, *, width: int) -> None:
        super().__init__()
        hidden = int((settings.ffn_dim_multiplier or 1) * (8 * width // 3))
        hidden += -hidden % settings.multiple_of
        self.w1 = nn.Linear(width, hidden, bias=False)
        self.w2 = nn.Linear(hidden, width, bias=False)
        self.w3 = nn.Linear(width, hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """(..., C) -> (..., C)"""
        if torch.is_grad_enabled():
            return self.w2(functional.silu(self.w1(x)) * self.w3(x))
        return self.w2(functional.silu(self.w1(x), inplace=True).mul_(self.w3(x)))


class Block(nn.Module):
    def __init__(self, settings: LlamaSettings, *, width: int) -> None:
        super().__init__()
        self.attention_norm = RMSNorm(width, settings.norm_eps)
        self.attention = Attention(settings, width=width)
        self.ffn_norm = RMSNorm(width, settings.norm_eps)
        self.feed_forward = SwiGLU(settings, width=width)

    def forward(self, x: Tensor | SharedWindows, inputs: AttentionInputs, first: int) -> Tensor:
        """(B, T + K, C) -> (B, T + K - first, C). Of `SharedWindows`, each distinct vector is projected once."""
        if isinstance(x, SharedWindows):
            normed, x = replace(x, distinct=self.attention_norm(x.distinct)), x.whole()
        else:
            normed = self.attention_norm(x)
        x = _add(self.attention(normed, inputs, first), x[:, first:])
        return _add(self.feed_forward(self.ffn_norm(x)), x)


def _add(change: Tensor, x: Tensor) -> Tensor:
    """Add in place, unless mixed precision has made the change narrower."""
    return change.add_(x) if change.dtype == x.dtype else x + change


class Llama(nn.Module):
    def __init__(self, settings: LlamaSettings, *, width: int) -> None:
        super().__init__()
        self.rotary = Rotary(settings)
        self.layers = nn.ModuleList(Block(settings, width=width) for _ in range(settings.transformer_num_layers))
        self.norm = RMSNorm(width, settings.norm_eps)

    def forward(self, x: Tensor | SharedWindows, seen: Tensor) -> Tensor:
        """Steps, then queries (B, T + K, C), and how many steps each query sees (B, K) -> (B, K, C)"""
        length = (x.steps if isinstance(x, SharedWindows) else x).shape[1]
        inputs = self._attention_inputs(length - seen.shape[1], seen)
        x = x.whole() if isinstance(x, SharedWindows) and not x.overlap else x
        *lower, top = self.layers
        for block in lower:
            x = block(x, inputs, first=0)
        return self.norm(top(x, inputs, first=inputs.steps))

    def _attention_inputs(self, steps: int, seen: Tensor) -> AttentionInputs:
        place = torch.arange(steps + seen.shape[1], device=seen.device)
        position = torch.cat([place[:steps].expand(len(seen), -1), seen], dim=1)
        if seen.shape[1] > MANY_QUERIES:
            visible = place[:steps] < seen[..., None]
        else:
            visible = (place < position[..., None]) | (place == place[:, None])
        return AttentionInputs(steps, self.rotary(position, steps), torch.where(visible, 0.0, -torch.inf).unsqueeze(1))
