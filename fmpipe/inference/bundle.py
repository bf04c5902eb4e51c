"""A trained model as a folder: `bundle.json`, `weights.safetensors` and `profile.json`. Nothing in it is pickled."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field

from fmpipe.batches.encoding import Encoding, Sizes
from fmpipe.inference.bundle_format import FORMAT_VERSION, stored_manifest
from fmpipe.inference.devices import choose_device
from fmpipe.inference.predictor import Predictor
from fmpipe.job import Train
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import CATALOG
from fmpipe.models.ensemble import Ensemble
from fmpipe.objectives.catalog import StoredObjective


class Manifest(BaseModel):
    """The content of `bundle.json`. The aliases are the names that format 1 stores."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    format_version: int = FORMAT_VERSION
    spec: DataSpec = Field(validation_alias="definition", serialization_alias="definition")
    """With the split as it was resolved for training: fixed times, shares, or a column."""
    encoding: Encoding
    objective: StoredObjective = Field(validation_alias="task", serialization_alias="task")
    model: str
    settings: dict[str, Any]
    """Every setting, defaults included, so that a later change of defaults leaves this model as it is."""
    members: int = 1
    train: Train
    best_epoch: float = 0.0
    log_start: date | None = None
    """The first day of the log that it was trained on."""
    window_days: float = 0.0
    """About how many days an entity took to fill its window, or 0 if the network reads no history."""
    refit_of: int | None = None
    """The version that passed the gate, if this is that model trained again on all labels."""

    def untrained(self, device: torch.device) -> Predictor:
        window, regression = self.spec.window, self.objective.predicts_amounts
        sizes = Sizes.of(self.encoding, window=window, outputs=self.objective.outputs, regression=regression)
        entry = CATALOG[self.model]
        settings = entry.settings_class.model_validate(self.settings)
        networks = [entry.network_class(settings, sizes) for _ in range(self.members)]
        network = Ensemble(networks) if self.members > 1 else networks[0]
        return Predictor(network.to(device), self.objective, window if network.reads_history else 0)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    predictor: Predictor
    folder: Path | None = None
    device: str = "auto"
    """With `folder`, the arguments that it was loaded with, so that workers can load it too."""

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "bundle.json").write_text(self.manifest.model_dump_json(), encoding="utf-8")
        weights = {name: weight.cpu().clone() for name, weight in self.predictor.network.state_dict().items()}
        safetensors.torch.save_file(weights, folder / "weights.safetensors")
        return folder

    @classmethod
    def load(cls, folder: Path, device: str = "auto") -> Self:
        manifest = read_manifest(folder)
        with torch.random.fork_rng(devices=[]):
            predictor = manifest.untrained(choose_device(device))
        predictor.network.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
        return cls(manifest, predictor, folder, device)


def read_manifest(folder: Path) -> Manifest:
    return Manifest.model_validate(stored_manifest(folder))
