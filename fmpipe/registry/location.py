"""Where the MLflow store is. This module does not import MLflow, which takes seconds."""

import os

from fmpipe.storage.workspace import Workspace

DATABASE = "mlflow.db"


def configured_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def has_store(workspace: Workspace) -> bool:
    return bool(configured_uri()) or (workspace.root / DATABASE).exists()
