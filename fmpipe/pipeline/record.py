"""Recording today's state of the tables that have `record`."""

from datetime import datetime

from fmpipe.events.records import record_table
from fmpipe.events.related import related_tables
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec, sql_of
from fmpipe.job.related import section_of
from fmpipe.results import RecordResult
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.session import Session
from fmpipe.storage.workspace import Workspace


def record(job: Job, workspace: Workspace, runner: Runner = PLAIN_RUNNER, now: datetime | None = None) -> RecordResult:
    """Each row is dated when it was read, since nothing shows that it held any earlier."""
    if not (folders := {name: table.record for name, table in job.all_related.items() if table.record}):
        raise UserError("No related table has record. Give the folder in which its history is to be kept.")
    texts = {name: sql_of(table, section_of(name)) for name, table in job.all_related.items()}
    spec, changes = DataSpec.of(job).model_copy(update={"related": job.all_related, "related_sql": texts}), {}
    with workspace.lock(f"record-{job.name}"), Session.of_job(job, workspace) as session:
        for table in (table for table in related_tables(spec) if table.name in folders):
            with session.warehouse(spec) as warehouse:
                arguments = warehouse, session.store.snapshot, table, folders[table.name], now
                changes[table.name] = runner.step("record-table", record_table, *arguments)
    return RecordResult(changes=changes)
