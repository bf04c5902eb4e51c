"""Writing a result to the run's log."""

from typing import TypeVar

from fmpipe.reports import views
from fmpipe.reports.parts import plain_text
from fmpipe.results import Result
from fmpipe.runtime.runner import Runner

R = TypeVar("R", bound=Result)


def logged(runner: Runner, result: R) -> R:
    """Log a result as the terminal shows it, and return it."""
    runner.log("\n".join(map(plain_text, views.render(result))))
    return result
