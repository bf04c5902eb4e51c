"""The list of the rows that a run has set aside."""

import csv

from fmpipe.events.log import EventLog
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace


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
