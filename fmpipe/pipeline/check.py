"""Checking a job against its data, without training."""

from collections.abc import Collection
from dataclasses import replace

from fmpipe.events.related import RelatedTable
from fmpipe.features.summary_plan import plan_summaries
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import notices
from fmpipe.pipeline.bad_rows import save_bad_rows
from fmpipe.results import CheckResult, FieldSummary, TableSummary
from fmpipe.runtime import progress
from fmpipe.runtime.errors import about_target
from fmpipe.scoring.published_table import check_published_table
from fmpipe.scoring.score_table import check_table
from fmpipe.session import Dataset, Session
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.sql_tree import check_syntax, expression_tree
from fmpipe.tasks import task_of


def preflight(job: Job) -> str | None:
    """Refuse a job whose files or columns are missing, from headers alone. Return why it is read whole, if it is."""
    with Session.of_frames({}, job.resources) as session:
        return session.check_inputs(session.task(DataSpec.of(job)))


def check_without_data(job: Job) -> None:
    """Refuse the mistakes that show without any table: in the SQL files, the labels and the formulas."""
    spec = DataSpec.of(job)
    task = task_of(spec)
    for schema in (task.schema, *task.other_tables):  # which parse the formulas
        if schema.sql:
            check_syntax(schema.sql, schema.events.key("sql"))
    for name, head in spec.heads.items():
        with about_target(name):
            if head.target.sql:
                expression_tree(head.target.sql, head.target.place)


def check(
    job: Job, workspace: Workspace, listed_as_outcomes: Collection[str] = (), sample: float | None = None
) -> CheckResult:
    """Prepare the data as training would, and report its fields, splits and warnings.

    The caller hides any leak of the features `listed_as_outcomes`, so those get no warning.
    """
    read_whole = preflight(job)
    check_table(job, workspace)
    refusals = check_published_table(job, workspace)
    # Summaries and the models of texts take longest and refuse nothing, so the first are only counted.
    whole = DataSpec.of(job)
    quick = {
        "sample": sample,
        "features": whole.features.model_copy(update={"summaries": False, "text": []}),
        "related": {name: table.model_copy(update={"text": []}) for name, table in whole.related.items()},
    }
    spec = whole.model_copy(update=quick)
    with (
        progress.listening(None),
        Session.of_job(job, workspace) as session,
        session.load(task := session.task(spec)) as logs,
    ):
        dataset = session.dataset_of(task, logs)
        task = dataset.task.with_spec(features=spec.features.model_copy(update={"summaries": job.features.summaries}))
        with logs.warehouse.connect() as db:
            summaries = plan_summaries(db, task, dataset.encoding.fields)
    shown = {name: strength for name, strength in dataset.leaks.items() if name not in listed_as_outcomes}
    warnings = replace(dataset, leaks=shown).warnings
    log, split = dataset.log, dataset.spec.split
    return CheckResult(
        name=job.name,
        events=log.events,
        pending=log.pending,
        entities=log.entities if task.sampler.has_history else 0,
        first_day=log.first_day if task.has_days else None,
        last_day=log.last_day if task.has_days else None,
        valid_from=split.valid_from,
        test_from=split.test_from,
        rows=dataset.rows,
        fields=[FieldSummary.model_validate(field, from_attributes=True) for field in dataset.encoding.fields],
        summaries=sum(summary.width for summary in summaries),
        related=[_table_summary(table, dataset) for table in task.other_tables],
        unchecked=dataset.unchecked,
        leaks=list(dataset.leaks),
        read_whole=read_whole,
        warnings=notices(job.model) + refusals + warnings + save_bad_rows(log, workspace, job.name),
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
