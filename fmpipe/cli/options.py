"""The arguments and options that commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fmpipe.runtime.errors import UserError
from fmpipe.runtime.process import tune_memory
from fmpipe.runtime.runner import without_prefect

if TYPE_CHECKING:
    from fmpipe.cli.session import Session
    from fmpipe.job import Job
    from fmpipe.results import Result

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
JobFiles = Annotated[list[Path], typer.Argument(metavar="JOB...", help="The job files.", show_default=False)]
Env = Annotated[
    str | None, typer.Option("--env", metavar="NAME", envvar="FMPIPE_ENV", help="Apply the job's [env.NAME].")
]
NoPrefect = Annotated[
    bool,
    typer.Option("--no-prefect", envvar="FMPIPE_NO_PREFECT", help="Run the steps as plain calls, without a flow."),
]
Sample = Annotated[
    float | None,
    typer.Option("--sample", metavar="SHARE", min=1e-4, max=1, help="Try it on this share of the entities."),
]
Folder = Annotated[
    Path,
    typer.Option("--workspace", metavar="DIR", envvar="FMPIPE_WORKSPACE", help="Where models and scores are kept."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a key of the job for this run. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and send all else to stderr.")]
Date = Annotated[
    str | None, typer.Option("--date", metavar="YYYY-MM-DD", help="The day to score. Default: the newest.")
]
Until = Annotated[str | None, typer.Option("--until", metavar="YYYY-MM-DD", help="Score up to this day, inclusive.")]
AsOf = Annotated[
    str | None,
    typer.Option(
        "--as-of", metavar="YYYY-MM-DD", help="Replay a past morning: ignore all that became known from this day on."
    ),
]
Release = Annotated[bool, typer.Option("--release", help="Publish a day even if the guards doubt it.")]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Become the writer of a table that another job or workspace owns.")
]
NoPublish = Annotated[bool, typer.Option("--no-publish", help="Leave the table of output.publish alone.")]

WORKSPACE = Path("workspace")


@contextmanager
def open_session(workspace: Path, as_json: bool, no_prefect: bool = False) -> Iterator["Session"]:
    tune_memory()
    from fmpipe.cli.session import session

    with session(workspace, as_json) as opened, without_prefect(no_prefect):
        yield opened


def load(path: Path, overrides: list[str] | None, env: str | None = None) -> "Job":
    from fmpipe.api import load_job
    from fmpipe.job.reading import parse_override

    return load_job(path, dict(map(parse_override, overrides or [])) | {"env": env})


class GivenJobs:
    """The job files of one command. Each is read once, so that all steps see the same job."""

    def __init__(self, files: list[Path], overrides: list[str] | None, env: str | None) -> None:
        self._files, self._load = files, cache(lambda file: load(file, overrides, env))

    def valid(self) -> "list[Job]":
        """Return the jobs whose files have no mistake. `show_each` reports the others."""
        jobs: dict[str, Job] = {}
        for file in self._files:
            with suppress(UserError):
                jobs.setdefault(self._load(file).name, self._load(file))
        return list(jobs.values())

    def show_each(self, session: "Session", work: "Callable[[Job], Result]") -> None:
        session.show_each(self._files, lambda file: work(self._load(file)), lambda file: self._load(file).name)
