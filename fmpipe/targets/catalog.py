"""All objectives, by the `target.kind` that gets one or the `kind` that a bundle stores."""

from typing import Any

from fmpipe.features.arrays import Arrays
from fmpipe.features.encoding import Encoding
from fmpipe.job import Train
from fmpipe.job.data_spec import DataSpec
from fmpipe.targets.binary import Binary
from fmpipe.targets.multiclass import Multiclass
from fmpipe.targets.objective import Objective, Setup
from fmpipe.targets.ranking.objective import Ranking
from fmpipe.targets.regression import Regression, Tweedie
from fmpipe.targets.several.objective import Several
from fmpipe.targets.survival.objective import Survival

OBJECTIVES: dict[str, type[Objective]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "regression": Regression,
    "tweedie": Tweedie,
    "ranking": Ranking,
    "survival": Survival,
    "several": Several,
}


def stored_objective(stored: Any) -> Any:
    return OBJECTIVES[stored["kind"]].model_validate(stored) if isinstance(stored, dict) else stored


def fit_objective(
    spec: DataSpec, encoding: Encoding, arrays: Arrays, train: Train, *, unit_range: bool = False
) -> Objective:
    setup = Setup(unit_range and not spec.targets, train.loss, start_at_base_rate=train.start_at_base_rate)
    targets = zip(spec.heads.items(), arrays.heads, strict=True)
    heads = {name: OBJECTIVES[own.target.kind].fit(own.target, labels, setup) for (name, own), labels in targets}
    return heads.get("") or Several.model_validate({"heads": heads, "classes": encoding.head_classes})
