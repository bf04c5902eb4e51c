"""Searching for better settings of a job's model. Nothing is registered."""

import hashlib
import itertools
import math
import time
from collections.abc import Callable
from datetime import date
from functools import partial

import tomlkit

from fmpipe.job import Job
from fmpipe.models.catalog import notices, settings_for
from fmpipe.pipeline.fit import fit
from fmpipe.pipeline.prepare import Dataset, cached_dataset
from fmpipe.pipeline.train import training_run
from fmpipe.queries.kinds import kind_of
from fmpipe.registry.tracking import Run
from fmpipe.results import TuneResult
from fmpipe.runtime import progress
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.storage.workspace import Workspace
from fmpipe.training.loop import ValidationPoint
from fmpipe.training.tuning import Search

DEFAULT_TRIALS = 20

_NAMED_BY = {
    "events": "entity time id known_at timezone time_format encoding delimiter decimal skip_rows",
    "target": "kind column as_of weight group aggregate horizon every active_within label_delay when_null",
    "habits": "signs gained",
}
"""The keys in a study's name, in order. They are listed, so that a new key renames no stored study."""


def tune(
    job: Job,
    workspace: Workspace,
    trials: int | None = None,
    minutes: float | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
) -> TuneResult:
    """Add trials to the search for this job and data, until either budget is spent."""
    with workspace.lock(f"tuning-{job.name}"), cached_dataset(job, workspace, as_of, runner) as (dataset, _):
        warnings = runner.warn(notices(job.model) + dataset.warnings)
        workspace.folder("tuning")
        search = Search(job, workspace.sqlite(f"tuning/{job.name}.db"), _study_name(job, dataset))
        deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
        with training_run(job, workspace, dataset, "tune", runner) as parent:
            for _trial in itertools.islice(itertools.count(), trials or (DEFAULT_TRIALS if minutes is None else None)):
                fit_trial = partial(_fit_trial, f"trial {len(search.study.trials) + 1}", dataset, parent, runner)
                runner.step("try-settings", search.attempt, fit_trial, deadline)
                if time.monotonic() > deadline:
                    break
    loss, changes = search.best()
    sections = {"model": changes["model"] and {job.model.name: changes["model"]}, "train": changes["train"]}
    return TuneResult(
        model=job.model.name,
        completed=search.count("COMPLETE"),
        pruned=search.count("PRUNED"),
        failed=search.count("FAIL"),
        loss=loss,
        settings=changes,
        toml=tomlkit.dumps({name: keys for name, keys in sections.items() if keys}),
        warnings=warnings,
    )


def _fit_trial(
    name: str, dataset: Dataset, parent: Run, runner: Runner, job: Job, watch: Callable[[ValidationPoint], None]
) -> None:
    workspace = parent.registry.workspace
    with training_run(job, workspace, dataset, name, runner, parent) as run, progress.about(name):

        def on_validation(point: ValidationPoint) -> None:
            run.log_validation(point)
            watch(point)

        alone = job.model_copy(update={"model": job.model.model_copy(update={"blend": False})})
        fit(alone, dataset, on_validation, rendezvous=workspace.rendezvous(job.name))


def _study_name(job: Job, dataset: Dataset) -> str:
    """Hash the data, the features and the starting settings: trials can be compared only if all three are the same."""
    sections = {"events", "sql", "features", "target", "split", "window", "candidates", "cell_formats", "scoring"}
    whole = dataset.spec.model_dump(include=sections, exclude={"candidates": {"table"}})
    spec = whole | {section: {key: whole[section][key] for key in keys.split()} for section, keys in _NAMED_BY.items()}
    spec["events"] |= {key: days for key in ("outages", "closures") if (days := whole["events"][key])}
    later = [
        job.train.loss != "auto" and job.train.loss,
        dataset.spec.target.of,
        job.target.item and (job.target.item, job.target.top_k, job.target.repeat, job.train.negatives),
        job.train.model_dump(
            include={"warmup_steps", "max_gradient_norm", "start_at_base_rate"}, exclude_defaults=True
        ),
        [table.columns for table in kind_of(dataset.spec).related],
    ]
    same = [spec, dataset.log.fingerprint, settings_for(job.model), job.train, *filter(None, later)]
    return f"{job.model.name}-{hashlib.sha256(str(same).encode()).hexdigest()[:16]}"
