"""Keeping a run's log in Prefect readable."""

import logging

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
