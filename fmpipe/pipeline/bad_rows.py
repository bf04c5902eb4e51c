"""Keeping the rows that `events.max_bad_rows` has set aside, for the user to mend."""

import csv

from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.events.log import EventLog


def save_bad_rows(log: EventLog, workspace: Workspace, name: str) -> list[str]:
    """Replace the job's file of rows that were set aside, or remove it if there are none. Return where it is."""
    file = workspace.bad_rows(name)
    if not log.bad_rows:
        file.unlink(missing_ok=True)
        return []
    with (
        files.replacing(file, workspace.folder("bad_rows") / ".drafts") as draft,
        draft.open("w", encoding="utf-8", newline="") as out,
    ):
        csv.writer(out).writerows([("place", "cause"), *log.bad_rows])
    return [f"The rows that were set aside are listed in {file}."]
