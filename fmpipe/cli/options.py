"""The arguments and options that commands share."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fmpipe.runtime.process import tune_memory

if TYPE_CHECKING:
    from fmpipe.cli.session import Session
    from fmpipe.job import Job

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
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


def open_session(workspace: Path, as_json: bool) -> AbstractContextManager["Session"]:
    tune_memory()
    from fmpipe.cli.session import session

    return session(workspace, as_json)


def load(path: Path, overrides: list[str] | None) -> "Job":
    from fmpipe.api import load_job
    from fmpipe.job.reading import parse_override

    return load_job(path, dict(map(parse_override, overrides or [])))
