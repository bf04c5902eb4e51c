"""Which objective a `target.kind` gets, and which one a stored bundle holds."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from fmpipe.features.arrays import SPLITS, Arrays
from fmpipe.job import Train
from fmpipe.job.values import Kind
from fmpipe.targets.binary import Binary
from fmpipe.targets.multiclass import Multiclass
from fmpipe.targets.objective import Objective, Setup, ValueObjective
from fmpipe.targets.ranking.objective import Ranking
from fmpipe.targets.regression import Regression, Tweedie

_OF_VALUES: dict[Kind, type[ValueObjective]] = {"binary": Binary, "multiclass": Multiclass, "regression": Regression}
OBJECTIVES: dict[Kind, type[Objective]] = {**_OF_VALUES, "ranking": Ranking}


def fit_objective(
    kind: Kind, arrays: Arrays, train: Train | None = None, *, unit_range: bool = False
) -> ValueObjective:
    """Fit the objective of `kind` to the training labels that have weight."""
    learned = (arrays.split == SPLITS.index("train")) & (arrays.weight > 0)
    train = train or Train()
    setup = Setup(unit_range, train.loss, bool(arrays.run_rate[learned].any()), train.start_at_base_rate)
    return _OF_VALUES[kind].fit(arrays.label[learned], arrays.weight[learned].astype(np.float64), setup)


def _from_stored(stored: Any) -> Any:
    """A bundle does not name Tweedie's loss: it is the regression that has a `ceiling`."""
    if not isinstance(stored, dict):
        return stored
    return (OBJECTIVES[stored["kind"]] if stored.get("ceiling") is None else Tweedie).model_validate(stored)


StoredObjective = Annotated[SerializeAsAny[Objective], BeforeValidator(_from_stored)]
