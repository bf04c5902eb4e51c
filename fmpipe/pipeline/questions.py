"""Whether two models, or a model and the job file, ask the same question.

This is the one definition: the gate, `status` and every command that scores use it.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from fmpipe.inference.bundle_format import stored_manifest
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import fold, seconds
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.terms import command
from fmpipe.storage.owner_locks import scratch_in


def how_to_change_it() -> str:
    return f"To change that, train a model and run {command('promote', force=True)}."


def name_of(version: int, is_champion: bool) -> str:
    return f"Version {version}, the champion," if is_champion else f"Version {version}"


def other_question(job: Job, model: DataSpec, version: int, is_champion: bool) -> str | None:
    """Return how a model's question differs from the job file's, if it does."""
    if not (changes := differences(model, job)):
        return None
    return f"{name_of(version, is_champion)} answers another question than the job file: {changes} in the job file."


def question_warnings(job: Job, model: DataSpec, version: int, is_champion: bool) -> list[str]:
    found = other_question(job, model, version, is_champion)
    if found:
        return [f"{found} Its scores mean what it was trained for. {how_to_change_it()}"]
    new = ", ".join(name for name in job.targets if name not in model.targets)
    return [f"{name_of(version, is_champion)} does not predict {new} yet. {command('run')} adds that."] if new else []


def champion_warnings(job: Job, registry: Registry, version: int) -> list[str]:
    """Return `question_warnings` for a version that is not loaded, or why it cannot be read."""
    try:
        return question_warnings(job, stored_spec(registry, version), version, is_champion=True)
    except (Damaged, UserError) as error:
        return [str(error)]


def stored_spec(registry: Registry, version: int) -> DataSpec:
    """Return a version's data spec, without importing torch."""
    with scratch_in() as folder:
        return DataSpec.model_validate(stored_manifest(registry.download(version, folder))["spec"])


def differences(old: DataSpec, new: DataSpec | Job) -> str:
    """Describe the keys in which two questions differ, or return an empty text."""
    return "; ".join(
        f"{key} is {_value(old, key)!r} for it, and {_value(new, key)!r}" for key in changed_keys(old, new)
    )


def changed_keys(old: DataSpec, new: DataSpec | Job) -> list[str]:
    """Return the keys whose values differ in meaning, and not only in how they are written."""
    meanings = dict(_MEANINGS)
    if old.targets or new.targets:  # a target that is added changes no other
        own = {key.removeprefix("target"): meanings.pop(key) for key in _MEANINGS if key.startswith("target.")}
        meanings |= {f"target{key}": own.pop(key) for key in (".kind", ".active_within")}
        for name in old.targets:
            meanings |= {f"targets.{name}{key}": own[key] for key in own if name in new.targets}
            meanings[f"targets.{name}.kind"] = str
    pairs = {key: (_value(old, key), _value(new, key)) for key in meanings}
    return [
        key
        for key, (before, after) in pairs.items()
        if before != after and not (before and after and meanings[key](before) == meanings[key](after))
    ]


def _value(spec: DataSpec | Job, key: str) -> Any:
    section, _, name = key.partition(".")
    keys = getattr(spec, section)
    if section == "targets":
        target, _, name = name.partition(".")
        keys = keys.get(target)
    value = getattr(keys, name, None) if name else bool(keys)
    return value or "fill" if name == "when_null" else value


def _expression(sql: str) -> object:
    from fmpipe.tables.sql_tree import normal_form  # `status` needs DuckDB only if the texts differ

    return normal_form(sql)


def _length(duration: str) -> tuple[int, int]:
    """Return months and seconds, since a month is not always 30 days."""
    count, unit = duration.split()
    return (int(count) * {"months": 1, "years": 12}[unit], 0) if unit in ("months", "years") else (0, seconds(duration))


def _offsets(zone: str) -> object:
    moments = (datetime(year, month, 20, tzinfo=UTC) for year in range(2000, 2040) for month in range(1, 13))
    return [moment.astimezone(ZoneInfo(zone)).utcoffset() for moment in moments]


_MEANINGS: dict[str, Callable[[Any], object]] = {
    **{f"target.{key}": str for key in ("kind", "as_of", "of", "top_k", "repeat", "when_null")},
    **{f"target.{key}": fold for key in ("column", "time", "item", "for_each")},
    "target.aggregate": _expression,
    "target.horizon": _length,
    "target.horizons": lambda spans: list(map(seconds, spans)),
    "target.event": _expression,
    "target.lead": _length,
    "population": bool,
    "population.where": _expression,
    **{f"population.{key}": fold for key in ("since", "until")},
    "target.active_within": _length,
    "events.entity": lambda names: list(map(fold, names)),
    "events.timezone": _offsets,
}
"""The keys that decide what a score means, each with what is left of its value apart from the spelling.

The others of `[target]` say where labels are, or how they are sampled, awaited and weighed.
"""
