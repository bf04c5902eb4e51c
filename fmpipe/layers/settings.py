"""The layers' keys in `[model]`. They are apart from the layers so that checking a job file needs no torch."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from fmpipe.job.values import Section

Rate = Annotated[float, Field(ge=0, le=1)]


class Settings(Section):
    """Keys of the job's `[model]` section. A network inherits those of the layers that it uses."""


class HeadSettings(Settings):
    attention_size: PositiveInt = 64
    attention_num_heads: PositiveInt = 4

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.attention_size % self.attention_num_heads:
            raise ValueError("attention_size must be a multiple of attention_num_heads")
        return self

    @property
    def head_size(self) -> int:
        return self.attention_size // self.attention_num_heads


class AttentionSettings(HeadSettings):
    attention_dropout: Rate = 0.1


class EmbeddingSettings(Settings):
    embedding_size: PositiveInt = 16
    embedding_deviation: PositiveFloat = 0.02


class MLPSettings(EmbeddingSettings):
    deep_sizes: tuple[PositiveInt, ...] = (128, 64)
    dropout: Rate = 0.1
    batch_norm: bool = False


class StepEncoderSettings(Settings):
    embedding_size: PositiveInt = 16
    fm_first_norm_eps: NonNegativeFloat = 1e-5
    fm_first_norm_elementwise_affine: bool = True
    fm_first_dropout: Rate = 0.1
    fm_second_norm_eps: NonNegativeFloat = 1e-5
    fm_second_norm_elementwise_affine: bool = True
    fm_second_dropout: Rate = 0.1
    use_deep: bool = True
    deep_sizes: list[PositiveInt] = Field(default=[128, 64])
    deep_norm_epses: list[NonNegativeFloat] = Field(default_factory=lambda keys: [1e-5] * len(keys["deep_sizes"]))
    deep_norm_elementwise_affines: list[bool] = Field(default_factory=lambda keys: [True] * len(keys["deep_sizes"]))
    deep_dropouts: list[Rate] = Field(default_factory=lambda keys: [0.1] * len(keys["deep_sizes"]))
    combination_size: PositiveInt = 64
    combination_norm_eps: NonNegativeFloat = 1e-5
    combination_norm_elementwise_affine: bool = True
    combination_dropout: Rate = 0.1
    summary_dropout: Rate = 0.2
    basket_dropout: Rate = 0.6

    @model_validator(mode="after")
    def _a_value_per_layer(self) -> Self:
        for key in ("deep_norm_epses", "deep_norm_elementwise_affines", "deep_dropouts"):
            if self.use_deep and len(getattr(self, key)) < len(self.deep_sizes):
                raise ValueError(f"{key} needs a value for each of the {len(self.deep_sizes)} deep_sizes")
        return self


class LSTMSettings(AttentionSettings):
    lstm_size: PositiveInt = 64
    lstm_num_layers: PositiveInt = 1
    lstm_recurrent_dropout: Rate = 0.0
    lstm_norm_eps: NonNegativeFloat = 1e-5
    lstm_norm_elementwise_affine: bool = True
    lstm_dropout: Rate = 0.1
    attention_norm_eps: NonNegativeFloat = 1e-5
    attention_norm_elementwise_affine: bool = True


class LlamaSettings(AttentionSettings):
    transformer_num_layers: PositiveInt = 2
    multiple_of: PositiveInt = 32
    ffn_dim_multiplier: PositiveFloat | None = None
    norm_eps: NonNegativeFloat = 1e-6

    @model_validator(mode="after")
    def _rotary_pairs(self) -> Self:
        if self.head_size % 2:
            raise ValueError("attention_size / attention_num_heads must be even, since rotary positions turn pairs")
        return self
