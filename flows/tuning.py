"""A search for better settings. It registers nothing."""

import hashlib
import itertools
import json
import math
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path

from prefect import flow

from fmpipe.flows.features import Features, built_features
from fmpipe.flows.stages import stage, warn
from fmpipe.job import Job
from fmpipe.models.catalog import notices, settings_for
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import Run
from fmpipe.results import TuneResult
from fmpipe.runtime import progress
from fmpipe.storage.workspace import Workspace
from fmpipe.training.loop import ValidationPoint
from fmpipe.training.trainer import train_bundle
from fmpipe.training.tuning import Changes, Search

DEFAULT_TRIALS = 20


@stage
def try_settings(search: Search, features: Features, parent: Run, deadline: float) -> None:
    name = f"trial {len(search.study.trials) + 1}"

    def fit(job: Job, watch: Callable[[ValidationPoint], None]) -> None:
        with features.run(parent.registry, job, name, parent) as run, progress.about(name):

            def on_validation(point: ValidationPoint) -> None:
                run.log_validation(point)
                watch(point)

            rendezvous = parent.registry.workspace.rendezvous(job.name)
            train_bundle(
                job, features.spec, features.encoding(), features.arrays_folder, on_validation, None, rendezvous
            )

    search.attempt(fit, deadline)


@flow(name="tune", flow_run_name="tune {job.name}", persist_result=False)
def tune(
    job: Job, workspace: Path, trials: int | None = None, minutes: float | None = None, as_of: date | None = None
) -> TuneResult:
    """Add trials to the search for this job and data, until either budget is spent."""
    registry = Registry(Workspace(workspace), job.name)
    with registry.workspace.lock(f"tuning-{job.name}"), built_features(job, registry.workspace, as_of) as features:
        warnings = warn(notices(job.model) + features.warnings)
        registry.workspace.folder("tuning")
        search = Search(job, registry.workspace.sqlite(f"tuning/{job.name}.db"), _study_name(job, features))
        deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
        with features.run(registry, job, "tune") as parent:
            for _ in itertools.islice(itertools.count(), trials or (DEFAULT_TRIALS if minutes is None else None)):
                try_settings(search, features, parent, deadline)
                if time.monotonic() > deadline:
                    break
    loss, changes = search.best()
    return TuneResult(
        model=job.model.name,
        completed=search.count("COMPLETE"),
        pruned=search.count("PRUNED"),
        failed=search.count("FAIL"),
        loss=loss,
        settings=changes,
        toml=_as_toml(job.model.name, changes),
        warnings=warnings,
    )


def _study_name(job: Job, features: Features) -> str:
    """Trials can be compared, and so resumed, only under the same data, features and starting settings."""
    spec = features.spec.model_dump(exclude={"events": {"path", "sql", "tables"}, "output": True})
    same = [spec, features.facts["fingerprint"], settings_for(job.model), job.train]
    return f"{job.model.name}-{hashlib.sha256(str(same).encode()).hexdigest()[:16]}"


def _as_toml(model: str, changes: Changes) -> str:
    """JSON writes numbers, booleans, plain words and lists of them as TOML does."""
    sections = {f"model.{model}": changes["model"], "train": changes["train"]}
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        for name, keys in sections.items()
        if keys
    )
