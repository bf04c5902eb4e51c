"""One plain message for a fault of a disk or a server, whichever library met it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fmpipe.runtime.errors import Denied, Fault, UserError

_ADDRESS = r"(\w+://)(?:\S*@)?([^/\s']+)"
_OF_SERVERS = {
    rf"API request to {_ADDRESS}\S* failed with (?:timeout )?exception": (
        "The MLflow server at {} does not answer. Start it, or check MLFLOW_TRACKING_URI."
    ),
    rf"Failed to reach API at {_ADDRESS}": (
        "The Prefect server at {} does not answer. Start it, or check PREFECT_API_URL and the active Prefect profile."
    ),
    rf"Server error '5\d\d [^']*' for url '{_ADDRESS}": (
        "The Prefect server at {} failed, as when it cannot write to its database. Check its disk, `ulimit -f` and "
        "its log. The workspace's own server logs to logs/, and starts anew if prefect/ is removed."
    ),
}
_DENIED = {
    r"Client error '40[13] [^']*' for url|Invalid API key": (
        "The Prefect server refused the credentials (HTTP 401 or 403). Set PREFECT_API_AUTH_STRING to user:password, "
        "or for Prefect Cloud PREFECT_API_KEY."
    ),
    r"failed with error code 40[13]\b|^(UNAUTHENTICATED|PERMISSION_DENIED):": (
        "The MLflow server refused the credentials (HTTP 401 or 403). Set MLFLOW_TRACKING_USERNAME and "
        "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
    ),
}
_OF_DISKS = {
    "No space left on device|Disk quota exceeded|database or disk is full": (
        "The disk is full. Nothing half written was published. Make room for the workspace and in the temporary "
        "folder, or name a larger folder for intermediate files in FMPIPE_SCRATCH, and run the command again."
    ),
    "File too large|disk I/O error|attempt to write a readonly database|Read-only file system": (
        "A file could not be written ({}). Nothing half written was published. Check the disk, the rights to the "
        "workspace and the limit on file sizes (`ulimit -f`), and run the command again."
    ),
}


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
        if not (fault := _explain(error)):
            raise
        raise fault from error


def _explain(error: BaseException) -> Fault | None:
    text = "\n".join(map(str, causes(error)))
    for sign, message in _OF_DISKS.items():
        if found := re.search(sign, text):
            return Fault(message.format(found[0]))
    if isinstance(error, UserError):
        return None
    for sign, message in _DENIED.items():
        if re.search(sign, text, re.MULTILINE):
            return Denied(message)
    for sign, message in _OF_SERVERS.items():
        if found := re.search(sign, text):
            return Fault(message.format(found[1] + found[2]))
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
