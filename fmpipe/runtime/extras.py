"""Importing a library that comes with one of fmpipe's extras."""

from importlib import import_module
from typing import Any

from fmpipe.runtime.errors import UserError


def import_extra(module: str, extra: str, place: object) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise UserError(
            f"{place} needs fmpipe's extra `{extra}`. Install it as fmpipe[{extra}]: in a clone, run "
            f"`pip install '.[{extra}]'`."
        ) from None
