"""Removing one entity from all that fmpipe has stored of a job, except its models."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.days import listed
from fmpipe.job.values import fold
from fmpipe.pipeline.questions import stored_spec
from fmpipe.registry.store import Registry
from fmpipe.results import ForgetResult
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.scoring.published_table import publish_scores
from fmpipe.scoring.rule_sample import METADATA_KEY
from fmpipe.scoring.score_table import day_file, read_metadata, read_rows, replacing, scored_days, table_of, write_parts
from fmpipe.storage import cache
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.database import Connection, Warehouse
from fmpipe.warehouse.events.entities import first_day_of, is_entity
from fmpipe.warehouse.events.log import load_log
from fmpipe.warehouse.events.macros import create_macros
from fmpipe.warehouse.queries.kinds import kind_of
from fmpipe.warehouse.sinks.opening import open_sink


def forget(job: Job, workspace: Workspace, key: list[str]) -> ForgetResult:
    """Remove the entity's scores and the job's cache, and list the versions that may have learned from it.

    This is no flow, since Prefect would store the key among its parameters.
    """
    if not job.events.entity or len(key) != len(job.events.entity):
        names = ", ".join(job.events.entity) or "this job has none"
        raise UserError(f"Give --entity once for each column of events.entity, in order: {names}.")
    registry, removed, faults = Registry(workspace, job.name), dict[Location, int](), list[str]()
    tables = dict.fromkeys([table_of(job, workspace), workspace.scores(job.name), workspace.shadow(job.name)])
    with workspace.lock(f"daily-{job.name}"), workspace.scratch() as scratch:
        with Warehouse.of(job, scratch).connect() as db:
            create_macros(db, job.events)
            for table, file in ((each, day_file(each, day)) for each in tables for day in scored_days(each)):
                try:
                    removed[file] = _remove_rows(db, job, registry, table, file, key)
                except (Damaged, UserError) as error:
                    faults.append(f"{file} was not searched: {error}")
        _empty_cache(job, workspace)
        first_day, warnings = _first_day(job, Warehouse.of(job, scratch / "log"), key)
        warnings += _update_published(job, workspace) if job.output.publish else []
    if faults:
        more = f" Nor were {len(faults) - 1} more files." * bool(faults[1:])
        raise Damaged(f"{faults[0]}{more} The entity is removed from all others. Then run this again.")
    versions = [version for version, last_day in _training_ends(registry).items() if last_day >= first_day]
    changed = [file for file, rows in removed.items() if rows]
    return ForgetResult(rows=sum(removed.values()), files=changed, versions=versions, warnings=warnings)


def _remove_rows(db: Connection, job: Job, registry: Registry, table: Location, file: Location, key: list[str]) -> int:
    """Write a file again without the entity, if it has it. Return the number of rows removed."""
    metadata, rows = read_metadata(file), read_rows(file)
    names = job.events.entity
    if not set(map(fold, names)) <= set(map(fold, rows.column_names)):  # the job's columns were renamed since
        names = stored_spec(registry, int(metadata["model"].rpartition("/")[2])).events.entity
    if len(names) != len(key):
        raise UserError(f"its entity is {names}. Remove the file, or score that day again.")
    positions = [list(map(fold, rows.column_names)).index(fold(name)) for name in names]
    kept: pa.Table = rows.filter(pc.invert(is_entity(db, rows.select(positions), key)))
    if len(kept) < len(rows):
        metadata.pop(METADATA_KEY, None)  # it names rows by position, and may hold a number of the entity
        with replacing(file, table) as draft:
            write_parts(iter([kept]), draft, lambda: metadata)
    return len(rows) - len(kept)


def _update_published(job: Job, workspace: Workspace) -> list[str]:
    """Publish the days that have changed. Return warnings about what the published table may still hold."""
    publish_scores(job, workspace)
    with open_sink(job) as sink:
        unknown = sorted({day for day in sink.days() if day} - set(scored_days(table_of(job, workspace))))
    not_searched = (
        f"{sink.place} has {listed(unknown)}, which the Parquet table lacks. Delete the entity there."
        if unknown
        else ""
    )
    return list(filter(None, [not_searched, sink.keeps_old_rows]))


def _empty_cache(job: Job, workspace: Workspace) -> None:
    workspace.bad_rows(job.name).unlink(missing_ok=True)
    workspace.report(job.name, "backtest").with_suffix(".parquet").unlink(missing_ok=True)
    for folder in (workspace.cache(job.name) / use for use in ("train", "refit", "daily")):
        with cache.held(folder) as held:
            if not held:
                raise UserError("The scores are done, but a run is using the cache. Run this again once it ends.")
            cache.empty(folder)


def _first_day(job: Job, warehouse: Warehouse, key: list[str]) -> tuple[date, list[str]]:
    """Return the entity's first day in today's log, or the earliest date if that is unknown, and a warning."""
    unknown = "so it is unknown when it first was, and every version is listed"
    try:
        load_log(warehouse, kind_of(DataSpec.of(job).for_scoring()).with_spec(related={}), None, None, None)
    except UserError as error:
        return date.min, [f"The log cannot be read, {unknown}. {error}"]
    if day := first_day_of(warehouse, key):
        return day, ["The entity is still in the log. Remove it there, or it will be scored and trained on again."]
    return date.min, [f"The entity is not in today's log, {unknown}."]


def _training_ends(registry: Registry) -> dict[int, date]:
    """Return the last day of each version's training log. Older runs do not say, and get the day that they ran."""
    ends = {}
    for version in registry.versions() if registry.aliases() else []:
        recorded = registry.client.get_run(str(version.run_id)).data.params.get("data.last_day")
        created = datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).date()
        ends[int(version.version)] = date.fromisoformat(recorded) if recorded else created
    return ends
