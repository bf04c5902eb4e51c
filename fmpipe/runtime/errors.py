"""The errors and warnings that are shown as one message, without a traceback."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, cast


class UserError(ValueError):
    """A mistake in the job, the data or the arguments. The message gives the cause, the place and the fix."""


class Fault(OSError):
    """A fault of the machine or of a server. The message gives the cause, the place and the fix."""


class Damaged(Fault):
    """A stored model or table is not as it was written. Trying again will not help."""


class Denied(Fault):
    """A server has refused the credentials. Trying again will not help."""


class IncompleteFile(UserError):
    """A data file is empty or cut off, as it is while it is still being written."""

    def __init__(self, message: str, file: object = None) -> None:
        super().__init__(message)
        self.file = file


class MissingColumn(UserError):
    """The data lacks a column that a job or a model reads."""

    def __init__(self, message: str, column: str = "", rename_key: str = "") -> None:
        super().__init__(message)
        self.column, self.rename_key = column, rename_key


class SlowerTraining(UserWarning):
    """Training has given up a way to be faster. Its result is as good."""


@contextmanager
def collected(category: type[Warning]) -> Iterator[list[str]]:
    """Yield a list that gets the distinct texts of the block's warnings of this category. Others are shown as usual."""
    texts, show = list[str](), warnings.showwarning

    def collect(message: Warning | str, own: type[Warning], *place: Any) -> None:
        if not issubclass(own, category):
            show(message, own, *place)
        elif str(message) not in texts:
            texts.append(str(message))

    with warnings.catch_warnings(action="always", category=category):
        warnings.showwarning = cast(Any, collect)
        yield texts


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to `word`, or lists them all when none is close."""
    names = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word.casefold(), names, n=1):
        return f"Did you mean '{names[close[0]]}'?"
    return f"Choose from: {', '.join(names.values())}."


def import_extra(module: str, extra: str, place: object) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise UserError(
            f"{place} needs fmpipe's extra `{extra}`. Install it as fmpipe[{extra}]: in a clone, run "
            f"`pip install '.[{extra}]'`."
        ) from None


@contextmanager
def about_target(name: str) -> Iterator[None]:
    """Make the block's mistakes name the target that they are about, if it is one of several."""
    try:
        yield
    except UserError as error:
        if not name:
            raise
        raise UserError(f"For {name}: {error}") from None
