"""From a TOML file and overrides to a `Job`, or to one plain message."""

import copy
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fmpipe.job.environments import ENV, in_environment, with_variables
from fmpipe.job.inputs import NO_PATH
from fmpipe.job.sections import Job
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.runtime.terms import option
from fmpipe.storage.locations import is_url

Check = Callable[[Job], object]
"""Refuses what a job's own keys cannot judge, such as a model's settings."""


_SECTIONS_WITH_PATHS = ("events", "population", "target", "treatment", "candidates", "output", "schedule")


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {what} {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UserError(f"Cannot read {what} {path}: it is not UTF-8. Save it as UTF-8.") from None


def read_job(path: Path, overrides: Mapping[str, Any], check: Check = id) -> Job:
    return parse_job(read_text(path, "the job file"), path, overrides, check)


def parse_job(text: str, path: Path, overrides: Mapping[str, Any], check: Check = id) -> Job:
    """Parse and check a job.

    Paths in `text` are relative to its file at `path`, and those in `overrides` to the current folder.
    """
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
    overrides = dict(overrides)
    tables = in_environment(tables, overrides.pop(ENV, None), path)
    map_paths(tables, lambda named: path.absolute().parent / Path(named).expanduser())
    return _checked(tables, {key: with_variables(own, key) for key, own in overrides.items()}, path, check)


def job_of(keys: Mapping[str, Any], overrides: Mapping[str, Any], check: Check = id) -> Job:
    """Check a job that is given as a dict. A table without a path gets `NO_PATH`."""
    overrides = dict(overrides)
    tables = in_environment(copy.deepcopy(dict(keys)), overrides.pop(ENV, None), "The job")
    for key, value in overrides.items():
        assign(tables, key, with_variables(copy.deepcopy(value), key))
    related = tables["related"].values() if isinstance(tables.get("related"), dict) else ()
    labels = [tables["target"]] if isinstance(tables.get("target"), dict) and "time" in tables["target"] else []
    members = [tables["population"]] if set(tables.get("population") or ()) - {"where"} else []
    for section in (
        tables.get("events"),
        tables.get("candidates"),
        tables.get("treatment"),
        *related,
        *labels,
        *members,
    ):
        if isinstance(section, dict):
            section.setdefault("path", NO_PATH)
    return _checked(tables, {}, "The job", check)


def _checked(tables: dict[str, Any], overrides: Mapping[str, Any], place: object, check: Check) -> Job:
    """Return the job with its overrides. A fault is blamed on `place` only if it is there without them too."""

    def attempt(changes: Mapping[str, Any]) -> Job | str:
        changed = copy.deepcopy(tables)
        try:
            for key, value in changes.items():
                assign(changed, key, copy.deepcopy(value))
            check(job := Job.model_validate(changed))
        except ValidationError as error:
            return explain(error, Job)
        except UserError as error:
            return str(error)
        return job

    if isinstance(found := attempt(overrides), Job):
        return found
    causes = (key for key in overrides if attempt({k: v for k, v in overrides.items() if k != key}) != found)
    key = None if attempt({}) == found else next(causes, next(iter(overrides)))
    raise UserError(f"{option('set', key) if key else place}: {found}")


def parse_override(text: str) -> tuple[str, Any]:
    """Split `section.key=VALUE`, where the value is TOML or bare text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"{option('set', text)}: write it as section.key=VALUE, such as train.epochs=3.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value


def explain(error: ValidationError, root: type[BaseModel], prefix: str = "") -> str:
    """Describe the first error in plain words. An unknown key comes first, since a typo also makes a key go missing."""
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    place = (prefix + ".".join(part for part in fault["loc"] if isinstance(part, str))).rstrip(".")
    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key '{place}'. {suggest(str(fault['loc'][-1]), _siblings(fault, root))}"
        case "missing":
            return f"'{place}' is required. Add it."
        case "value_error":
            cause = str(fault["ctx"]["error"]).rstrip(".") + ("" if fault["msg"].endswith("?") else ".")
            return f"{place}: {cause}" if place else cause
        case "model_type":
            return f"'{place}' must be a section. Write it as [{place}]."
        case _:
            return f"{place}: {fault['msg'][0].lower()}{fault['msg'][1:]}, but it is {fault['input']!r}."


def _siblings(fault: ErrorDetails, root: type[BaseModel]) -> list[str]:
    section: Any = root
    for part in fault["loc"][:-1]:
        if get_origin(section) is dict:  # sections by name
            section = get_args(section)[1]
        elif get_origin(section := section.model_fields[part].annotation) is not dict:
            section = next(iter(get_args(section)), section)  # an optional section
    return list(section.model_fields)


def map_paths(tables: dict[str, Any], change: Callable[[str], object]) -> None:
    """Replace each local path in a job's tables by `change` of it."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict) and "path" in value:
            return value | {"path": changed(value["path"])}
        return change(value) if isinstance(value, str) and not is_url(value) else value

    related = tables["related"].values() if isinstance(tables.get("related"), dict) else ()
    for section in (*map(tables.get, _SECTIONS_WITH_PATHS), *related):
        if isinstance(section, dict):
            section.update(
                {key: changed(section[key]) for key in ("path", "sql", "marker", "publish", "record") if key in section}
            )
            if isinstance(section.get("tables"), dict):
                section["tables"] = {name: changed(path) for name, path in section["tables"].items()}


def assign(tables: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        tables = tables.setdefault(section, {})
        if not isinstance(tables, dict):
            raise UserError(f"Cannot set {key}: '{section}' is a value, not a section.")
    tables[last] = value
