"""The MLflow store inside a workspace: a SQLite file that is created atomically, and can be moved or copied."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from mlflow import MlflowClient
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from fmpipe.registry.location import DATABASE
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace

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


def open_embedded(workspace: Workspace) -> MlflowClient:
    """Open the workspace's store, creating it if necessary. Call this under a lock."""
    file, uri = workspace.root / DATABASE, workspace.sqlite(DATABASE)
    if not file.exists():
        # MLflow can never open a store whose creation was cut short.
        with scratch_in(workspace.folder("scratch")) as folder:
            MlflowClient(Workspace(folder).sqlite(DATABASE))
            with closing(sqlite3.connect(folder / DATABASE)) as draft:
                draft.execute("VACUUM INTO ?", [str(folder / "closed.db")])
            (folder / "closed.db").replace(file)
    _follow(file, (workspace.root / "artifacts").as_uri() + "/")
    _artifact_repos_cache.clear()  # it goes by run id, which a copy of a workspace shares with its original
    return MlflowClient(uri, uri)


def _follow(file: Path, here: str) -> None:
    """Rewrite the stored artifact paths after a move, in one transaction. MLflow has no call for this."""
    with closing(sqlite3.connect(file, timeout=60)) as db, db:
        found = db.execute("SELECT value FROM experiment_tags WHERE experiment_id = 0 AND key = ?", [_HOME]).fetchone()
        if found == (here,):
            return
        db.execute("REPLACE INTO experiment_tags (experiment_id, key, value) VALUES (0, ?, ?)", [_HOME, here])
        for table, columns in _ADDRESSES.items() if found else ():
            for column in columns:
                moved = f"{column} = :here || substr({column}, length(:old) + 1) WHERE instr({column}, :old) = 1"
                db.execute(f"UPDATE {table} SET {moved}", {"here": here, "old": found[0]})
