"""A trained model as a folder: `bundle.json`, `profile.json`, and its members' files. Nothing is pickled.

A refit keeps the validated model that it was made from in a subfolder, since only that one can be judged.
"""

from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, SerializeAsAny, ValidationInfo, field_validator

from fmpipe.features.arrays import Arrays, Floats, Indices, Predictions
from fmpipe.features.encoding import Encoding, Sizes
from fmpipe.inference.bundle_format import (
    FORMAT_VERSION,
    VALIDATED,
    WEIGHTS_FILE,
    stored_manifest,
    tree_file,
    validated_in,
)
from fmpipe.inference.devices import choose_device
from fmpipe.inference.members import NETWORK, TREES, Blend, Member, RulePredictor, Withheld
from fmpipe.inference.predictor import HeadPredictor, Predictor, SharedOutputs, ValuePredictor
from fmpipe.inference.trees import QuantileTrees, TreeInputs, Trees, predict_quantiles
from fmpipe.job import Train
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import CATALOG
from fmpipe.models.network import Ensemble, Network
from fmpipe.models.settings import TreeSettings
from fmpipe.results import Learned
from fmpipe.targets.catalog import stored_objective
from fmpipe.targets.objective import Objective, ValueObjective
from fmpipe.targets.several.objective import Several


class Head(BaseModel):
    """What a model has for one target."""

    model_config = ConfigDict(frozen=True)

    objective: SerializeAsAny[Objective]
    level: list[float] = []
    """By how much each output is moved, on the scale of the objective's link."""
    weights: dict[str, float] = {NETWORK: 1.0}
    """Of the members that are stored: the network, the trees and the best rule."""
    rules: dict[str, SerializeAsAny[RulePredictor]] = {}
    best_rule: str | None = None
    """By validation, among those that scoring can always compute."""
    tree_rounds: dict[str, int] = {}
    """How many rounds of boosting each file of trees has, by its name: `trees`, or a quantile's column."""
    tree_rows: int = 0
    """How many queries the validated trees had. It decides their size, which a refit must keep."""
    quantile_shifts: dict[str, float] = {}
    """Added to each quantile's trees, so that it holds its share of the valid split."""

    @field_validator("objective", mode="before")
    @classmethod
    def _by_kind(cls, stored: Any) -> Any:
        return stored_objective(stored)

    @field_validator("rules", mode="before")
    @classmethod
    def _by_objective(cls, stored: dict[str, Any], info: ValidationInfo) -> Any:
        return {name: info.data["objective"].rule_class.model_validate(rule) for name, rule in stored.items()}


