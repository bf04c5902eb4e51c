"""One training as an MLflow run: its parameters, curves and metrics, and the version that it registers."""

import hashlib
import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Metric, Param

from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.inference.bundle_format import VERSION_FILE, seal
from fmpipe.job import Job
from fmpipe.models.catalog import settings_for
from fmpipe.registry.packaging import save_pyfunc
from fmpipe.registry.retention import OWNER_LOCK_TAG, clean_up_runs, owner_lock_folder
from fmpipe.registry.store import BUNDLE, CHALLENGER, REPORT, Registry, ignoring
from fmpipe.runtime import progress
from fmpipe.scoring.monitoring_table import Entry
from fmpipe.storage.owner_locks import owner_lock
from fmpipe.training.loop import Stopped, ValidationPoint


@dataclass(frozen=True)
class Run:
    registry: Registry
    id: str

    def log_job(self, job: Job, facts: Mapping[str, Any]) -> None:
        """Log every setting of the job, defaults included, and `facts` about its data."""
        settings = job.model_dump(
            mode="json", exclude_none=True, exclude={"schedule", "promotion", "monitor", "retention"}
        )
        settings["model"] = {
            "name": job.model.name,
            "window": job.model.window,
            "blend": job.model.blends,
            **settings_for(job.model).model_dump(),
        }
        # Users' names are no parameter names.
        settings |= {name: str(settings[name]) for name in ("rules", "derived", "targets")}
        tables = (settings.get(name, {}) for name in ("events", "features", "population", "target", "treatment"))
        for section in (*tables, *settings["related"].values()):
            section.update({key: str(value) for key, value in section.items() if isinstance(value, dict)})
        self.log_params({**settings, **facts})

    def log_evaluation(self, found: DriftBaseline) -> None:
        """Log the metrics that a model stores. Rules and importance have users' names, so they go into files."""
        stored = found.model_dump(exclude={"tables"})
        self.log_metrics({**(stored["metrics"] or {}), "baseline": stored["baseline"] or {}})
        self.log_metrics({"targets": {name: own["metrics"] for name, own in stored["heads"].items()}})
        self.log_json("rules.json", {name: own["rules"] for name, own in stored["heads"].items()} or stored["rules"])
        self.log_json("importance.json", found.importance)

    def log_params(self, values: Mapping[str, Any]) -> None:
        params = [Param(key, str(value)) for key, value in _flatten(values).items()]
        self.registry.client.log_batch(self.id, params=params)

    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        now = int(time.time() * 1000)
        self.registry.client.log_batch(
            self.id, [Metric(key, value, now, step) for key, value in _flatten(metrics).items()]
        )

    def log_validation(self, point: ValidationPoint) -> None:
        metrics = {"epoch": point.epoch, "train_loss": point.train_loss, "valid": point.valid}
        self.log_metrics({point.curve: metrics}, point.step)

    def log_report(self, html: str) -> None:
        self.registry.client.log_text(self.id, html, REPORT)

    def log_json(self, name: str, content: dict[str, Any]) -> None:
        """Log a JSON file. Use it for values keyed by users' names, which MLflow would refuse as metric names."""
        self.registry.client.log_dict(self.id, content, name)

    def artifact_warnings(self) -> list[str]:
        """Warn if the run is in a database that other hosts may share, and its model on this host alone."""
        registry, place = self.registry, self.registry.client.get_run(self.id).info.artifact_uri
        if registry.embedded or registry.server or not place.startswith(("file:", "/")):
            return []
        return [
            f"MLflow's database is outside the workspace, but the model's files go to {place}, which only this host "
            "may see. Share that folder, use an MLflow server, or create the job's experiment with an s3:// artifact "
            "location before the first training."
        ]

    def register(self, bundle: Path, scratch: Path) -> int:
        """Register a new version as the challenger. The alias moves last, once all else is stored."""
        registry, client = self.registry, self.registry.client
        with progress.stage("Registering"):
            seal(bundle)
            client.log_artifacts(self.id, str(save_pyfunc(bundle, scratch)), "model")
        run = client.get_run(self.id)
        source = f"{run.info.artifact_uri}/model"
        with registry.workspace.lock(f"registry-{registry.name}"):
            with ignoring("RESOURCE_ALREADY_EXISTS"):
                client.create_registered_model(registry.name)
            version = int(client.create_model_version(registry.name, source, self.id).version)
            client.log_text(self.id, str(version), f"{BUNDLE}/{VERSION_FILE}")
            client.update_run(self.id, name=f"version {version}: {run.info.run_name}")
            client.set_tag(self.id, "fmpipe.version", version)
            registry.point(CHALLENGER, version)
            registry.back_up()
        return version


