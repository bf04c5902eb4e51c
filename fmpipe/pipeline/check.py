"""Checking a job against its data, without training."""

from fmpipe.events.hops import with_named_hops
from fmpipe.events.loading import check_columns
from fmpipe.events.related import RelatedTable
from fmpipe.features.summary_plan import plan_summaries
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import notices
from fmpipe.pipeline.findings import save_bad_rows
from fmpipe.pipeline.prepare import Dataset, prepare
from fmpipe.queries.kinds import kind_of
from fmpipe.results import CheckResult, FieldSummary, TableSummary
from fmpipe.runtime import progress
from fmpipe.scoring.published_table import check_published_table
from fmpipe.scoring.score_table import check_table
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.warehouse import Warehouse


def preflight(job: Job) -> str | None:
    """Refuse a job whose files or columns are missing, from headers alone. Return why it is read whole, if it is."""
    with scratch_in() as folder:
        warehouse = Warehouse.of(job, folder)
        kind = kind_of(with_named_hops(warehouse, DataSpec.of(job)))
        read_whole = check_columns(warehouse, kind)
        kind.check_inputs(warehouse)
    return read_whole


def check(job: Job, workspace: Workspace) -> CheckResult:
    """Prepare the data as training would, and report its fields, splits and warnings."""
    read_whole = preflight(job)
    check_table(job, workspace)
    refusals = check_published_table(job, workspace)
    with workspace.scratch() as scratch, progress.listening(None):
        # Computing the summaries takes longest and refuses nothing, so they are only counted.
        warehouse, features = Warehouse.of(job, scratch), job.features.model_copy(update={"summaries": False})
        dataset = prepare(warehouse, DataSpec.of(job).model_copy(update={"features": features}))
        kind = kind_of(dataset.spec).with_spec(features=job.features)
        with warehouse.connect() as db:
            summaries = plan_summaries(db, kind, dataset.encoding.fields)
    log, split = dataset.log, dataset.spec.split
    return CheckResult(
        name=job.name,
        events=log.events,
        pending=log.pending,
        entities=log.entities if kind.has_history else 0,
        first_day=log.first_day if kind.has_days else None,
        last_day=log.last_day if kind.has_days else None,
        valid_from=split.valid_from,
        test_from=split.test_from,
        rows=dataset.rows,
        fields=[FieldSummary.model_validate(field, from_attributes=True) for field in dataset.encoding.fields],
        summaries=sum(summary.width for summary in summaries),
        related=[_table_summary(table, dataset) for table in kind.other_tables],
        unchecked=dataset.unchecked,
        read_whole=read_whole,
        warnings=notices(job.model) + refusals + dataset.warnings + save_bad_rows(log, workspace, job.name),
    )


def _table_summary(table: RelatedTable, dataset: Dataset) -> TableSummary:
    log = dataset.log.related[table.name]
    return TableSummary(
        name=table.name,
        kind=table.kind,
        rows=log.events,
        match_rate=dataset.match_rates[table.name],
        first_day=log.first_day if table.has_days else None,
        last_day=log.last_day if table.has_days else None,
    )
