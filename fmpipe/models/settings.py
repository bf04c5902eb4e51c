"""Each model's keys in `[model]`. They are apart from the networks so that checking a job file needs no torch."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from fmpipe.layers.settings import (
    EmbeddingSettings,
    HeadSettings,
    LlamaSettings,
    LSTMSettings,
    MLPSettings,
    Rate,
    Settings,
    StepEncoderSettings,
)


class ReferenceLSTMSettings(LSTMSettings, StepEncoderSettings):
    pass


class FMLSTMSettings(ReferenceLSTMSettings):
    deep_sizes: list[PositiveInt] = Field(default=[64, 32])
    lstm_size: PositiveInt = 32
    attention_size: PositiveInt = 32


class FMLlamaSettings(LlamaSettings, StepEncoderSettings):
    pass


class TreeSettings(Settings):
    trees: PositiveInt = 1_000
    """The most. Validation ends the boosting earlier."""
    leaves: int | None = Field(default=None, ge=2, le=4_096)
    shrinkage: float | None = Field(default=None, gt=0, le=1)
    rows_per_leaf: PositiveInt = 50
    feature_share: float = Field(default=0.3, gt=0, le=1)
    last_events: int = Field(default=2, ge=0, le=16)


class Poly2Settings(Settings):
    cross_buckets: PositiveInt = 2**18


class FFMSettings(EmbeddingSettings):
    embedding_size: PositiveInt = 4


class WideDeepSettings(Poly2Settings, MLPSettings):
    pass


class NFMSettings(MLPSettings):
    batch_norm: bool = True


class AFMSettings(EmbeddingSettings):
    attention_size: PositiveInt = 16
    dropout: Rate = 0.1


class ONNSettings(MLPSettings):
    embedding_size: PositiveInt = 8
    batch_norm: bool = True


class DCNSettings(MLPSettings):
    cross_num_layers: PositiveInt = 3
    cross_structure: Literal["parallel", "stacked"] = "parallel"


class XDeepFMSettings(MLPSettings):
    cin_sizes: tuple[PositiveInt, ...] = Field(default=(16, 16), min_length=1)


class AutoIntSettings(HeadSettings, MLPSettings):
    attention_size: PositiveInt = 32
    attention_num_heads: PositiveInt = 2
    attention_num_layers: PositiveInt = 2
    deep_sizes: tuple[PositiveInt, ...] = ()


class FLENSettings(MLPSettings):
    dice_dropout: Rate = 0.3


class FinalMLPSettings(MLPSettings):
    deep_sizes: tuple[PositiveInt, ...] = Field(default=(128, 64), min_length=1)
    second_deep_sizes: tuple[PositiveInt, ...] = Field(default=(64,), min_length=1)
    gate_size: PositiveInt = 32
    fusion_heads: PositiveInt = 2

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.deep_sizes[-1] % self.fusion_heads or self.second_deep_sizes[-1] % self.fusion_heads:
            raise ValueError("the last of deep_sizes and of second_deep_sizes must be multiples of fusion_heads")
        return self
