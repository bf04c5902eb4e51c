"""What a command would import, for `tests.processes` to fork from."""

import gc
import importlib
from pathlib import Path

from fmpipe.cli.session import _configure_libraries
from fmpipe.runtime import process
from fmpipe.runtime.process import tune_memory
from fmpipe.storage.workspace import Workspace

tune_memory()
process.switch_off_telemetry()
_configure_libraries(Workspace(Path("workspace")))
for name in (
    "fmpipe.cli.app",
    "fmpipe.api",
    "fmpipe.flows.runner",
    "fmpipe.pipeline.check",
    "fmpipe.pipeline.daily",
    "fmpipe.pipeline.run",
    "matplotlib.backends.backend_svg",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "prefect.flow_engine",
    "prefect.task_engine",
    "pytest",
):
    importlib.import_module(name)
importlib.import_module("sqlalchemy.orm").configure_mappers()
gc.freeze()
