"""Measuring the drift and quality of those scored days that are new or may have changed."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache

from fmpipe.evaluation.drift_baseline import Measurement
from fmpipe.events.row_cache import Notes
from fmpipe.inference.bundle import read_manifest
from fmpipe.job import Job, Split, Target
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.days import kept_days, listed
from fmpipe.pipeline.questions import changed_keys, stored_spec
from fmpipe.queries.task import Task
from fmpipe.registry.store import Registry
from fmpipe.runtime import progress
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.scoring.columns import stored_targets
from fmpipe.scoring.monitoring_table import (
    Entry,
    entries_of,
)
from fmpipe.scoring.quality import measure_quality
from fmpipe.scoring.score_table import (
    damaged_days,
    day_file,
    day_versions,
    readable_metadata,
    scored_days,
    table_of,
    version_of,
)
from fmpipe.session import Session
from fmpipe.storage import files
from fmpipe.tasks import task_of

OPEN_DAYS = 90
"""For this many days after its horizon a day is measured again, since its labels may still change."""


@dataclass
class Measured:
    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    complete: list[tuple[Notes, dict[date, str]]] = field(default_factory=list)
    """The days whose quality was measured, each with the version of its scores."""

    def remember(self, table: list[Entry]) -> None:
        """Note these days as measured, so that an incremental run skips them while nothing of theirs changes."""
        for notes, versions in self.complete:
            notes.add(_with_entries(versions, table))


def measure_days(session: Session, job: Job, registry: Registry, before: list[Entry], as_of: date | None) -> Measured:
    """Measure the days that are new, still open, or scored again since the monitoring table `before` was written."""
    table, own_file = table_of(job, registry.workspace), registry.workspace.monitoring_table(job.name)
    days, known = [day for day in scored_days(table) if not as_of or day <= as_of], {entry.day for entry in before}
    days = kept_days(days, days, job.retention.monitoring)
    metadata = readable_metadata(table, days)

    def is_due(day: date) -> bool:
        targets = map(Target.model_validate_json, stored_targets(metadata[day]).values())
        wait = timedelta(OPEN_DAYS) + max(target.waits(-1) for target in targets)
        return (
            day not in known
            or day >= days[-1] - wait
            or files.modified(day_file(table, day)) > files.modified(own_file)
        )

    due = list(filter(is_due, metadata))
    damaged = damaged_days(table, [day for day in days if day in due or day not in metadata])
    by_target, measured = defaultdict[str, dict[date, dict[str, str]]](dict), Measured(warnings=list(damaged.values()))
    for day in (day for day in due if day not in damaged):
        by_target[str(stored_targets(metadata[day]))][day] = metadata[day]
    with progress.stage("Monitoring"):
        for own in by_target.values():
            _measure_one_target(session, job, registry, own, before, measured, as_of)
    return measured


def _measure_one_target(
    session: Session,
    job: Job,
    registry: Registry,
    metadata: dict[date, dict[str, str]],
    before: list[Entry],
    measured: Measured,
    as_of: date | None,
) -> None:
    """Add to `measured` days that were scored for one target, with the labels that their model defines."""
    workspace, days, quality = registry.workspace, list(metadata), dict[date, list[Measurement]]()
    table = table_of(job, workspace)
    with workspace.scratch() as scratch:
        local = cache(lambda day: files.local_file(day_file(table, day), day_file(scratch, day)))
        try:
            version = _version_for(registry, list(metadata.values()))
            manifest = read_manifest(session.runner.step("fetch-model", registry.download, version, scratch))
            task = _reading_labels(manifest.spec.reading(job))
            ahead = None if task.treatments else task.target.settles_within
            notes = None if ahead is None else session.notes(task, "measured", as_of, ahead)
            versions = {day: f"{own} {job.monitor}" for day, own in day_versions(table, days).items()}
            if days := sorted(set(days) - set(notes.valid(_with_entries(versions, before)) if notes else ())):
                with session.load(task, as_of, task.labels_reach(days[0])) as logs:
                    quality = measure_quality(logs, task, manifest, {day: local(day) for day in days})
                if notes:  # a day whose labels are not complete yet may become so through any later event
                    measured.complete.append((notes, {day: versions[day] for day in quality}))
        except (UserError, Damaged) as error:  # the scored data may lack columns that labels are made from
            measured.warnings.append(f"Realised quality was not measured for {listed(days)}: {error}")
        for day in days:
            measured.entries += entries_of(local(day), day, quality.get(day, []), job.monitor)


def _reading_labels(spec: DataSpec) -> Task:
    """Return the task with which to read the labels. Where scoring reads them too, both share one cache."""
    task, target = task_of(spec), spec.target
    return task.with_spec(
        split=Split(), scoring=task.sampler.has_history and not (target.horizon or target.weight or spec.treatment)
    )


def _with_entries(versions: dict[date, str], table: list[Entry]) -> dict[date, str]:
    """Add each day's rows of the monitoring table, so that a table from a backup is measured again."""
    rows = defaultdict[date, list[str]](list)
    for entry in (entry for entry in table if entry.day in versions):
        rows[entry.day].append(entry.model_dump_json())
    return {day: f"{version} {sorted(rows[day])}" for day, version in versions.items()}


def _version_for(registry: Registry, metadata: list[dict[str, str]]) -> int:
    """Return a version with the target of these days: the last that scored one and still exists, or the champion."""
    scorers = list(dict.fromkeys(map(version_of, reversed(metadata))))
    if version := next(filter(registry.exists, scorers), None):
        return version
    champion = registry.resolve(None)
    heads = stored_spec(registry, champion).heads
    for name, target in stored_targets(metadata[0]).items():
        spec = heads.get(name)
        if not spec or changed_keys(spec.model_copy(update={"target": Target.model_validate_json(target)}), spec):
            raise UserError(f"version {scorers[0]} has been deleted, and the champion has another target.")
    return champion
