"""Removing a job's versions and runs: those that `[retention]` lets go, and those that were killed or failed."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mlflow.entities import Run

from fmpipe.inference.bundle_format import VERSION_FILE
from fmpipe.job import Retention
from fmpipe.registry.champion_history import awaiting_approval, past_champions
from fmpipe.registry.store import BUNDLE, REFIT_OF, Registry, all_pages
from fmpipe.storage.owner_locks import abandoned

if TYPE_CHECKING:
    from mlflow.entities import Run

_REMOVED = "fmpipe.removed"
"""The tag of a run that is being removed, by which a removal that was killed is finished."""
_ALL_RUNS = 3
"""MLflow's `ViewType.ALL`."""


@dataclass(frozen=True)
class Expired:
    versions: list[int]
    runs: list[str]


def find_expired(registry: Registry, retention: Retention, runs_before: datetime | None) -> Expired:
    """Return the versions that nothing needs, and the runs that are theirs or old and hold no version that stays."""
    versions = {int(each.version): each for each in registry.versions()}
    needed = {*registry.aliases().values(), *awaiting_approval(registry), *_newest(list(versions), retention.versions)}
    # The list ends with the champion, unless that was deleted.
    needed |= {*_newest(past_champions(registry), None if retention.rollbacks is None else retention.rollbacks + 1)}
    needed |= {int(versions[version].tags.get(REFIT_OF, version)) for version in needed & versions.keys()}
    runs, expired = _runs(registry), [version for version in versions if version not in needed]
    kept = {each.run_id for version, each in versions.items() if version in needed}
    kept |= {run.data.tags.get("mlflow.parentRunId") for run in runs if run.info.run_id in kept}
    theirs = {versions[version].run_id for version in expired}

    def goes(run: "Run") -> bool:
        if run.info.lifecycle_stage == "deleted" and not registry.tracks_in_workspace:
            return False
        old = runs_before and run.info.start_time < 1000 * runs_before.timestamp() and run.info.status != "RUNNING"
        return bool(old or run.info.run_id in theirs or _REMOVED in run.data.tags)

    return Expired(expired, [run.info.run_id for run in runs if run.info.run_id not in kept and goes(run)])


def remove(registry: Registry, expired: Expired) -> None:
    """Delete the versions and runs. Only in the workspace's own store are the runs' rows and files purged too."""
    client = registry.client
    active = [run for run in expired.runs if client.get_run(run).info.lifecycle_stage == "active"]
    for run in active:
        client.set_tag(run, _REMOVED, "true")
    for version in expired.versions:
        client.delete_model_version(registry.name, str(version))
    for run in active:
        client.delete_run(run)
    for run in expired.runs if registry.tracks_in_workspace else ():
        _purge(registry, run)
    registry.back_up()


def _purge(registry: Registry, run: str) -> None:
    """Remove a deleted run's files, then its rows.

    MLflow's client has no call for that, and `mlflow gc` also purges every deleted experiment and logged model.
    """
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    get_artifact_repository(registry.client.get_run(run).info.artifact_uri).delete_artifacts()
    registry.client._tracking_client.store._hard_delete_run(run)


def _newest(versions: list[int], count: int | None) -> list[int]:
    return versions[::-1][:count]


def _runs(registry: Registry) -> "list[Run]":
    if not (experiment := registry.client.get_experiment_by_name(registry.name)):
        return []
    found = all_pages(partial(registry.client.search_runs, [experiment.experiment_id], run_view_type=_ALL_RUNS))
    # The experiment may also hold runs that its users have made by hand.
    return [run for run in found if any(tag.startswith("fmpipe.") for tag in run.data.tags)]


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
