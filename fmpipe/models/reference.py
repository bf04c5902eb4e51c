"""The two sequence models exactly as first designed: one padded window per query, normalised across its steps.

Their constructor, methods and checkpoints are a public contract.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from fmpipe.layers.dense import Dropout, xavier_linear
from fmpipe.layers.llama import Llama
from fmpipe.layers.lstm import AttentionPool, Recurrence
from fmpipe.layers.settings import StepEncoderSettings
from fmpipe.layers.step_encoder import StepEncoder
from fmpipe.models.settings import FMLlamaSettings, ReferenceLSTMSettings


class ReferenceModel(nn.Module, ABC):
    """`problem_type` is True for classification. `config` is any object with the model's settings as attributes."""

    moved: ClassVar[dict[str, str]] = {}
    """Where the original checkpoints' top-level modules live here, beside those of the step encoder."""

    projection: nn.Linear

    def __init__(self, problem_type: bool, feature_size: int, field_size: int, seq_size: int, config: Any) -> None:
        super().__init__()
        self.problem_type, self.field_size, self.seq_size = problem_type, field_size, seq_size
        self.class_size: int = config.class_size
        self.outputs = self.class_size if problem_type else 1
        settings = StepEncoderSettings.model_validate(config, from_attributes=True)
        slots = [1] * field_size
        self.encoder = StepEncoder(settings, features=feature_size, slots=slots, deviation=None, span=(seq_size,))
        self.register_load_state_dict_pre_hook(_rename_original_keys)

    @abstractmethod
    def summarise(self, steps: Tensor) -> Tensor:
        """(B, T, C) -> (B, 1, width of the projection)"""

    def predict(self, feat_index: Tensor, feat_value: Tensor) -> Tensor:
        """(B, T, F), (B, T, F) -> logits (B, class_size), or for regression values in (0, 1) of shape (B,)"""
        steps = self.encoder(feat_index, feat_value.reshape(-1, self.seq_size, self.field_size))
        raw = self.projection(self.summarise(steps).squeeze(1))
        return raw if self.problem_type else torch.sigmoid(raw).squeeze(1)

    def loss(self, pred: Tensor, label: Tensor) -> Tensor:
        return functional.cross_entropy(pred, label) if self.problem_type else functional.mse_loss(pred, label)

    def forward(self, feat_index: Tensor, feat_value: Tensor, label: Tensor | None = None) -> Tensor:
        """The loss if there is a label; otherwise the prediction."""
        pred = self.predict(feat_index, feat_value)
        return pred if label is None else self.loss(pred, label)

    def evaluate(self, pred: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """This batch's macro accuracy or R², and its loss."""
        # torchmetrics takes seconds to import, and scoring never needs it.
        from torchmetrics.functional.classification import multiclass_accuracy
        from torchmetrics.functional.regression import r2_score

        label = label.flatten()
        if self.problem_type:
            return multiclass_accuracy(pred.argmax(1), label, self.class_size, "macro"), self.loss(pred, label)
        return r2_score(pred, label), self.loss(pred, label)

    def predict_and_evaluate(self, feat_index: Tensor, feat_value: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        return self.evaluate(self.predict(feat_index, feat_value), label)


class FMLSTMAttentionModel(ReferenceModel):
    moved: ClassVar[dict[str, str]] = {
        "seq_lstm": "recurrence.lstm",
        "lstm_norm": "recurrence.norm",
        "attention_query": "pool.probe",
        "attention_key": "pool.key",
        "attention_value": "pool.value",
        "attention": "pool.mix",
        "attention_norm": "pool.norm",
    }

    def __init__(self, problem_type: bool, feature_size: int, field_size: int, seq_size: int, config: Any) -> None:
        super().__init__(problem_type, feature_size, field_size, seq_size, config)
        settings = ReferenceLSTMSettings.model_validate(config, from_attributes=True)
        self.recurrence = Recurrence(settings, width=settings.combination_size, span=(seq_size,))
        self.pool = AttentionPool(settings)
        self.projection = xavier_linear(settings.attention_size, self.outputs)

    def summarise(self, steps: Tensor) -> Tensor:
        return self.pool(self.recurrence(steps))


class FMLlamaModel(ReferenceModel):
    def __init__(self, problem_type: bool, feature_size: int, field_size: int, seq_size: int, config: Any) -> None:
        super().__init__(problem_type, feature_size, field_size, seq_size, config)
        settings = FMLlamaSettings.model_validate(config, from_attributes=True)
        self.transformer = Llama(settings, width=settings.combination_size)
        self.dropout = Dropout(settings.attention_dropout)
        self.projection = xavier_linear(settings.combination_size, self.outputs)

    def summarise(self, steps: Tensor) -> Tensor:
        seen = torch.full((len(steps), 1), self.seq_size - 1, device=steps.device)
        return self.dropout(self.transformer(steps, seen))


def _rename_original_keys(model: ReferenceModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    moved = {name: f"encoder.{name}" for name, _ in model.encoder.named_children()} | model.moved
    for key in [key for key in state if key.startswith(prefix)]:
        module, _dot, rest = key.removeprefix(prefix).partition(".")
        if module in moved:
            state[f"{prefix}{moved[module]}.{rest}"] = state.pop(key)
