"""The entities that a job must never score again. Only salted hashes of their keys are kept."""

import hashlib
import secrets
from typing import Self

from pydantic import BaseModel, ValidationError

from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace

_FORMAT_VERSION = 1


class Forgotten(BaseModel, frozen=True):
    format_version: int = _FORMAT_VERSION
    salt: str = ""
    hashes: tuple[str, ...] = ()
    """SHA-256 of the salt followed by the key, which is joined as the warehouse's `entity` is."""

    @classmethod
    def load(cls, workspace: Workspace, job: str) -> Self:
        if not (file := workspace.forgotten(job)).exists():
            return cls()
        try:
            found = cls.model_validate_json(file.read_bytes())
        except ValidationError:
            raise Damaged(f"{file} is damaged, so forgotten entities would be scored. Restore it.") from None
        if found.format_version > _FORMAT_VERSION:
            raise UserError(f"{file} was written by a newer fmpipe. Upgrade fmpipe.")
        return found

    @classmethod
    def add(cls, workspace: Workspace, job: str, entity: str) -> None:
        with workspace.lock(f"forgotten-{job}"):
            before = cls.load(workspace, job)
            salt = before.salt or secrets.token_hex(16)
            hashes = {*before.hashes, hashlib.sha256(f"{salt}{entity}".encode()).hexdigest()}
            with files.replacing(workspace.forgotten(job), workspace.folder("forgotten") / ".drafts") as draft:
                draft.write_text(cls(salt=salt, hashes=tuple(sorted(hashes))).model_dump_json(), encoding="ascii")
