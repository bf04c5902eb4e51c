"""An LSTM over steps, and attention that pools its states."""

import torch
from torch import Tensor, nn

from fmpipe.batches.batch import SharedWindows
from fmpipe.layers.attention import attend
from fmpipe.layers.dense import Dropout, xavier_linear
from fmpipe.layers.settings import LSTMSettings

_FEW_READERS = 4


class Recurrence(nn.Module):
    """An LSTM whose states are normalised one by one, unless `span` gives a number of steps to normalise together."""

    def __init__(self, settings: LSTMSettings, *, width: int, span: tuple[int, ...] = ()) -> None:
        super().__init__()
        s = settings
        self.lstm = nn.LSTM(width, s.lstm_size, s.lstm_num_layers, batch_first=True, dropout=s.lstm_recurrent_dropout)
        for name, parameter in self.lstm.named_parameters():
            if name.startswith("weight_ih"):
                nn.init.xavier_uniform_(parameter)
            elif name.startswith("weight_hh"):
                nn.init.orthogonal_(parameter)
            else:
                nn.init.zeros_(parameter)
        self.norm = nn.LayerNorm([*span, s.lstm_size], s.lstm_norm_eps, s.lstm_norm_elementwise_affine)
        self.dropout = Dropout(s.lstm_dropout)

    def forward(self, steps: Tensor) -> Tensor:
        """(B, T, C) -> (B, T, lstm_size)"""
        # Autocast would give cuDNN's LSTM float16, whose small gradients vanish. Its TF32 has float32's range.
        with torch.autocast("cpu" if steps.device.type == "cpu" else "cuda", enabled=False):
            states, _ = self.lstm(steps.type_as(self.lstm.all_weights[0][0]))
        return self.dropout(self.norm(states), overwrite=True)

    def read(self, shared_windows: SharedWindows) -> Tensor:
        """Run the LSTM over shared windows. In scoring, an event in many windows has its gate input computed once."""
        if (
            torch.is_grad_enabled()
            or self.lstm.num_layers > 1
            or not (shared_windows.overlap and shared_windows.steps.is_cpu)
        ):
            return self(shared_windows.whole())
        return self.dropout(self.norm(_shared_inputs(self.lstm, shared_windows))).transpose(0, 1)


def _shared_inputs(lstm: nn.LSTM, shared_windows: SharedWindows) -> Tensor:
    """Return the states (T, B, lstm_size).

    tanh(x) is computed as 1 - 2 sigmoid(-2x), which is far quicker, so `cell` holds -2 times the cell state.
    """
    (from_input, from_state, *biases), size = lstm.all_weights[0], lstm.hidden_size
    scale = from_input.new_tensor([1, 1, -2, 1]).repeat_interleave(size)
    inputs = torch.addmm(sum(biases) * scale, shared_windows.distinct, from_input.T * scale)
    recurrent, order = (from_state.T * scale).contiguous(), shared_windows.steps.T.contiguous()
    states = inputs.new_empty(*order.shape, size)
    gates, cell = inputs.new_empty(order.shape[1], 4 * size), torch.zeros_like(states[0])
    admit, keep, new, show = gates.chunk(4, dim=1)
    for step, (rows, state) in enumerate(zip(order, states, strict=True)):
        torch.index_select(inputs, 0, rows, out=gates)
        (gates.addmm_(states[step - 1], recurrent) if step else gates).sigmoid_()
        cell.mul_(keep).addcmul_(admit, new, value=4).sub_(admit, alpha=2)
        torch.addcmul(show, show, torch.sigmoid(cell, out=state), value=-2, out=state)
    return states


class AttentionPool(nn.Module):
    """A weighted mean of the states per head. One learned probe, shared by the heads, scores the keys."""

    def __init__(self, settings: LSTMSettings) -> None:
        super().__init__()
        s = settings
        self.heads = s.attention_num_heads
        self.probe = xavier_linear(s.head_size, 1, bias=False)
        self.key = xavier_linear(s.lstm_size, s.attention_size, bias=False)
        self.value = xavier_linear(s.lstm_size, s.attention_size, bias=False)
        self.mix = xavier_linear(s.attention_size, s.attention_size, bias=False) if self.heads > 1 else nn.Identity()
        self.norm = nn.LayerNorm(s.attention_size, s.attention_norm_eps, s.attention_norm_elementwise_affine)
        self.dropout = Dropout(s.attention_dropout)

    def forward(self, states: Tensor, shift: Tensor | None = None, visible: Tensor | None = None) -> Tensor:
        """(B, T, lstm_size) -> (B, K, attention_size), where K is 1 without a `shift`.

        Each of K readers moves the probe by its `shift` (B, K, attention_size), and pools the states that are
        `visible` (B, K, T) to it.
        """
        probe = self.probe.weight.expand(len(states), self.heads, 1, -1)
        if shift is not None:
            probe = probe + self._by_head(shift)
        pool = self.pool_then_project if probe.shape[2] <= _FEW_READERS else self.project_then_pool
        return self.dropout(self.norm(self.mix(pool(states, probe, visible).transpose(1, 2).flatten(2))))

    def project_then_pool(self, states: Tensor, probe: Tensor, visible: Tensor | None) -> Tensor:
        """With the probes (B, H, K, S) -> (B, H, K, S)"""
        key, value = self._by_head(self.key(states)), self._by_head(self.value(states))
        mask = None if visible is None else visible.unsqueeze(1)
        return attend(probe.type_as(key), key, value, mask)

    def pool_then_project(self, states: Tensor, probe: Tensor, visible: Tensor | None) -> Tensor:
        """The same, with the projections applied to the few probes and results, and not to every state."""
        key, value = (layer.weight.unflatten(0, (self.heads, -1)) for layer in (self.key, self.value))
        wide = torch.einsum("bhks,hsc->bhkc", probe, key).flatten(1, 2).unsqueeze(1).type_as(states)
        mask = None if visible is None else visible.repeat(1, self.heads, 1).unsqueeze(1)
        states, scale = states.unsqueeze(1), probe.shape[-1] ** -0.5
        pooled = attend(wide.contiguous(), states, states, mask, scale=scale)
        return torch.einsum("bhkc,hsc->bhks", pooled.squeeze(1).unflatten(1, (self.heads, -1)), value)

    def _by_head(self, x: Tensor) -> Tensor:
        """(B, T, H * S) -> (B, H, T, S)"""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
