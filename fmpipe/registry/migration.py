"""Bringing the workspace's MLflow store to the schema of the installed MLflow."""

import logging
import subprocess
from functools import cache
from importlib import resources
from pathlib import Path

from fmpipe.runtime import child_process
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.storage import sqlite
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace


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
