"""Several models on one set of features, and the best of them as `@challenger`."""

import time
from datetime import date
from pathlib import Path

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from fmpipe.evaluation.bootstrap import intervals
from fmpipe.flows.artifacts import artifact_key, markdown
from fmpipe.flows.features import Features, built_features
from fmpipe.flows.stages import stage, warn
from fmpipe.flows.training import Fitted, evaluate_model, fit_model, register_model, write_report
from fmpipe.inference.bundle import Bundle
from fmpipe.job import Job
from fmpipe.models.catalog import CATALOG, with_model
from fmpipe.objectives.metrics import measure
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import Run
from fmpipe.reports.views import leaderboard
from fmpipe.results import CompareResult, LeaderboardRow, SplitMetrics
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.storage import cache
from fmpipe.storage.workspace import Workspace
from fmpipe.training.loop import selection_loss


@stage
def measure_model(job: Job, fitted: Fitted, features: Features, run: Run) -> LeaderboardRow:
    model, arrays = Bundle.load(fitted.bundle, job.train.device).predictor, features.arrays()
    splits, began = {split: arrays.rows(split) for split in ("valid", "test")}, time.perf_counter()
    scored = {split: (model.predict(arrays, rows), arrays.truth(rows)) for split, rows in splits.items()}
    rate = sum(map(len, splits.values())) / (time.perf_counter() - began)
    standing = LeaderboardRow(
        model=job.model.name,
        run_id=run.id,
        metrics=SplitMetrics(**{split: measure(model.objective, *found) for split, found in scored.items()}),
        intervals={split: intervals(model.objective, *found) for split, found in scored.items()},
        parameters=sum(weight.numel() for weight in model.network.parameters()),
        epochs=round(fitted.epochs, 2),
        fit_seconds=fitted.seconds,
        rows_per_second=rate,
    )
    run.log_metrics(standing.metrics.model_dump() | standing.model_dump(include={"parameters", "rows_per_second"}))
    return standing


@flow(name="compare", flow_run_name="compare {job.name}", persist_result=False)
def compare(job: Job, workspace: Path, models: list[str] | None = None, as_of: date | None = None) -> CompareResult:
    """Train each of `models`, or else all, and register the best by validation as the challenger."""
    registry = Registry(Workspace(workspace), job.name)
    with built_features(job, registry.workspace, as_of) as features:
        warnings, standings, models_fitted, failed = warn(features.warnings), [], {}, {}
        with features.run(registry, job, "compare") as parent:
            for name in dict.fromkeys(models or CATALOG):
                try:
                    entrant = with_model(job, name)
                    with features.run(registry, entrant, name, parent) as run, progress.about(name):
                        fitted = fit_model(entrant, features, run)
                        standings.append(measure_model(entrant, fitted, features, run))
                        models_fitted[name] = fitted
                except Exception as error:  # one model's failure must not cost the others
                    failed[name] = str(error) if isinstance(error, UserError) else repr(error)
            if not standings:
                raise UserError("No model could be trained. " + " ".join(f"{n}: {why}" for n, why in failed.items()))
            standings.sort(key=lambda standing: selection_loss(standing.metrics.valid, job.train))
            best, run = models_fitted[standings[0].model], Run(registry, standings[0].run_id)
            found = evaluate_model(best, features, job.train.device, run)
            version = register_model(run, best.bundle, features.scratch)
            write_report(best, found, features, run, version)
            parent.log_json("leaderboard.json", {standing.model: standing.model_dump() for standing in standings})
        for fitted in models_fitted.values():
            cache.discard(fitted.checkpoints)
    create_markdown_artifact(markdown([leaderboard(standings)]), key=artifact_key(job.name, "leaderboard"))
    return CompareResult(
        winner=standings[0].model,
        version=version,
        run_id=parent.id,
        rows=features.rows,
        leaderboard=standings,
        failed=failed,
        warnings=warnings,
    )
