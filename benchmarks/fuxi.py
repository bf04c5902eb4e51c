"""DeepFM from FuxiCTR's own layers, trained by its own step, on ready batches. Its wheel has no DeepFM class."""

import tempfile
from itertools import cycle
from typing import Any

import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from workloads import Work


class DeepFM(BaseModel):
    """Without `deep_sizes` it is a plain FM."""

    def __init__(self, features: FeatureMap, settings: dict[str, Any], penalty: float, gpu: int) -> None:
        unused = {"verbose": 0, "model_root": tempfile.gettempdir(), "metrics": []}
        super().__init__(features, gpu=gpu, embedding_regularizer=penalty or None, **unused)
        self.embed, self.fm = FeatureEmbedding(features, settings["embedding_size"]), FactorizationMachine(features)
        self.deep = "deep_sizes" in settings and MLP_Block(
            input_dim=features.num_fields * settings["embedding_size"],
            output_dim=1,
            hidden_units=settings["deep_sizes"],
            dropout_rates=settings["dropout"],
            batch_norm=settings["batch_norm"],
        )
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.reset_parameters()
        self.model_to_device()
        self._max_gradient_norm = 10.0

    def forward(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        x = self.get_inputs(inputs)
        v = self.embed(x)
        return {"y_pred": self.output_activation(self.fm(x, v) + (self.deep(v.flatten(1)) if self.deep else 0))}


def model(fields: int, size: int, settings: dict[str, Any], penalty: float, gpu: int) -> DeepFM:
    features = FeatureMap("benchmark", "")
    features.labels, features.num_fields = ["label"], fields
    features.features |= {f"f{n}": {"type": "categorical", "source": "", "vocab_size": size} for n in range(fields)}
    return DeepFM(features, settings, penalty, gpu).train()


def training(fields: int, values: int, settings: dict[str, Any], penalty: float, batch: int, gpu: int) -> Work:
    network, steps = model(fields, values // fields, settings, penalty, gpu), 4
    sizes = {f"f{n}": values // fields for n in range(fields)} | {"label": 2}
    ready = cycle([{name: torch.randint(most, (batch,)) for name, most in sizes.items()} for _ in range(16)])
    return Work(steps * batch, lambda: [network.train_step(next(ready)) for _ in range(steps)])
