"""All objectives, by the `target.kind` that gets one or the `kind` that a bundle stores."""

from typing import Any

from fmpipe.features.arrays import Arrays
from fmpipe.job import Target, Train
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


def fit_objective(target: Target, arrays: Arrays, train: Train, *, unit_range: bool = False) -> Objective:
    setup = Setup(unit_range=unit_range, loss=train.loss, start_at_base_rate=train.start_at_base_rate)
    return OBJECTIVES[target.kind].fit(target, arrays, setup)
