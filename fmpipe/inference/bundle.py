"""A trained model as a folder: `bundle.json`, `weights.safetensors` and `profile.json`. Nothing in it is pickled.

A registered one also has their checksums.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field

from fmpipe.batches.encoding import Encoding, Sizes
from fmpipe.inference.devices import choose_device
from fmpipe.inference.predictor import Predictor
from fmpipe.job import Train
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import CATALOG
from fmpipe.models.ensemble import Ensemble
from fmpipe.objectives.objective import Objective
from fmpipe.runtime.errors import Damaged, UserError

FORMAT_VERSION = 1

_FILES, _CHECKSUMS = ("bundle.json", "weights.safetensors", "profile.json"), "SHA256SUMS"


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    format_version: int = FORMAT_VERSION
    spec: DataSpec = Field(validation_alias="definition", serialization_alias="definition")
    """Its split is as it was resolved for training: fixed moments, or a column."""
    encoding: Encoding
    objective: Objective = Field(validation_alias="task", serialization_alias="task")
    model: str
    settings: dict[str, Any]
    """Every setting, defaults included, so that a later change of defaults leaves this model as it is."""
    members: int = 1
    train: Train
    best_epoch: float = 0.0
    refit_of: int | None = None
    """The version that passed the gate, if this is that model trained again on all labels."""

    def untrained(self, device: torch.device) -> Predictor:
        window, regression = self.spec.window, self.objective.kind == "regression"
        sizes = Sizes.of(self.encoding, window=window, outputs=self.objective.outputs, regression=regression)
        network_class = CATALOG[self.model]
        settings = network_class.settings_class.model_validate(self.settings)
        networks = [network_class(settings, sizes) for _ in range(self.members)]
        network = Ensemble(networks) if self.members > 1 else networks[0]
        return Predictor(network.to(device), self.objective, window if network.reads_history else 0)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    predictor: Predictor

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
        return cls(manifest, predictor)


def read_manifest(folder: Path) -> Manifest:
    return Manifest.model_validate(_stored(folder))


def seal(folder: Path) -> None:
    (folder / _CHECKSUMS).write_bytes(b"".join(_checksum(folder / name) for name in _FILES))


def verify(folder: Path, name: str) -> None:
    """Refuse a sealed bundle that has changed, or is of a newer format. `name` is for the message."""
    with suppress(OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        _stored(folder)
    sums = folder / _CHECKSUMS
    for file in (folder / each for each in _FILES):
        if not file.is_file() or (sums.exists() and _checksum(file) not in sums.read_bytes()):
            raise Damaged(
                f"{name} is damaged: {file.name} is {'not as it was registered' if file.exists() else 'missing'}. "
                "Restore its artifacts from a backup, or use another version: `fmpipe rollback` goes back to an "
                "earlier one, and `fmpipe train` with `fmpipe promote --force` makes a new one."
            )


def _stored(folder: Path) -> dict[str, Any]:
    stored = json.loads((folder / "bundle.json").read_bytes())
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"The model has format {stored['format_version']}, and this fmpipe reads up to {FORMAT_VERSION}. "
            "Upgrade fmpipe."
        )
    return stored


def _checksum(file: Path) -> bytes:
    """A line as `sha256sum` writes it."""
    with file.open("rb") as content:
        return f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {file.name}\n".encode()
