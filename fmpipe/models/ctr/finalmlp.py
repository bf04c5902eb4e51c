"""FinalMLP (Mao et al. 2023)."""

import torch
from torch import Tensor, nn

from fmpipe.layers.crossing import BilinearFusion
from fmpipe.layers.dense import MLP
from fmpipe.layers.flat import Fields
from fmpipe.layers.pairs import FieldGroup
from fmpipe.models.ctr.base import FlatNetwork
from fmpipe.models.settings import FinalMLPSettings


class FinalMLP(FlatNetwork):
    """Two MLPs, each behind a gate that reads one of the first two `features.groups`, fused bilinearly."""

    def build(self, s: FinalMLPSettings, outputs: int) -> None:
        width = self.fields * s.embedding_size
        self.embed = self.embeddings(s)
        groups = (self.sizes.groups * 2)[:2]
        self.contexts = nn.ModuleList(map(FieldGroup, groups))
        self.gates = nn.ModuleList(MLP(s, len(on) * s.embedding_size, width, [s.gate_size]) for on in groups)
        self.streams = nn.ModuleList(MLP(s, width, sizes=sizes) for sizes in (s.deep_sizes, s.second_deep_sizes))
        left, right = s.deep_sizes[-1], s.second_deep_sizes[-1]
        self.fusion = BilinearFusion(left=left, right=right, heads=s.fusion_heads, outputs=outputs)

    def predict(self, x: Fields) -> Tensor:
        v = self.embed(x)
        gates = (2 * torch.sigmoid(gate(on(v).flatten(1))) for gate, on in zip(self.gates, self.contexts, strict=True))
        return self.fusion(*(stream(gate * v.flatten(1)) for stream, gate in zip(self.streams, gates, strict=True)))
