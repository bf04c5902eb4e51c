"""Searching for better settings of a job's model. Nothing is registered."""

import hashlib
import itertools
import json
import math
import time
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any

import tomlkit
from pydantic import BaseModel

from fmpipe.job import Job
from fmpipe.job.data_spec import TODAYS_KEYS
from fmpipe.models.catalog import notices, settings_for
from fmpipe.pipeline.fit import fit
from fmpipe.pipeline.train import cached_dataset, training_run
from fmpipe.registry.tracking import Run
from fmpipe.results import TuneResult
from fmpipe.runtime import progress
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.session import Dataset
from fmpipe.storage.workspace import Workspace
from fmpipe.training.loop import ValidationPoint
from fmpipe.training.tuning import Search, rename_study

DEFAULT_TRIALS = 20

_KEYS_IN_FORMAT_1 = {
    "events": "entity time id known_at timezone time_format encoding delimiter decimal skip_rows",
    "target": "kind column as_of weight group aggregate horizon every active_within label_delay when_null",
    "cell_formats": "signs gained",
}
_LEFT_OUT_IN_FORMAT_1 = {"loss", "negatives", "warmup_steps", "max_gradient_norm", "start_at_base_rate"}
_LEFT_OUT_IN_FORMAT_1 |= {"summary_dropout", "basket_dropout", "half_life", "minutes"}
_DEFAULTS_IN_FORMAT_1 = {"deep_sizes": [128, 64], "lstm_size": 64, "attention_size": 64}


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
        storage, name = workspace.sqlite(f"tuning/{job.name}.db"), _study_name(job, dataset)
        rename_study(storage, _name_in_format_1(job, dataset), name)
        search = Search(job, storage, name)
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
    """Hash the data, the features and the starting settings: trials can be compared only if all three are the same.

    Only keys that differ from their defaults count, so a new key renames no study. Nor does a move of the files.
    """
    places = {*TODAYS_KEYS, "sql", "tables", "incremental"} - {"outages", "closures"}
    ignored: dict[str, Any] = {
        "events": places,
        "related": {"__all__": places},
        "target": places,
        "treatment": places,
        "segments": True,
        "candidates": True,
        "output": True,
    }
    same = [
        dataset.spec.model_dump(mode="json", exclude=ignored, exclude_defaults=True),
        dataset.log.fingerprint,
        *(each.model_dump(mode="json", exclude_defaults=True) for each in (settings_for(job.model), job.train)),
    ]
    return f"{job.model.name}-2-{hashlib.sha256(json.dumps(same, sort_keys=True).encode()).hexdigest()[:16]}"


def _name_in_format_1(job: Job, dataset: Dataset) -> str:
    """Return the name under which 0.1.0 and 0.2.0 stored this search, which hashed how Python prints its settings."""

    given = job.model.model_fields_set
    settings, train = settings_for(job.model), job.train
    if job.model.name == "fm_lstm":
        settings = type(settings).model_validate(_DEFAULTS_IN_FORMAT_1 | settings.model_dump(exclude_unset=True))
    if "patience" not in train.model_fields_set or (job.target.item and train.patience == 2):
        train = train.model_copy(update={"patience": train.patience + 1})

    def printed(settings: BaseModel) -> str:
        keys = (f"{key}={value!r}" for key, value in settings if key not in _LEFT_OUT_IN_FORMAT_1)
        return f"{type(settings).__name__}({', '.join(keys)})"

    sections = {"events", "sql", "features", "target", "split", "window", "candidates", "cell_formats", "scoring"}
    newer = {"candidates": {"table"}, "split": {"valid_entities"}, "features": {"text"}}
    whole = dataset.spec.model_dump(include=sections, exclude=newer)
    whole |= {name: {key: whole[name][key] for key in keys.split()} for name, keys in _KEYS_IN_FORMAT_1.items()}
    whole["events"] |= {"outages": job.events.outages} if job.events.outages else {}
    whole["window"] = whole["window"] if "window" in given else 32
    later = [
        job.train.loss != "auto" and job.train.loss,
        dataset.spec.target.of,
        job.target.item and (job.target.item, job.target.top_k, job.target.repeat, job.train.negatives),
        job.train.model_dump(
            include={"warmup_steps", "max_gradient_norm", "start_at_base_rate"}, exclude_defaults=True
        ),
        [table.columns for table in dataset.task.related],
        [*dataset.spec.derived, *dataset.spec.features.text],
    ]
    spec = {"habits" if key == "cell_formats" else key: value for key, value in whole.items()}
    same = [repr(spec), repr(dataset.log.fingerprint), printed(settings), printed(train)]
    text = f"[{', '.join([*same, *map(repr, filter(None, later))])}]"
    return f"{job.model.name}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
