"""What differs between development and production: the sections `[env.NAME]`, and `${VAR}` in paths and tables."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fmpipe.runtime.errors import UserError, suggest
from fmpipe.storage.locations import VARIABLE, is_database_url

ENV = "env"
"""The job's key that holds the environments, and the override that chooses one."""
_PLACES = ("path", "table", "tables", "sql", "marker", "publish", "record")
_MAY_BE_UNSET = ContextVar("may_be_unset", default=False)


def in_environment(tables: dict[str, Any], name: str | None, place: object) -> dict[str, Any]:
    """Return a job's tables with the keys of one environment, by default FMPIPE_ENV's, and with their variables."""
    tables, name = dict(tables), str(name or os.environ.get("FMPIPE_ENV", ""))
    environments = tables.pop(ENV, {})
    if not (isinstance(environments, dict) and all(isinstance(own, dict) for own in environments.values())):
        raise UserError(f"{place}: write each environment as a section, such as [env.production].")
    if name and name not in environments:  # a mistyped name must not run against the default tables
        advice = suggest(name, environments) if environments else f"Add [env.{name}], which may be empty."
        raise UserError(f"{place} has no environment '{name}'. {advice}")
    return dict(with_variables(_merged(tables, environments.get(name, {})), ""))


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), own) for key, own in changes.items()}


def with_variables(value: Any, key: str) -> Any:
    """Fill in the paths and table names at or below `key`.

    A database's URL keeps its variables until it is opened, so that no model stores a password.
    """
    if isinstance(value, dict):
        return {name: with_variables(own, f"{key}.{name}".lstrip(".")) for name, own in value.items()}
    *sections, last = ["", *key.split(".")]
    names_a_place = (last in _PLACES or sections[-1] == "tables") and sections[-1] not in (
        "rename",
        "on",
        "rules",
        "derived",
    )
    if not (isinstance(value, str) and names_a_place) or is_database_url(value):
        return value

    def filled(found: re.Match[str]) -> str:
        if not (os.environ.get(found[1]) or _MAY_BE_UNSET.get()):
            raise UserError(f"{key}: the environment variable {found[1]} is not set. Set it where fmpipe runs.")
        return os.environ.get(found[1]) or found[1]

    return VARIABLE.sub(filled, value)


@contextmanager
def without_variables() -> Iterator[None]:
    """Let a variable that is not set stand for its own name, for a check on a machine that has no data."""
    token = _MAY_BE_UNSET.set(True)
    try:
        yield
    finally:
        _MAY_BE_UNSET.reset(token)
