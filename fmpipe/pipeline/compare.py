"""Training several models on one dataset, and registering the best as `@challenger`."""

import re
import time
from datetime import date

from fmpipe.evaluation.bootstrap import intervals
from fmpipe.inference.bundle import Bundle
from fmpipe.job import Job
from fmpipe.models.catalog import with_model
from fmpipe.pipeline.findings import model_warnings
from fmpipe.pipeline.train import Fitted, cached_dataset, evaluate_and_register, fit_model, training_run
from fmpipe.registry.tracking import Run
from fmpipe.reports.parts import markdown
from fmpipe.reports.shared_parts import (
    leaderboard,
)
from fmpipe.reports.views import logged
from fmpipe.results import CompareResult, LeaderboardRow, SplitMetrics
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.session import Dataset
from fmpipe.storage import cache
from fmpipe.storage.workspace import Workspace
from fmpipe.targets.catalog import OBJECTIVES
from fmpipe.training.loop import selection_loss


def compare(
    job: Job,
    workspace: Workspace,
    models: list[str] | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
) -> CompareResult:
    """Train each of `models`, or else all that suit the job, and register the best by validation as the challenger."""
    rows, fitted, failed = list[LeaderboardRow](), dict[str, Fitted](), dict[str, str]()
    with cached_dataset(job, workspace, as_of, runner) as (dataset, scratch):
        warnings = runner.warn(dataset.warnings)
        with training_run(job, workspace, dataset, "compare", runner) as parent:
            for name in dict.fromkeys(models or dataset.task.target.models):
                try:
                    own_job = with_model(job, name)
                    with training_run(own_job, workspace, dataset, name, runner, parent) as run, progress.about(name):
                        fitted[name] = runner.step("fit-model", fit_model, own_job, dataset, run, scratch)
                        rows.append(runner.step("measure-model", _measure, own_job, fitted[name], dataset, run))
                except Exception as error:  # the other models go on
                    failed[name] = str(error) if isinstance(error, UserError) else repr(error)
            if not rows:
                raise UserError("No model could be trained. " + " ".join(f"{n}: {why}" for n, why in failed.items()))
            criterion = OBJECTIVES[job.target.kind].criterion
            rows.sort(key=lambda row: selection_loss(row.metrics.valid, job.train, criterion))
            run = Run(parent.registry, rows[0].run_id)
            evaluation, _, version, _ = evaluate_and_register(job, fitted[rows[0].model], dataset, run, scratch, runner)
            warnings = warnings + runner.warn(model_warnings(dataset, evaluation) + run.artifact_warnings())
            parent.log_json("leaderboard.json", {row.model: row.model_dump() for row in rows})
        for each in fitted.values():
            cache.discard(each.checkpoints)
    runner.show_markdown(f"{job.name}-leaderboard", markdown([leaderboard(rows)]))
    result = CompareResult(
        winner=rows[0].model,
        version=version,
        run_id=parent.id,
        rows=dataset.rows,
        leaderboard=rows,
        rules=evaluation.drift.rules,
        failed=failed,
        warnings=warnings,
    )
    return logged(runner, result)


def _measure(job: Job, fitted: Fitted, dataset: Dataset, run: Run) -> LeaderboardRow:
    bundle, arrays = Bundle.load(fitted.bundle, job.train.device), dataset.arrays
    objective, weights = bundle.manifest.objective, bundle.network.network.parameters() if bundle.network else ()
    splits, began = {split: arrays.rows(split) for split in ("valid", "test")}, time.perf_counter()
    scored = {split: (bundle.predict(arrays, rows), arrays.truth(rows)) for split, rows in splits.items()}
    rate = sum(map(len, splits.values())) / (time.perf_counter() - began)
    row = LeaderboardRow(
        model=job.model.name,
        run_id=run.id,
        metrics=SplitMetrics(**{split: objective.metrics(*found) for split, found in scored.items()}),
        intervals={split: intervals(objective, *found) for split, found in scored.items()},
        parameters=sum(weight.numel() for weight in weights) + _leaves(bundle),
        epochs=round(fitted.epochs, 2),
        fit_seconds=fitted.seconds,
        rows_per_second=rate,
    )
    run.log_metrics(row.metrics.model_dump() | row.model_dump(include={"parameters", "rows_per_second"}))
    return row


def _leaves(bundle: Bundle) -> int:
    return sum(int(count) for text in bundle.trees.values() for count in re.findall(r"(?m)^num_leaves=(\d+)", text))
