"""The commands for running a job unattended."""

from pathlib import Path
from typing import Annotated

import typer

from fmpipe.cli.options import (
    WORKSPACE,
    AsOf,
    Folder,
    JobFile,
    Json,
    NoPublish,
    Overrides,
    TakeOver,
    load,
    open_session,
)

app = typer.Typer()


@app.command()
def daily(
    job: JobFile,
    date: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The last day to score. Default: today.")
    ] = None,
    full_read: Annotated[bool, typer.Option("--full-read", help="Empty the cache, and read all events again.")] = False,
    take_over: TakeOver = False,
    no_publish: NoPublish = False,
    as_of: AsOf = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Score each day that has no scores yet, then monitor. The schedule runs this."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(
            api.daily(load(job, overrides), date, as_of, session.workspace, full_read, take_over, not no_publish)
        )


@app.command()
def record(job: JobFile, workspace: Folder = WORKSPACE, overrides: Overrides = None, as_json: Json = False) -> None:
    """Add today's state to the history of each table that has `record`. `daily` does this too."""
    with open_session(workspace, as_json) as session:
        loaded = load(job, overrides)
        from fmpipe.pipeline.record import record

        session.show(record(loaded, session.workspace))


@app.command()
def unscore(
    job: JobFile,
    date: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="The day to remove.")],
    until: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="Remove up to this day, inclusive.")] = None,
    no_publish: NoPublish = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Remove days from the Parquet table and the published one."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.unscore(load(job, overrides), date, until, session.workspace, not no_publish))


@app.command()
def monitor(
    job: JobFile, as_of: AsOf = None, workspace: Folder = WORKSPACE, overrides: Overrides = None, as_json: Json = False
) -> None:
    """Measure drift, and how right past scores turned out."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.monitor(load(job, overrides), as_of, session.workspace))


@app.command()
def rollback(
    job: JobFile,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="How many champions to go back.")] = 1,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is stored with the versions.")] = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Make an earlier champion the champion again. Stored scores stay as they are."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.rollback(load(job, overrides), steps, reason, session.workspace))


@app.command()
def status(
    job: JobFile,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if scores are overdue.")] = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Show the champion, the last scored day, gaps and open alerts."""
    with open_session(workspace, as_json) as session:
        loaded = load(job, overrides)
        from fmpipe.pipeline.status import status

        session.show(found := status(loaded, session.workspace))
    if check and found.overdue:
        raise typer.Exit(1)


@app.command()
def clean(
    job: JobFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Remove what the job's [retention] does not keep."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.clean(load(job, overrides), dry_run, session.workspace))


@app.command()
def forget(
    job: JobFile,
    entity: Annotated[list[str], typer.Option(metavar="KEY", help="Once for each column of events.entity.")],
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Remove one entity from the stored scores and the cache, and never score it again."""
    with open_session(workspace, as_json) as session:
        loaded = load(job, overrides)
        from fmpipe.pipeline.forget import forget

        session.show(forget(loaded, session.workspace, entity))


@app.command()
def join(job: JobFile, workspace: Folder = WORKSPACE, overrides: Overrides = None) -> None:
    """Add this host to the next training. Needs train.hosts above 1."""
    with open_session(workspace, as_json=False) as session:
        from fmpipe import api

        api.join(load(job, overrides), session.workspace)


@app.command()
def serve(
    jobs: Annotated[list[Path], typer.Argument(metavar="JOB...", help="The job files.", show_default=False)],
    prefect_port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="Default: 4200 if free.")
    ] = None,
    mlflow_port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="Default: 5000 if free.")
    ] = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Run the jobs' schedules, and Prefect's and MLflow's UIs. Stop it with Ctrl-C."""
    with open_session(workspace, as_json) as session:
        loaded = [(path.absolute(), load(path, overrides)) for path in jobs]
        session.workspace.folder("prefect")  # PREFECT_HOME, whose parents Prefect does not create on import
        from fmpipe.flows.server import serving

        serving.serve(loaded, overrides or [], session.workspace, (prefect_port, mlflow_port), session.show_now)
