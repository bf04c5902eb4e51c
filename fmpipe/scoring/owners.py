"""Who may write a table outside the workspace: one job of one workspace, which the table records."""

from contextlib import suppress
from typing import Self

from pydantic import BaseModel, ValidationError

from fmpipe.job import Job
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.terms import option
from fmpipe.storage.workspace import Workspace, WorkspaceIdentity


class NotTheOwner(UserError):
    """A table belongs to another job or workspace."""


class Owner(BaseModel, frozen=True):
    format_version: int = 1
    job: str
    workspace: WorkspaceIdentity

    @classmethod
    def of(cls, job: Job, workspace: Workspace) -> Self:
        return cls(job=job.name, workspace=WorkspaceIdentity.of(workspace))

    @classmethod
    def read(cls, record: str | None) -> Self | None:
        with suppress(ValidationError):
            return cls.model_validate_json(record or "")
        return None

    def __str__(self) -> str:
        return f"the job '{self.job}' of the workspace {self.workspace.folder} on {self.workspace.host}"

    def continues(self, recorded: "Owner") -> bool:
        return self.job == recorded.job and self.workspace.continues(recorded.workspace)

    def refusal(self, place: object, recorded: "Owner | None", instead: str) -> NotTheOwner:
        """Return the error for a table that is another's. `instead` says how to do without it."""
        holder = f"belongs to {recorded}" if recorded else "holds scores that another job or workspace has written"
        return NotTheOwner(
            f"{place} {holder}, and this is {self}. It is unchanged. {instead}, or to replace its writer, score with "
            f"{option('take_over')}."
        )
