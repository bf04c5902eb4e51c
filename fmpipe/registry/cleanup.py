"""Cleaning up after MLflow runs that were killed or failed."""

import shutil
from pathlib import Path

from mlflow.entities import Run

from fmpipe.inference.bundle_format import VERSION_FILE
from fmpipe.registry.store import BUNDLE, Registry
from fmpipe.storage.owner_locks import abandoned

OWNER_LOCK_TAG = "fmpipe.claim"
"""The tag that names the owner lock which a run's process holds until the run succeeds."""


def owner_lock_folder(registry: Registry) -> Path:
    return registry.workspace.folder(f"locks/runs/{registry.name}")


def clean_up_runs(registry: Registry, experiment: str) -> None:
    """Mark this workspace's dead runs as killed, and clean up their models. Other workspaces' runs are left alone."""
    client = registry.client
    for dead in abandoned(owner_lock_folder(registry)):
        for run in client.search_runs([experiment], f"tags.`{OWNER_LOCK_TAG}` = '{dead.stem}'"):
            children = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{run.info.run_id}'")
            for each in [*children, run]:  # a comparison registers its winner in a child
                _clean_up_model(registry, each)
            if run.info.status == "RUNNING":
                client.set_terminated(run.info.run_id, "KILLED")


def _clean_up_model(registry: Registry, run: Run) -> None:
    """Add the missing version file to a model that was registered. Delete one that was not, if it is local."""
    client, run_id = registry.client, run.info.run_id
    if not (versions := client.search_model_versions(f"run_id = '{run_id}'")):
        shutil.rmtree(registry.workspace.root / "artifacts" / registry.name / run_id / "artifacts" / "model", True)
    elif str(versions[0].version) not in map(str, registry.aliases().values()):
        registry.log_text(run_id, str(versions[0].version), f"{BUNDLE}/{VERSION_FILE}")
