"""Noticing that a model answers another question than the job file asks, or than the champion before it."""

from fmpipe.inference.bundle_format import stored_manifest
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.storage.owner_locks import scratch_in

_TARGET_KEYS = (
    "kind",
    "column",
    "aggregate",
    "horizon",
    "as_of",
    "active_within",
    "of",
    "time",
    "item",
    "top_k",
    "repeat",
)


def name_of(version: int, is_champion: bool) -> str:
    return f"Version {version}, the champion," if is_champion else f"Version {version}"


def question_warnings(job: Job, model: DataSpec, version: int, is_champion: bool) -> list[str]:
    if not (changes := differences(model, job)):
        return []
    return [
        f"{name_of(version, is_champion)} answers another question than the job file: {changes} in "
        "the job file. Its scores mean what it was trained for. To change that, train a model and run `fmpipe "
        "promote --force --reason TEXT`."
    ]


def champion_warnings(job: Job, registry: Registry, version: int) -> list[str]:
    """Return `question_warnings` for a version that is not loaded, or why it cannot be read."""
    try:
        return question_warnings(job, stored_spec(registry, version), version, is_champion=True)
    except (Damaged, UserError) as error:
        return [str(error)]


def stored_spec(registry: Registry, version: int) -> DataSpec:
    """Return a version's data spec, without importing torch."""
    with scratch_in() as folder:
        return DataSpec.model_validate(stored_manifest(registry.download(version, folder))["definition"])


def differences(old: DataSpec, new: DataSpec | Job) -> str:
    """Describe the keys in which two questions differ, or return an empty text."""
    before, after = _question(old), _question(new)
    return "; ".join(
        f"{key} is {before[key]!r} for it, and {after[key]!r}"
        for key in before
        if _plain(before[key]) != _plain(after[key])
    )


def _question(spec: DataSpec | Job) -> dict[str, object]:
    keys = {f"target.{key}": getattr(spec.target, key) for key in _TARGET_KEYS}
    return keys | {"target.when_null": spec.target.when_null or "fill", "events.entity": spec.events.entity}


def _plain(value: object) -> str:
    """Return a value without the spacing that does not change a question."""
    return "".join(str(value).split())
