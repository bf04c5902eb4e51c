"""Claiming the Parquet table at `output.path`, which other workspaces can name too."""

from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.job import Job
from fmpipe.registry.store import Registry
from fmpipe.scoring.owners import Owner
from fmpipe.scoring.score_table import readable_metadata, stored_days, table_of, version_of
from fmpipe.storage import files
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace


def claimed_table(job: Job, workspace: Workspace, take_over: bool = False) -> Location:
    """Return the job's Parquet table for writing, or refuse one that is another workspace's."""
    table = table_of(job, workspace)
    if not job.output.path:
        return table
    record, owner = table.parent / ".owners" / f"{job.name}.json", Owner.of(job, workspace)
    if (recorded := _read(record)) == owner:
        return table
    is_own = owner.continues(recorded) if recorded else _scored_here(Registry(workspace, job.name), table)
    if not (is_own or take_over) and stored_days(table):
        raise owner.refusal(f"output.path: {table}", recorded, "Set another output.path")
    with files.replacing(record, table.parent / ".drafts") as draft:
        draft.write_text(owner.model_dump_json(), encoding="utf-8")
    return table


def _read(record: Location) -> Owner | None:
    if not files.exists(record):
        return None
    with files.open_binary(record) as content:
        return Owner.read(content.read().decode())


def _scored_here(registry: Registry, table: Location) -> bool:
    """Whether a model of this registry wrote one of the newest days of a table that records no owner."""
    errors = {version_of(own): own["error"] for own in readable_metadata(table, stored_days(table)[-7:]).values()}
    for version in filter(registry.exists, errors):
        with registry.workspace.scratch() as scratch:
            if str(DriftBaseline.load(registry.download(version, scratch)).error) == errors[version]:
                return True
    return False
