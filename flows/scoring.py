"""Days of scores from one model version."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from prefect import flow
from prefect.runtime import flow_run

from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.flows.cluster import warehouse_for
from fmpipe.flows.stages import fetch_model, load_events, stage, warn
from fmpipe.inference.bundle import Bundle, read_manifest
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.registry.store import Registry
from fmpipe.results import ScoreResult
from fmpipe.runtime import progress
from fmpipe.scoring.days import check_dated, days_to_score, in_sample_warnings, rounds, stale_warnings
from fmpipe.scoring.publishing import FailedCheck, Publisher
from fmpipe.scoring.score_table import table_of
from fmpipe.scoring.sharded import predict_in_shards
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.events.loading import EventLog
from fmpipe.warehouse.events.needed_rows import NeededRows
from fmpipe.warehouse.features import encoder
from fmpipe.warehouse.queries import building
from fmpipe.warehouse.queries.day_fingerprints import day_fingerprints


@dataclass(frozen=True)
class Scorer:
    """A version, and today's events as its own definition reads them."""

    job: Job
    version: int
    bundle: Path
    spec: DataSpec
    warehouse: Warehouse
    log: EventLog

    def score(self, days: list[date], table: Location) -> ScoreResult:
        """A table without time has no days. A day that fails its checks does not keep the others from being written."""
        rows, failures = 0, list[str]()
        parts = rounds(days, self.spec) if self.spec.events.time else [[]]
        for done, part in enumerate(parts):
            progress.report("Scoring", done, len(parts))
            encode_days(self, part)
            written, failed = write_scores(self, part, table)
            rows, failures = rows + written, failures + failed
        progress.report("Scoring", 1, 1)
        if failures:
            more = f" {len(failures) - 1} more days failed their checks." if failures[1:] else ""
            raise FailedCheck(f"{failures[0]} What was there before is unchanged.{more}")
        trained = in_sample_warnings(days, read_manifest(self.bundle).spec, self.version)
        warnings = self.log.warnings + stale_warnings(days, self.log) + trained
        return ScoreResult(rows=rows, dates=days, version=self.version, path=table, warnings=warnings)


@contextmanager
def scorer(job: Job, registry: Registry, version: int, first: date | None, as_of: date | None) -> Iterator[Scorer]:
    """For the days from `first` on, or by default the newest."""
    with registry.workspace.scratch() as scratch:
        bundle = fetch_model(registry, version, scratch)
        manifest = read_manifest(bundle)
        spec, needed = manifest.spec.reading(job).for_scoring(), NeededRows.of(manifest.encoding, first)
        with warehouse_for(job, scratch, spec) as warehouse:
            yield Scorer(job, version, bundle, spec, warehouse, load_events(warehouse, spec, as_of, needed))


@stage
def encode_days(ready: Scorer, days: list[date]) -> None:
    building.build_day_queries(ready.warehouse, ready.spec, min(days, default=None), max(days, default=None))
    encoder.write_arrays(ready.warehouse, read_manifest(ready.bundle).encoding)


@stage
def write_scores(ready: Scorer, days: list[date], table: Location) -> tuple[int, list[str]]:
    """The rows written, and why any day was not."""
    device, workers = ready.job.train.scoring_device, ready.warehouse.workers
    bundle, profile = Bundle.load(ready.bundle, device), DriftBaseline.load(ready.bundle)
    made = predict_in_shards(workers, ready.bundle, device, ready.warehouse.arrays) if workers else None
    publisher = Publisher(bundle, profile, ready.spec, ready.version, ready.warehouse, table, made)
    prints = day_fingerprints(ready.warehouse, ready.spec, days)
    rows, failures, stamps = 0, [], {"run": str(flow_run.id), "model": f"{ready.job.name}/{ready.version}"}
    for day in days or (None,):
        try:
            rows += publisher.publish(
                day, stamps | {"input_fingerprint": prints[day] if day else ready.log.fingerprint}
            )
        except FailedCheck as failure:
            failures.append(str(failure))
    return rows, failures


def shadow(job: Job, registry: Registry, scored: ScoreResult, as_of: date | None) -> list[str]:
    """Score the same days with the challenger, if the job asks for it. Its faults are only warnings."""
    if not (job.promotion.shadow and (scored.dates or scored.rows) and (rival := registry.rival())):
        return []
    try:
        with scorer(job, registry, rival, min(scored.dates, default=None), as_of) as ready:
            ready.score(scored.dates, registry.workspace.shadow(job.name))
    except Exception as error:
        return [f"Version {rival} could not be scored in the shadow: {error}"]
    return []


@flow(name="score", flow_run_name="score {job.name}", persist_result=False)
def score(
    job: Job,
    workspace: Path,
    first: date | None = None,
    last: date | None = None,
    version: int | None = None,
    as_of: date | None = None,
) -> ScoreResult:
    """Score the days from `first` to `last` with `version`; by default the newest day, with the champion."""
    registry = Registry(Workspace(workspace), job.name)
    with scorer(job, registry, registry.resolve(version), first, as_of) as ready:
        spec = ready.spec
        check_dated(spec, first)
        first = first or (as_of if spec.per_entity else None)
        days = days_to_score(first, last, spec, ready.log) if spec.events.time else []
        scored = ready.score(days, table_of(job, registry.workspace))
    warnings = scored.warnings + ([] if version else shadow(job, registry, scored, as_of))
    return scored.model_copy(update={"warnings": warn(warnings)})
