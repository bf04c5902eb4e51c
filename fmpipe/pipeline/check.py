"""Looking at a job's data and state, without running a flow."""

from fmpipe.evaluation.leaks import leak_warnings
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.models.catalog import notices
from fmpipe.results import CheckResult, FieldSummary
from fmpipe.scoring.score_table import check_table
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.events.loading import check_columns, load_events
from fmpipe.warehouse.features.encoder import write_arrays
from fmpipe.warehouse.features.vocabulary import fit_encoding
from fmpipe.warehouse.queries.building import build_training_queries


def preflight(job: Job) -> None:
    """Refuse a job whose files or columns are not there, in the time that it takes to read their headers."""
    with scratch_in() as folder:
        check_columns(Warehouse.of(job, folder), DataSpec.of(job))


def job_warnings(job: Job) -> list[str]:
    found = []
    if job.features.outcomes and job.events.entity and not job.events.known_at:
        found.append(
            "features.outcomes are listed without events.known_at, so each one counts as known at its event's own "
            "time. If they arrive later, training sees the future: name the column that says when."
        )
    return found


def check(job: Job, workspace: Workspace) -> CheckResult:
    preflight(job)
    check_table(job, workspace)
    with workspace.scratch() as scratch:
        warehouse, spec = Warehouse.of(job, scratch), DataSpec.of(job)
        log = load_events(warehouse, spec)
        splits = build_training_queries(warehouse, log.spec)
        encoding = fit_encoding(warehouse, splits.spec)
        leaks = leak_warnings(job.target.kind, encoding, write_arrays(warehouse, encoding))
    return CheckResult(
        name=job.name,
        events=log.events,
        pending=log.pending,
        entities=log.entities if job.events.entity else 0,
        first_day=log.first_day if job.events.time else None,
        last_day=log.last_day if job.events.time else None,
        valid_from=splits.spec.split.valid_from,
        test_from=splits.spec.split.test_from,
        rows=splits.rows,
        fields=[FieldSummary.model_validate(field, from_attributes=True) for field in encoding.fields],
        summaries=sum(summary.width for summary in encoding.summaries),
        warnings=notices(job.model) + job_warnings(job) + log.warnings + splits.warnings + leaks,
    )
