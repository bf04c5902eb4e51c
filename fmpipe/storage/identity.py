"""Telling one workspace from another, also from its own copy, where both write to something that they share."""

import socket
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace

_FILE = "workspace-id"


class WorkspaceIdentity(BaseModel, frozen=True):
    id: str
    folder: str
    host: str

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        """Return a workspace's identity. Its random id is drawn on first use."""
        with workspace.lock("identity"):
            if not _id_in(workspace.root):
                with files.replacing(workspace.root / _FILE, workspace.folder("scratch")) as draft:
                    draft.write_text(uuid.uuid4().hex, encoding="ascii")
        return cls(id=_id_in(workspace.root), folder=str(workspace.root), host=socket.gethostname())

    def continues(self, earlier: "WorkspaceIdentity") -> bool:
        """Whether this is the workspace that was recorded as `earlier`, perhaps moved since, and not a copy of it.

        The host counts only for a move, since a container gets a new name whenever it starts.
        """
        if self.id != earlier.id:
            return False
        return self.folder == earlier.folder or (self.host == earlier.host and _id_in(Path(earlier.folder)) != self.id)


def _id_in(folder: Path) -> str:
    with suppress(FileNotFoundError, NotADirectoryError):
        return (folder / _FILE).read_text(encoding="ascii").strip()
    return ""
