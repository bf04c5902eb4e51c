"""Keeping Prefect's INFO lines out of the terminal. They still reach the run's page in the UI."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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
