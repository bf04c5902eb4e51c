"""From an event log to a prediction table every morning.

The names here load on first use, so that the command line starts fast and `fmpipe.training` runs on a host that has
no Prefect, MLflow or DuckDB.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fmpipe.api import load_job, promote, run, score, train
    from fmpipe.job import Job
    from fmpipe.runtime.errors import UserError

__all__ = ["Job", "UserError", "load_job", "promote", "run", "score", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fmpipe' has no attribute '{name}'")
    home = {"Job": "job", "UserError": "runtime.errors"}.get(name, "api")
    return getattr(importlib.import_module(f"fmpipe.{home}"), name)


def __dir__() -> list[str]:
    return __all__
