"""The MLflow store inside a workspace: a SQLite file that is created atomically, and can be moved or copied.

Importing MLflow takes seconds, so the two facts that `status` and `score` need are read from its tables directly.
"""

import logging
import sqlite3
import subprocess
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fmpipe.runtime import child_process
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.storage import sqlite
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace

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


def prepare_embedded(workspace: Workspace) -> None:
    """Make the workspace's store ready for MLflow: create it, or check it and migrate it. Call this under a lock."""
    file = workspace.root / DATABASE
    if not file.exists():
        from mlflow import MlflowClient

        # MLflow can never open a store whose creation was cut short.
        with scratch_in(workspace.folder("scratch")) as folder:
            MlflowClient(uri := Workspace(folder).sqlite(DATABASE), uri)
            sqlite.copy(folder / DATABASE, folder / "closed.db")
            (folder / "closed.db").replace(file)
    if sqlite.is_damaged(file):
        raise _damaged(workspace)
    ((revision,),) = _select(workspace, "SELECT version_num FROM alembic_version")
    migrate(workspace, file, revision)


def back_up(workspace: Workspace) -> None:
    """Replace the store's backup. A failure is only logged, since the change that it follows has been made."""
    try:
        sqlite.copy(workspace.root / DATABASE, workspace.folder("backups") / DATABASE)
    except (OSError, sqlite3.Error) as error:
        logging.getLogger("fmpipe").warning("Could not back up %s: %s", DATABASE, error)


def _select(workspace: Workspace, query: str, *parameters: object) -> list[Any]:
    """Return the rows of a query, or none if the store does not exist yet."""
    if not (workspace.root / DATABASE).exists():
        return []
    try:
        _follow_move(workspace)
        with sqlite.connect(workspace.root / DATABASE) as db:
            return db.execute(query, parameters).fetchall()
    except (sqlite3.DatabaseError, UnicodeError) as error:
        if sqlite.is_damage(error) or "no such table" in str(error):
            raise _damaged(workspace) from None
        raise


def _damaged(workspace: Workspace) -> Damaged:
    file, backup = workspace.root / DATABASE, workspace.root / "backups" / DATABASE
    remedy = (
        f"copy {backup} over it. That backup was made when a version was last registered or promoted"
        if backup.exists()
        else "restore it from your backup, or else remove it and train again"
    )
    return Damaged(f"The registry {file} is damaged. Stop `fmpipe serve`, and {remedy}. Scores are not affected.")


def _follow_move(workspace: Workspace) -> None:
    """Rewrite the stored artifact paths after a move, in one transaction. MLflow has no call for this."""
    here = (workspace.root / "artifacts").as_uri() + "/"
    with sqlite.connect(workspace.root / DATABASE) as db:
        found = db.execute("SELECT value FROM experiment_tags WHERE experiment_id = 0 AND key = ?", [_HOME]).fetchone()
        if found == (here,):
            return
        db.execute("REPLACE INTO experiment_tags (experiment_id, key, value) VALUES (0, ?, ?)", [_HOME, here])
        for table, columns in _ADDRESSES.items() if found else ():
            for column in columns:
                moved = f"{column} = :here || substr({column}, length(:old) + 1) WHERE instr({column}, :old) = 1"
                db.execute(f"UPDATE {table} SET {moved}", {"here": here, "old": found[0]})


def migrate(workspace: Workspace, file: Path, revision: str) -> None:
    """Back up a store of an older `revision`, and migrate it.

    MLflow's migrations are not atomic, so they run on a copy, which then replaces the content in one transaction.
    """
    if revision == _revisions()[0]:
        return
    if revision not in _revisions():
        raise UserError(f"{file} was written by a newer MLflow than the one installed. Upgrade MLflow.")
    sqlite.copy(file, backup := workspace.folder("backups") / f"mlflow-schema-{revision}.db")
    with scratch_in(workspace.folder("scratch")) as folder:
        sqlite.copy(backup, folder / file.name)
        command = child_process.module_command("mlflow", "db", "upgrade", Workspace(folder).sqlite(file.name))
        if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
            cause = " ".join(done.stderr.strip().splitlines()[-3:])
            raise Damaged(f"MLflow could not migrate {file}, which is unchanged. Install the earlier MLflow. ({cause})")
        with sqlite.connect(folder / file.name) as migrated, sqlite.connect(file) as store:
            migrated.backup(store)
    logging.getLogger("fmpipe").warning("%s was migrated to the installed MLflow. Its backup is %s.", file, backup)


@cache
def _revisions() -> list[str]:
    """Return the schema revisions that the installed MLflow knows, newest first."""
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(str(resources.files("mlflow.store.db_migrations")))
    return [each.revision for each in scripts.walk_revisions()]
