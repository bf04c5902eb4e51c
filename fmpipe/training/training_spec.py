"""One training, described as JSON so that any process can run it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean

import torch
from pydantic import BaseModel, ConfigDict

from fmpipe.features.arrays import Arrays
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.inference.devices import explain_out_of_memory
from fmpipe.training.fading import as_learned
from fmpipe.training.loop import Checkpoints, ValidationPoint, fit
from fmpipe.training.process_group import SINGLE_PROCESS, ProcessGroup


class TrainingSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    manifest: Manifest
    arrays: Path
    checkpoints: Path | None

    def run(
        self,
        device: torch.device,
        on_validation: Callable[[ValidationPoint], None],
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> tuple[Bundle, float]:
        """Train, and return the bundle and the mean epochs per network. The caller's random state is left as it was."""
        manifest, train, runs = self.manifest, self.manifest.train, []
        arrays = as_learned(manifest, Arrays.open(self.arrays))
        with explain_out_of_memory(), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(train.seed)
            predictor = manifest.untrained(device)
            for n, network in enumerate(predictor.network.members()):
                member = replace(predictor, network=network)
                settings = train.of_member(n, manifest.members)
                checkpoints = Checkpoints(f"curve_{n + 1}" if n else "curve", self.checkpoints, process_group)
                runs.append(fit(member, arrays, settings, on_validation, checkpoints))
        ran, best = (mean(epochs) for epochs in zip(*runs, strict=True))
        return Bundle(manifest.model_copy(update={"best_epoch": best}), predictor), ran
