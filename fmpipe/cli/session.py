"""What every command does around its work: quiet libraries, progress, the result, and the exit status."""

import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from fmpipe.cli.bars import progress_bars
from fmpipe.flows.run_logs import logs_requested
from fmpipe.reports import views
from fmpipe.reports.parts import Grid, Part
from fmpipe.results import Failure, JobsResult, Result
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.faults import explain_faults
from fmpipe.storage.workspace import Workspace

_HIDDEN_LOGGERS = ("prefect.flow_runs", "prefect.task_runs", "EventsWorker", "urllib3")


@dataclass
class Session:
    workspace: Workspace
    as_json: bool
    out: TextIO
    result: Result | None = None
    exit_status: int = 0
    epilogue: list[Part] = field(default_factory=list)

    def show(self, result: Result, epilogue: list[Part] | None = None) -> None:
        """Keep the result to be printed once the progress bars are done."""
        self.result, self.epilogue = result, epilogue or []

    def show_each(self, files: list[Path], work: Callable[[Path], Result], name_of: Callable[[Path], str]) -> None:
        """Do `work` for each job. Of several, one that fails stops no other, and shows in the exit status."""
        if len(files) == 1:
            return self.show(work(files[0]))
        results: dict[str, Result] = {}
        for file in dict.fromkeys(files):
            name = str(file)
            try:
                if (own := name_of(file)) in results:
                    raise UserError(f"An earlier job file has the name '{own}' too. Give each its own.")
                name = own
                with explain_faults():
                    results[name] = work(file)
            except Exception as error:
                text = str(error) if isinstance(error, UserError | OSError) else traceback.format_exc()
                _console(sys.stderr).print(f"Error: {name}: {text}", style="red", soft_wrap=True)
                results[name] = failure = Failure(error=text, exit_status=_exit_status(error))
                self.exit_status = max(self.exit_status, failure.exit_status)
        return self.show(JobsResult(jobs=results))

    def show_now(self, result: Result) -> None:
        for warning in views.warnings(result):
            _console(sys.stderr).print(f"Warning: {warning}", style="yellow", soft_wrap=True)
        if self.as_json:
            print(result.model_dump_json(indent=2), file=self.out, flush=True)
            return
        for part in [*views.render(result), *self.epilogue]:
            _console(self.out).print(part if isinstance(part, str) else _table(part), soft_wrap=isinstance(part, str))


@contextmanager
def session(folder: Path, as_json: bool) -> Iterator[Session]:
    """Run a command and print its result.

    A user's mistake exits with 2 and a fault of the machine with 1, each with one message. A bug keeps its traceback.
    """
    errors = _console(sys.stderr)
    # Unwinding stops the embedded server and removes scratch files.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        current = Session(Workspace.at(folder), as_json, sys.stdout)
        _configure_libraries(current.workspace)
        with explain_faults(), redirect_stdout(sys.stderr), progress_bars(errors):
            yield current
    except (UserError, OSError) as error:
        errors.print(f"Error: {error}", style="red", soft_wrap=True)
        raise typer.Exit(_exit_status(error)) from None
    if current.result:
        current.show_now(current.result)
    if current.exit_status:
        raise typer.Exit(current.exit_status)


def _exit_status(error: Exception) -> int:
    return 2 if isinstance(error, UserError) else 1


def _table(grid: Grid) -> Table:
    table = Table(*(Column(name, overflow="fold") for name in grid.header), box=box.SIMPLE_HEAD)
    for row in grid.rows:
        table.add_row(*row)
    return table


def _console(stream: TextIO) -> Console:
    """Return a console that prints users' names as they are: `[b]` is not markup, and `:id:` not an emoji."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    if not console.is_terminal and stream is not sys.stderr:
        console.width = 200  # a file has no edge to cut a table at
    return console


def _configure_libraries(workspace: Workspace) -> None:
    """Keep the libraries' logs off the terminal, unless asked for. Call this before they are imported."""
    if not (os.environ.get("PREFECT_API_URL") or os.environ.get("PREFECT_HOME")):
        os.environ["PREFECT_HOME"] = str(workspace.root / "prefect")
        if (profiles := Path("~/.prefect/profiles.toml").expanduser()).exists():  # which another home would hide
            os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")  # it logs a traceback for errors that it also raises
    if logs_requested():
        return
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: not record.name.startswith(_HIDDEN_LOGGERS))
    handler.setLevel(logging.WARNING)
    logging.basicConfig(handlers=[handler], format="%(name)s: %(message)s")
