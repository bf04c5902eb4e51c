"""Tasks that more than one flow has."""

from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import ParamSpec, TypeVar

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from fmpipe.job.data_spec import DataSpec
from fmpipe.registry.store import Registry
from fmpipe.runtime import progress
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.events import loading
from fmpipe.warehouse.events.needed_rows import NeededRows

P = ParamSpec("P")
R = TypeVar("R")


def stage(function: Callable[P, R]) -> Task[P, R]:
    """A task that always runs: its arguments are paths, whose content a cache key would not see."""
    return task(name=function.__name__.replace("_", "-"), cache_policy=NO_CACHE, persist_result=False)(function)


def warn(warnings: list[str]) -> list[str]:
    """Put warnings into the run's log, and hand them back for its result."""
    for warning in warnings:
        get_run_logger().warning(warning)
    return warnings


@stage
def load_events(
    warehouse: Warehouse, spec: DataSpec, as_of: date | None, needed: NeededRows | None = None
) -> loading.EventLog:
    with progress.stage("Reading events"):
        return loading.load_events(warehouse, spec, as_of, needed)


@stage
def fetch_model(registry: Registry, version: int, folder: Path) -> Path:
    return registry.download(version, folder)