class Manifest(Head):
    """The content of `bundle.json`."""

    format_version: int = FORMAT_VERSION
    spec: DataSpec
    """With the split as it was resolved for training: fixed times, shares, or a column."""
    encoding: Encoding
    model: str
    settings: dict[str, Any]
    """Every setting, defaults included, so that a later change of defaults leaves this model as it is."""
    blends: bool | None = None
    members: int = 1
    train: Train
    best_epoch: float = 0.0
    log_start: date | None = None
    """The first day of the log that it was trained on."""
    window_days: float = 0.0
    """About how many days an entity took to fill its window, or 0 if the network reads no history."""
    learned: Learned = Learned()
    heads: dict[str, Head] = {}
    """Of several targets. Its own `weights` are then their means, and its `tree_rounds` name the files of all."""
    tree_settings: TreeSettings = TreeSettings()
    reasons_in_words: bool = True
    """Whether each reason has a value and a text. A model without them keeps its column's type."""

    def of_head(self, name: str) -> "Manifest":
        """Return the manifest of one of several targets, as if it were the only one."""
        own = {"spec": self.spec.heads[name], "encoding": self.encoding.of_head(name)}
        return self.model_copy(update=dict(self.heads[name]) | own)

    @property
    def tree_inputs(self) -> TreeInputs:
        return TreeInputs(self.encoding, min(self.tree_settings.last_events, self.spec.window - 1))

    @property
    def value_objective(self) -> ValueObjective:
        """The objective, for code that only a prediction of values reaches, such as that of trees."""
        assert isinstance(self.objective, ValueObjective)
        return self.objective

    def untrained(self, device: torch.device) -> Predictor:
        networks = [self._network() for _ in range(self.members)]
        network = (Ensemble(networks) if self.members > 1 else networks[0]).to(device)
        return self.objective.predictor(network, self.spec.window, self.encoding)

    def _network(self) -> Network:
        entry, regression = CATALOG[self.model], self.objective.predicts_amounts
        settings = entry.settings_class.model_validate(self.settings)

        def encoder(outputs: int) -> Network:
            sizes = Sizes.of(self.encoding, window=self.spec.window, outputs=outputs, regression=regression)
            return entry.network_class(settings, sizes)

        return self.objective.with_head(encoder, settings, self.encoding, self.spec)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    network: Predictor | None
    trees: dict[str, str] = field(default_factory=dict)
    """LightGBM's texts, by the names of `manifest.tree_rounds`."""
    folder: Path | None = None
    device: str = "auto"
    """With `folder`, the arguments that it was loaded with, so that workers can load it too."""
    validated: "Bundle | None" = None
    """Of a refit that has just been made. One that is loaded leaves it in its `folder`."""

    @cached_property
    def heads(self) -> "dict[str, Bundle]":
        """By name, the model of each target. They share the network. A single target has the empty name."""
        manifest, found = self.manifest, {}
        if not isinstance(manifest.objective, Several):
            return {"": self}
        shared = SharedOutputs(self.network) if isinstance(self.network, ValuePredictor) else None
        for n, (name, place) in enumerate(zip(manifest.heads, manifest.objective.places, strict=True)):
            own, network = manifest.of_head(name), None
            if shared and NETWORK in own.weights:
                network = HeadPredictor(shared.whole.network, own.value_objective, shared.whole.window, shared, place)
            trees = {kind: self.trees[key] for kind in own.tree_rounds if (key := _tree_name(n, kind)) in self.trees}
            found[name] = Bundle(own, network, trees)
        return found

    def by_head(self, arrays: Arrays) -> "dict[str, tuple[Bundle, Arrays]]":
        return {name: (head, own) for (name, head), own in zip(self.heads.items(), arrays.heads, strict=True)}

    def first_head(self, arrays: Arrays) -> "tuple[Bundle, Arrays]":
        """Return the head that decides where all must agree, as on how fast labels fade."""
        return next(iter(self.heads.values())), arrays.heads[0]

    def with_heads(self, heads: "list[Bundle]") -> "Bundle":
        """Return it with changed `heads`."""
        if "" in self.heads:
            return heads[0]
        manifests = [head.manifest for head in heads]
        names = dict.fromkeys(name for own in manifests for name in own.weights)
        changes = {
            "heads": {
                name: Head.model_construct(**{key: getattr(own, key) for key in Head.model_fields})
                for name, own in zip(self.heads, manifests, strict=True)
            },
            "weights": {name: mean(own.weights.get(name, 0.0) for own in manifests) for name in names},
            "tree_rounds": {
                _tree_name(n, kind): count for n, own in enumerate(manifests) for kind, count in own.tree_rounds.items()
            },
        }
        trees = {_tree_name(n, kind): text for n, head in enumerate(heads) for kind, text in head.trees.items()}
        return Bundle(self.manifest.model_copy(update=changes), self.network if NETWORK in names else None, trees)

    def changed(self, **changes: object) -> "Bundle":
        """Return it with these changes to its manifest."""
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    @cached_property
    def predictor(self) -> Blend:
        manifest = self.manifest
        return Blend([(weight, self.member(name)) for name, weight in manifest.weights.items()])

    def member(self, name: str) -> Member:
        manifest = self.manifest
        if name == TREES:
            return Trees(self.trees[TREES], manifest.tree_inputs, manifest.value_objective)
        found = self.network if name == NETWORK else manifest.rules[str(manifest.best_rule)]
        assert found is not None
        return found

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Predictions:
        if "" not in self.heads:
            return np.hstack([head.predict(own, rows, withheld) for head, own in self.by_head(arrays).values()])
        for n, rule in self.manifest.encoding.own_rules.items() if withheld else ():
            if withheld and rule.rates_of and n in withheld.rules:
                arrays = replace(arrays, run_rate=np.broadcast_to(np.float32(withheld.rules[n]), arrays.run_rate.shape))
        found, level = self.predictor.predict(arrays, rows, withheld), self.manifest.level
        return self.manifest.value_objective.moved(found, np.array(level)) if level else found

    def quantiles(self, arrays: Arrays, rows: Indices) -> Floats:
        """Return a column for each of the spec's `quantile_columns`."""
        if "" not in self.heads:
            return np.hstack([head.quantiles(own, rows) for head, own in self.by_head(arrays).values()])
        if not self._quantile_trees:
            return np.empty((len(rows), 0))
        return predict_quantiles(self._quantile_trees, self.manifest.value_objective, arrays, rows)

    def embed(self, arrays: Arrays, rows: Indices) -> Floats:
        """Return the network's vector of each query or, if no network is stored, the numbers that trees read."""
        if self.network and len(rows):
            return self.network.embed(arrays, rows)
        return np.nan_to_num(self.manifest.tree_inputs.table(arrays, rows)).astype(np.float64)

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "bundle.json").write_text(self.manifest.model_dump_json(), encoding="utf-8")
        if self.network:
            weights = {name: weight.cpu().clone() for name, weight in self.network.network.state_dict().items()}
            safetensors.torch.save_file(weights, folder / WEIGHTS_FILE)
        for name, text in self.trees.items():
            (folder / tree_file(name)).write_bytes(text.encode())
        if self.validated:
            self.validated.save(folder / VALIDATED)
        return folder

    @classmethod
    def load_whole(cls, folder: Path) -> Self:
        """Load it with its validated model, so that it no longer needs the folder."""
        validated = cls.load(folder / VALIDATED) if validated_in(folder) != folder else None
        return replace(cls.load(folder), folder=None, validated=validated)

    @classmethod
    def load(cls, folder: Path, device: str | None = None) -> Self:
        """Load it onto `device`. By default that is a GPU if there is one, unless it was trained for the CPU."""
        manifest, network = read_manifest(folder), None
        device = device or manifest.train.scoring_device
        if NETWORK in manifest.weights:
            with torch.random.fork_rng(devices=[]):
                network = manifest.untrained(choose_device(device))
            network.network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_FILE))
        trees = {name: (folder / tree_file(name)).read_bytes().decode() for name in manifest.tree_rounds}
        return cls(manifest, network, trees, folder, device)

    @cached_property
    def _quantile_trees(self) -> list[QuantileTrees]:
        manifest, shifts = self.manifest, self.manifest.quantile_shifts
        names = manifest.spec.target.quantile_columns
        return [QuantileTrees(self.trees[name], manifest.tree_inputs, shifts.get(name, 0.0)) for name in names]


def read_manifest(folder: Path) -> Manifest:
    return Manifest.model_validate(stored_manifest(folder))


def _tree_name(head: int, kind: str) -> str:
    """Return the name under which a model with several targets stores one head's trees."""
    return f"{head}-{kind}"
