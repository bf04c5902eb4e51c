"""From an event log to a prediction table every morning.

The names here load on first use, so that the command line starts fast and `fmpipe.training` runs on a host that has
no Prefect, MLflow or DuckDB.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fmpipe.api import effect, load_job, promote, run, score, train
    from fmpipe.job import Job
    from fmpipe.notebook.fitted_model import FittedModel
    from fmpipe.notebook.functions import backtest, fit, load_model
    from fmpipe.runtime.errors import UserError

__all__ = [
    "FittedModel",
    "Job",
    "UserError",
    "backtest",
    "effect",
    "fit",
    "load_job",
    "load_model",
    "promote",
    "run",
    "score",
    "train",
]

_HOMES = {"Job": "job", "UserError": "runtime.errors", "FittedModel": "notebook.fitted_model"}
_HOMES |= dict.fromkeys(["backtest", "fit", "load_model"], "notebook.functions")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fmpipe' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fmpipe.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