@contextmanager
def tracked(registry: Registry, name: str, tags: dict[str, str], parent: Run | None = None) -> Iterator[Run]:
    """Yield a run in the job's experiment. MLflow's global state is left alone, since a notebook may be using it."""
    client, tags = registry.client, tags | ({"mlflow.parentRunId": parent.id} if parent else {})
    experiment = _experiment(registry)
    clean_up_runs(registry, experiment)
    with owner_lock(owner_lock_folder(registry)) as own:
        run = Run(
            registry, client.create_run(experiment, tags=tags | {OWNER_LOCK_TAG: own.stem}, run_name=name).info.run_id
        )
        try:
            yield run
        except BaseException as error:
            # A cancellation arrives as a signal, whose error is no Exception.
            failed = isinstance(error, Exception) and not isinstance(error, Stopped)
            with suppress(MlflowException):  # the fault may be the registry's own; the next run tidies up
                client.set_terminated(run.id, "FAILED" if failed else "KILLED")
            raise
        client.set_terminated(run.id)
        own.unlink(missing_ok=True)


def log_monitoring(registry: Registry, entries: list[Entry], changed: list[Entry], report: str) -> str:
    """Log the `changed` entries to the job's monitoring run, or all to a new one. Return the run's id.

    A step is a day, counted from 1970.
    """
    client, experiment = registry.client, _experiment(registry)
    runs = client.search_runs([experiment], "tags.`fmpipe.monitoring` = 'true'", max_results=1)
    run = runs[0] if runs else client.create_run(experiment, tags={"fmpipe.monitoring": "true"}, run_name="monitoring")
    client.log_batch(run.info.run_id, list(map(_daily_metric, changed if runs else entries)))
    registry.log_text(run.info.run_id, report, REPORT)
    client.set_terminated(run.info.run_id)
    return run.info.run_id


def _daily_metric(entry: Entry) -> Metric:
    """Return an entry as a metric. Characters that MLflow refuses are replaced, and a hash keeps such names apart."""
    column = re.sub(r"[^\w -]", "_", entry.column)[:100]
    if column != entry.column:
        column += "-" + hashlib.sha256(entry.column.encode()).hexdigest()[:6]
    day = (entry.day - date(1970, 1, 1)).days
    return Metric(".".join(filter(None, [entry.measure, column])), entry.value, int(time.time() * 1000), day)


def _experiment(registry: Registry) -> str:
    """Return the id of the job's experiment. A deleted one is restored, since MLflow keeps its name reserved."""
    # Left to itself, a store without a server puts artifacts under the current folder.
    artifacts = (registry.workspace.root / "artifacts" / registry.name).as_uri() if registry.is_database else None
    client = registry.client
    if not (experiment := client.get_experiment_by_name(registry.name)):
        with ignoring("RESOURCE_ALREADY_EXISTS"):
            client.create_experiment(registry.name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        experiment = client.get_experiment_by_name(registry.name)
    assert experiment is not None
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
        logging.getLogger("fmpipe").warning("The MLflow experiment '%s' was deleted, and is restored.", registry.name)
    return experiment.experiment_id


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
