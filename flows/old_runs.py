"""Finding and deleting a job's old flow runs."""

from contextlib import suppress
from datetime import datetime
from itertools import count
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound

from fmpipe.storage.workspace import Workspace, WorkspaceIdentity

_PAGE, _TAG = 200, "workspace:"


def workspace_tag(workspace: Workspace) -> str:
    """Return the tag by which a workspace finds its own runs on a server that it shares."""
    identity = WorkspaceIdentity.of(workspace)
    return f"{_TAG}{identity.id}@{identity.host}"


def runs_before(job: str, workspace: Workspace, moment: datetime) -> list[str]:
    """Return the ids of the job's runs in this workspace that ended before `moment`."""
    own = WorkspaceIdentity.of(workspace)
    # A run's name is its flow, its job and perhaps more.
    ended = FlowRunFilter.model_validate({"name": {"like_": f" {job}"}, "end_time": {"before_": moment}})
    found = list[str]()
    with get_client(sync_client=True) as client:
        for offset in count(0, _PAGE):
            page = client.read_flow_runs(flow_run_filter=ended, sort=FlowRunSort.ID_DESC, limit=_PAGE, offset=offset)
            found += [str(run.id) for run in page if run.name.split()[1:2] == [job] and _ran_in(own, run)]
            if len(page) < _PAGE:
                break
    return found


def _ran_in(own: WorkspaceIdentity, run: FlowRun) -> bool:
    """A run without the tag is known by its folder alone."""
    folder = str(run.parameters.get("workspace"))
    if not (tag := next((tag for tag in run.tags if tag.startswith(_TAG)), None)):
        return folder == own.folder
    id_, _, host = tag.removeprefix(_TAG).partition("@")
    return own.continues(WorkspaceIdentity(id=id_, folder=folder, host=host))


def delete_runs(ids: list[str]) -> None:
    with get_client(sync_client=True) as client:
        for run in ids:
            with suppress(ObjectNotFound):
                own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run]}})
                for artifact in client.read_artifacts(artifact_filter=own):  # which Prefect would leave behind
                    client.delete_artifact(artifact.id)
                client.delete_flow_run(UUID(run))
