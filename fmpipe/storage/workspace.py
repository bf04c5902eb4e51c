"""The folder that holds everything fmpipe writes, and telling it from others and from its own copy."""

import json
import os
import secrets
import socket
import uuid
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from fmpipe.runtime.errors import Denied, UserError
from fmpipe.runtime.terms import option
from fmpipe.storage import files
from fmpipe.storage.locations import is_url
from fmpipe.storage.owner_locks import scratch_in

FORMAT_VERSION = 1
SERVED, PASSWORD = "serve.json", "password"


def new_password() -> str:
    """Return one as `user:password`, which is how Prefect takes it."""
    return f"fmpipe:{secrets.token_hex(16)}"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, folder: str | Path | None) -> "Workspace":
        named = str(folder or os.environ.get("FMPIPE_WORKSPACE") or "workspace")
        if is_url(named):
            raise UserError("The workspace must be a local folder. To write scores to S3, set output.path.")
        root = Path(named).expanduser().resolve()
        if root.is_file():
            raise UserError(f"The workspace {root} is a file. Give a folder with {option('workspace')}.")
        stamps = (stamp.suffix[1:] for stamp in root.glob("fmpipe-format.*"))
        if any(stamp.isdecimal() and int(stamp) > FORMAT_VERSION for stamp in stamps):
            raise UserError(f"The workspace {root} was written by a newer fmpipe. Upgrade fmpipe.")
        return cls(root)

    def scores(self, name: str) -> Path:
        return self.root / "scores" / name

    def shadow(self, name: str) -> Path:
        return self.root / "shadow" / name

    def monitoring_table(self, name: str) -> Path:
        return self.root / "monitoring" / name / "monitoring.parquet"

    def bad_rows(self, name: str) -> Path:
        return self.root / "bad_rows" / f"{name}.csv"

    def ledger(self, name: str) -> Path:
        return self.root / "published" / f"{name}.json"

    def forgotten(self, name: str) -> Path:
        return self.root / "forgotten" / f"{name}.json"

    def guards(self, name: str) -> Path:
        return self.root / "guards" / f"{name}.json.gz"

    def report(self, name: str, page: str) -> Path:
        return self.folder(f"reports/{name}") / f"{page}.html"

    def served(self) -> dict[str, str]:
        """Return the addresses of the servers of a `fmpipe serve` that is running on this workspace."""
        if not (file := self.root / SERVED).exists():
            return {}
        try:
            with self.lock("serve").acquire(blocking=False):
                return {}  # it was killed, and left its file
        except Timeout:
            with suppress(FileNotFoundError):  # it has just stopped
                return json.loads(file.read_bytes())
            return {}

    def password(self) -> str:
        """Return the password of the servers of `fmpipe serve`. It is drawn on first use, for the owner alone."""
        file = self.root / PASSWORD
        try:
            with self.lock(PASSWORD):
                if not (file.exists() and file.read_bytes().strip()):
                    with files.replacing(file, self.folder("scratch")) as draft:
                        draft.touch(0o600)
                        draft.write_text(new_password(), encoding="utf-8")
            if file.stat().st_mode & 0o077:  # as after a restore
                file.chmod(0o600)
            return file.read_text(encoding="utf-8").strip()
        except PermissionError:
            raise Denied(f"{file} is another user's. Run this as the user of `fmpipe serve`.") from None

    def lock(self, name: str) -> FileLock:
        """Return a lock between processes. The system frees it when its holder dies."""
        return FileLock(self.folder("locks") / f"{name}.lock")

    def folder(self, name: str) -> Path:
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        (self.root / f"fmpipe-format.{FORMAT_VERSION}").touch()  # a name, unlike content, is never half written
        return path

    def sqlite(self, file: str) -> str:
        """Return the URL of a database in the workspace."""
        return "sqlite:///" + (self.root / file).as_posix().replace("%", "%25").replace("?", "%3F")

    def scratch(self) -> AbstractContextManager[Path]:
        """Provide a private folder for one run's intermediate files."""
        return scratch_in(Path(os.environ.get("FMPIPE_SCRATCH") or self.folder("scratch")).absolute())

    @property
    def shared_reads(self) -> Path:
        """The caches of tables that were read for several jobs. No job's name begins with a dot."""
        return self.cache(".shared")

    def cache(self, name: str) -> Path:
        """Return the folder of a job's cache. It may be deleted whenever no run is using it."""
        return Path(os.environ.get("FMPIPE_SCRATCH") or self.root).absolute() / "cache" / name

    def rendezvous(self, name: str) -> Path:
        """Return the folder in which the hosts that train a job together find each other."""
        return self.cache(name) / "meetings"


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
