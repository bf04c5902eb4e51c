"""Removing one entity from all that fmpipe has stored of a job, except its models."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa

from fmpipe.events.casting import create_macros
from fmpipe.events.entities import entity_of, first_day_of, without_forgotten
from fmpipe.events.records import remove_key
from fmpipe.features.encoding import Categories, Encoding, Field
from fmpipe.guards.memory import Memory
from fmpipe.inference.bundle_format import stored_manifest
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import fold
from fmpipe.pipeline.questions import stored_spec
from fmpipe.pipeline.shared_scores import claimed_table
from fmpipe.registry.store import Registry
from fmpipe.results import ForgetResult
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.scoring.published_table import publish_scores
from fmpipe.scoring.redaction import redacted
from fmpipe.scoring.score_table import (
    RULE_SAMPLE,
    day_file,
    read_metadata,
    read_rows,
    replacing,
    scored_days,
    version_of,
    write_parts,
)
from fmpipe.session import Session
from fmpipe.storage import cache
from fmpipe.storage.forgotten import Forgotten
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.sinks.opening import open_sink, place_of
from fmpipe.tables.warehouse import Warehouse, only_row
from fmpipe.tasks import task_of


def forget(job: Job, workspace: Workspace, key: list[str]) -> ForgetResult:
    """Remove the entity's scores and the job's cache, never score it again, and list the versions that know it.

    This is no flow, since Prefect would store the key among its parameters.
    """
    if not job.events.entity or len(key) != len(job.events.entity):
        names = ", ".join(job.events.entity) or "this job has none"
        raise UserError(f"Give --entity once for each column of events.entity, in order: {names}.")
    registry, removed, faults = Registry(workspace, job.name), dict[Location, int | None](), list[str]()
    tables = dict.fromkeys([claimed_table(job, workspace), workspace.scores(job.name), workspace.shadow(job.name)])
    with workspace.lock(f"daily-{job.name}"), workspace.scratch() as scratch:
        with Warehouse(scratch, job.events.timezone).connect() as db:
            create_macros(db, job.events)
            if not (entity := entity_of(db, key)):
                raise UserError("--entity is empty. Give the key as the log has it.")
            (hashed,) = only_row(db.execute("SELECT hash(?::VARCHAR)", [entity]))
        Forgotten.add(workspace, job.name, entity)
        with Memory.changing(workspace, job.name) as memory:
            memory.drop_key(hashed)
        _remove_from_records(job, workspace, entity, scratch)
        redact = partial(redacted, key=[part.strip() for part in key], identifying=_identifying_fields(job, registry))
        for table, file in ((each, day_file(each, day)) for each in tables for day in scored_days(each)):
            try:
                removed[file] = _rewrite(job, registry, table, file, redact)
            except (Damaged, UserError) as error:
                faults.append(f"{file} was not searched: {error}")
        _empty_cache(job, workspace)
        first_day, warnings = _first_day(job, workspace, key)
        warnings += _update_published(job, workspace) if job.output.publish else []
    if faults:
        more = f" Nor were {len(faults) - 1} more files." if faults[1:] else ""
        raise Damaged(f"{faults[0]}{more} The entity is removed from all others. Then run this again.")
    changed = {file: rows for file, rows in removed.items() if rows is not None}
    return ForgetResult(
        rows=sum(changed.values()),
        files=list(changed),
        versions=[version for version, last_day in _training_ends(registry).items() if last_day >= first_day],
        published=place_of(job) if job.output.publish else None,
        warnings=warnings,
    )


def _rewrite(
    job: Job, registry: Registry, table: Location, file: Location, redact: Callable[[pa.Table], pa.Table]
) -> int | None:
    """Write a file again if it holds or quotes the entity. Return the number of rows removed, or None if it did not."""
    metadata, rows, events = read_metadata(file), read_rows(file), job.events
    if not set(map(fold, events.entity)) <= set(map(fold, rows.column_names)):  # the job's columns were renamed since
        events = stored_spec(registry, version_of(metadata)).events
    if len(events.entity) != len(job.events.entity):
        raise UserError(f"its entity is {events.entity}. Remove the file, or score that day again.")
    others = without_forgotten(rows, events, Forgotten.load(registry.workspace, job.name))
    if (kept := redact(others)) is others and len(kept) == len(rows):
        return None
    if len(kept) < len(rows):
        metadata.pop(RULE_SAMPLE, None)  # it names rows by position, and may hold a number of the entity
    with replacing(file, table) as draft:
        write_parts(iter([kept]), draft, lambda: metadata)
    return len(rows) - len(kept)


def _identifying_fields(job: Job, registry: Registry) -> set[str]:
    """Return the entity's columns, and the champion's features whose most frequent value few entities have."""
    fields: list[Field] = []
    with suppress(Damaged, UserError), registry.workspace.scratch() as scratch:  # there may be no champion
        fields = Encoding.model_validate(
            stored_manifest(registry.download(registry.resolve(None), scratch))["encoding"]
        ).fields
    rare = (each for each in fields if isinstance(each, Categories) and not all(map(each.is_common, each.values[:1])))
    return {*job.events.entity, *(each.name for each in rare)}


def _update_published(job: Job, workspace: Workspace) -> list[str]:
    """Publish the days that have changed. Return a warning if the table's storage may still hold the entity."""
    publish_scores(job, workspace, erase=True)
    with open_sink(job) as sink:
        return [sink.keeps_old_rows] if sink.keeps_old_rows else []


def _remove_from_records(job: Job, workspace: Workspace, entity: str, scratch: Path) -> None:
    with workspace.lock(f"record-{job.name}"):
        for name, table in job.all_related.items():
            if table.record and set(map(fold, table.on)) == set(map(fold, job.events.entity)):
                remove_key(table.record, entity, scratch / name)


def _empty_cache(job: Job, workspace: Workspace) -> None:
    workspace.bad_rows(job.name).unlink(missing_ok=True)
    workspace.report(job.name, "backtest").with_suffix(".parquet").unlink(missing_ok=True)
    own = [workspace.cache(job.name) / use for use in ("train", "refit", "daily")]
    for folder in (*own, *filter(Path.is_dir, workspace.shared_reads.glob("*"))):
        with cache.held(folder) as held:
            if not held:
                raise UserError("The scores are done, but a run is using the cache. Run this again once it ends.")
            cache.empty(folder)


def _first_day(job: Job, workspace: Workspace, key: list[str]) -> tuple[date, list[str]]:
    """Return the entity's first day in today's log, or the earliest date if that is unknown, and a warning."""
    unknown = "so it is unknown when it first was, and every version is listed"
    try:
        task = task_of(DataSpec.of(job).for_scoring()).with_spec(related={}, population=None, derived={}, rules={})
        with Session.of_job(job, workspace) as session, session.warehouse(task.spec) as warehouse:
            day = first_day_of(session.store.load(warehouse, task.schema).warehouse, key)
    except UserError as error:
        return date.min, [f"The log cannot be read, {unknown}. {error}"]
    if day:
        return day, ["The entity is still in the log. Its events count in others' features until you remove them."]
    return date.min, [f"The entity is not in today's log, {unknown}."]


def _training_ends(registry: Registry) -> dict[int, date]:
    """Return the last day of each version's training log. Older runs do not say, and get the day that they ran."""
    ends = {}
    for version in registry.versions() if registry.aliases() else []:
        recorded = registry.client.get_run(str(version.run_id)).data.params.get("data.last_day")
        created = datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).date()
        ends[int(version.version)] = date.fromisoformat(recorded) if recorded else created
    return ends
