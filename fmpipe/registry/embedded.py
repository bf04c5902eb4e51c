"""The MLflow store inside a workspace: a SQLite file that is created atomically, and can be moved or copied.

Importing MLflow takes seconds, so the two facts that `status` and `score` need are read from its tables directly.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE = "mlflow.db"

_HOME = "fmpipe.artifacts"
"""A tag of MLflow's default experiment: where the artifacts were when the store was last opened."""
_ADDRESSES = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def is_embedded(uri: str, workspace: Workspace) -> bool:
    file = unquote(uri.removeprefix("sqlite:///"))
    return uri.startswith("sqlite:///") and Path(file).resolve() == (workspace.root / DATABASE).resolve()


def read_aliases(workspace: Workspace, name: str) -> dict[str, int]:
    return dict(_select(workspace, "SELECT alias, version FROM registered_model_aliases WHERE name = ?", name))


def read_artifact_uri(workspace: Workspace, name: str, version: int) -> str | None:
    """Return where the artifacts of a version's run are, or None if there is no such version."""
    query = """SELECT artifact_uri FROM model_versions JOIN runs ON run_uuid = run_id
               WHERE model_versions.name = ? AND version = ?"""
    return next((uri for (uri,) in _select(workspace, query, name, version)), None)


def open_embedded(workspace: Workspace) -> "MlflowClient":
    """Open the workspace's store, creating it if necessary. Call this under a lock."""
    from mlflow import MlflowClient
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    file, uri = workspace.root / DATABASE, workspace.sqlite(DATABASE)
    if not file.exists():
        # MLflow can never open a store whose creation was cut short.
        with scratch_in(workspace.folder("scratch")) as folder:
            MlflowClient(Workspace(folder).sqlite(DATABASE))
            with closing(sqlite3.connect(folder / DATABASE)) as draft:
                draft.execute("VACUUM INTO ?", [str(folder / "closed.db")])
            (folder / "closed.db").replace(file)
    _follow_move(workspace)
    _artifact_repos_cache.clear()  # it goes by run id, which a copy of a workspace shares with its original
    return MlflowClient(uri, uri)


def _select(workspace: Workspace, query: str, *parameters: object) -> list[Any]:
    """Return the rows of a query, or none if the store does not exist yet."""
    if not (workspace.root / DATABASE).exists():
        return []
    _follow_move(workspace)
    with _connect(workspace) as db:
        return db.execute(query, parameters).fetchall()


def _connect(workspace: Workspace) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(workspace.root / DATABASE, timeout=60))


def _follow_move(workspace: Workspace) -> None:
    """Rewrite the stored artifact paths after a move, in one transaction. MLflow has no call for this."""
    here = (workspace.root / "artifacts").as_uri() + "/"
    with _connect(workspace) as db, db:
        found = db.execute("SELECT value FROM experiment_tags WHERE experiment_id = 0 AND key = ?", [_HOME]).fetchone()
        if found == (here,):
            return
        db.execute("REPLACE INTO experiment_tags (experiment_id, key, value) VALUES (0, ?, ?)", [_HOME, here])
        for table, columns in _ADDRESSES.items() if found else ():
            for column in columns:
                moved = f"{column} = :here || substr({column}, length(:old) + 1) WHERE instr({column}, :old) = 1"
                db.execute(f"UPDATE {table} SET {moved}", {"here": here, "old": found[0]})
