"""One plain message for a full disk or a server that does not answer, whichever library met it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fmpipe.runtime.errors import Fault, UserError

_FULL = re.compile("No space left on device|Disk quota exceeded|database or disk is full")
_MLFLOW_DOWN = re.compile(r"API request to (\w+://)(?:\S*@)?([^/\s]+)\S* failed with (?:timeout )?exception")
_PREFECT_DOWN = re.compile(r"Failed to reach API at (\w+://)(?:\S*@)?([^/\s]+)")


@contextmanager
def explain_faults() -> Iterator[None]:
    """Turn these faults into a `Fault`.

    They are recognised by their text, since each library has its own error types.
    """
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        if not (message := _explain(error)):
            raise
        raise Fault(message) from error


def _explain(error: BaseException) -> str | None:
    text = "\n".join(map(str, causes(error)))
    if _FULL.search(text):
        return (
            "The disk is full. Nothing half written was published. Make room for the workspace and in the temporary "
            "folder, or name a larger folder for intermediate files in FMPIPE_SCRATCH, and run the command again."
        )
    if isinstance(error, UserError):
        return None
    for server, key, sign in [
        ("MLflow", "MLFLOW_TRACKING_URI", _MLFLOW_DOWN),
        ("Prefect", "PREFECT_API_URL", _PREFECT_DOWN),
    ]:
        if found := sign.search(text):
            return f"The {server} server at {found[1]}{found[2]} does not answer. Start it, or check {key}."
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
