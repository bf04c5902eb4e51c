"""The challenger against the champion, and going back to an earlier champion."""

from dataclasses import asdict, replace
from datetime import date
from pathlib import Path

from prefect import flow

from fmpipe.evaluation import gate
from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.evaluation.evaluate import baseline_of_refit
from fmpipe.flows.cluster import warehouse_for
from fmpipe.flows.features import Features, built_features
from fmpipe.flows.stages import fetch_model, load_events, stage
from fmpipe.flows.training import register_model
from fmpipe.inference.bundle import read_manifest
from fmpipe.inference.devices import choose_device
from fmpipe.job import Job, Split
from fmpipe.job.data_spec import DataSpec
from fmpipe.registry import champion_history
from fmpipe.registry.store import CHAMPION, Registry
from fmpipe.registry.tracking import tracked
from fmpipe.results import PromoteResult
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.storage.workspace import Workspace
from fmpipe.training.trainer import refit_bundle
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.features import encoder
from fmpipe.warehouse.queries import building


@flow(name="promote", flow_run_name="promote {job.name}", persist_result=False)
def promote(
    job: Job, workspace: Path, as_of: date | None = None, forced_because: str | None = None, approved: bool = False
) -> PromoteResult:
    """Make the challenger the champion if it is better, or if a reason to force it is given."""
    registry = Registry(Workspace(workspace), job.name)
    # MLflow has no compare-and-set, so the lock spans reading the aliases and moving one.
    with registry.workspace.lock(f"promotion-{job.name}"), registry.workspace.scratch() as scratch:
        challenger, champion = registry.challenger(), registry.aliases().get(CHAMPION)
        if not registry.rival():
            reason = f"Version {challenger} is already the champion" + (
                "." if challenger == champion else f", refitted as version {champion}."
            )
            return PromoteResult(promoted=False, champion=champion, challenger=challenger, reason=reason)
        if forced_because:
            fetch_model(registry, challenger, scratch)  # which refuses a damaged one
            verdict = gate.Verdict(True, f"Forced: {forced_because}")
        else:
            verdict = _judge(job, registry, challenger, champion, as_of, scratch)
        if verdict.better and job.promotion.mode == "manual" and not (forced_because or approved):
            waiting = "promotion.mode is 'manual': to accept it, run `fmpipe promote --approve`."
            verdict = replace(verdict, better=False, reason=f"{verdict.reason} {waiting}")
        winner = challenger
        if verdict.better and job.promotion.refit and not forced_because:
            winner = _refit(job, registry, challenger, as_of, scratch / "refit")
            verdict = replace(verdict, reason=f"{verdict.reason} Version {winner} is it, refitted on all labels.")
        if registry.aliases().get(CHAMPION) != champion:
            verdict = replace(verdict, better=False, reason="@champion was moved meanwhile. Promote again.")
        facts = asdict(verdict)
        champion = winner if facts.pop("better") else registry.aliases().get(CHAMPION)
        return record_decision(
            registry, PromoteResult(promoted=verdict.better, champion=champion, challenger=challenger, **facts)
        )


@flow(name="rollback", flow_run_name="rollback {job.name}", persist_result=False)
def rollback(job: Job, workspace: Path, steps: int = 1, reason: str | None = None) -> PromoteResult:
    """Make an earlier champion the champion again."""
    registry = Registry(Workspace(workspace), job.name)
    with registry.workspace.lock(f"promotion-{job.name}"):
        return roll_back(registry, steps, reason)


record_decision = stage(champion_history.record_decision)
roll_back = stage(champion_history.roll_back)


def _judge(
    job: Job, registry: Registry, challenger: int, champion: int | None, as_of: date | None, scratch: Path
) -> gate.Verdict:
    """A refit has learned from the rows that it would be judged on, so the version it was made from stands in."""
    if champion_history.ROLLED_BACK in registry.tags(challenger):
        return gate.Verdict(False, "It was rolled back. To promote it again, use --force --reason TEXT.")
    ours = fetch_model(registry, challenger, scratch / "challenger")
    if not champion:
        return compare(_contestant(job, ours, None, as_of), None, job)
    stand_in = registry.original_of(champion)
    theirs = fetch_model(registry, stand_in, scratch / "champion")
    if refusal := gate.other_target(ours, theirs):
        return refusal
    later = gate.later_split(ours, theirs)
    first = _contestant(job, ours, later, as_of)
    try:
        second = _contestant(job, theirs, later, as_of)
    except UserError as error:
        return gate.incomparable(f"the champion cannot read today's data ({str(error).rstrip('.')})")
    verdict = compare(first, second, job)
    return replace(verdict, evidence=verdict.evidence | {"against_version": stand_in})


def _contestant(job: Job, bundle: Path, split: Split | None, as_of: date | None) -> gate.ComparedModel:
    spec = read_manifest(bundle).spec.reading(job)
    spec = spec.model_copy(update={"split": split or spec.split})
    with warehouse_for(job, bundle.parent / "warehouse", spec) as warehouse:
        load_events(warehouse, spec, as_of)
        encode_tests(warehouse, spec, bundle)
    return gate.ComparedModel(bundle, warehouse)


@stage
def encode_tests(warehouse: Warehouse, spec: DataSpec, bundle: Path) -> None:
    building.build_test_queries(warehouse, spec)
    encoder.write_arrays(warehouse, read_manifest(bundle).encoding)


@stage
def compare(challenger: gate.ComparedModel, champion: gate.ComparedModel | None, job: Job) -> gate.Verdict:
    with progress.stage("Comparing"):
        return gate.judge(challenger, champion, job.promotion, job.train.scoring_device)


def _refit(job: Job, registry: Registry, version: int, as_of: date | None, scratch: Path) -> int:
    original = fetch_model(registry, version, scratch / "original")
    spec = read_manifest(original).spec.reading(job)
    with (
        built_features(job, registry.workspace, as_of, refit=spec) as features,
        tracked(registry, f"refit of version {version}", {}) as run,
    ):
        run.log_json("data.json", {key: str(value) for key, value in features.facts.items()})
        run.log_metrics({"rows": features.rows.model_dump()})
        return register_model(run, refit_model(original, version, features, job.train.scoring_device), scratch, version)


@stage
def refit_model(original: Path, version: int, features: Features, device: str) -> Path:
    manifest = read_manifest(original)
    checkpoints = features.checkpoints(manifest.model, manifest, choose_device(device))
    bundle = refit_bundle(
        manifest, version, features.spec, features.encoding(), features.arrays_folder, device, checkpoints
    )
    folder = bundle.save(features.scratch / "bundle")
    baseline_of_refit(bundle, features.arrays(), DriftBaseline.load(original)).save(folder)
    return folder
