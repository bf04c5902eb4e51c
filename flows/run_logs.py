"""Keeping a run's log readable, in Prefect's UI and in the terminal."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fmpipe.runtime.errors import UserError

_own_runs = set[str]()


def keep_readable(run_id: str) -> None:
    """Leave out each task's line on completing, and the tracebacks of errors that explain themselves."""
    _own_runs.add(run_id)
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_tidy)


def _tidy(record: logging.LogRecord) -> bool:
    if str(getattr(record, "flow_run_id", "")) not in _own_runs:
        return True
    if record.exc_info and isinstance(record.exc_info[1], UserError | OSError):
        return False  # the line with the final state has its message
    return not (record.name == "prefect.task_runs" and record.getMessage() == "Finished in state Completed()")


_CONSOLE_LEVEL = "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"


def logs_requested() -> bool:
    """Whether the user has asked for Prefect's log, by setting its level."""
    return bool(os.environ.get("PREFECT_LOGGING_LEVEL"))


@contextmanager
def quiet_console() -> Iterator[None]:
    """Let only warnings and errors through to the terminal, in this process and in those that it starts."""
    if logs_requested() or _CONSOLE_LEVEL in os.environ:
        yield
        return
    from prefect.logging.configuration import ensure_logging_setup
    from prefect.logging.handlers import PrefectConsoleHandler

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    ensure_logging_setup()
    handlers = [handler for handler in logging.getLogger().handlers if isinstance(handler, PrefectConsoleHandler)]
    with ExitStack() as stack:
        for handler in handlers:
            handler.addFilter(is_warning)
            stack.callback(handler.removeFilter, is_warning)
        os.environ[_CONSOLE_LEVEL] = "WARNING"
        stack.callback(os.environ.pop, _CONSOLE_LEVEL, None)
        yield
