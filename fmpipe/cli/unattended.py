"""The commands for running a job unattended."""

from typing import TYPE_CHECKING, Annotated

import typer

from fmpipe.cli.options import (
    WORKSPACE,
    AsOf,
    Env,
    Folder,
    GivenJobs,
    JobFile,
    JobFiles,
    Json,
    NoPrefect,
    NoPublish,
    Overrides,
    TakeOver,
    load,
    open_session,
)

if TYPE_CHECKING:
    from fmpipe.job import Job
    from fmpipe.results import Result

app = typer.Typer()


@app.command()
def daily(
    jobs: JobFiles,
    date: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The last day to score. Default: today.")
    ] = None,
    full_read: Annotated[bool, typer.Option("--full-read", help="Empty the cache, and read all events again.")] = False,
    take_over: TakeOver = False,
    no_publish: NoPublish = False,
    as_of: AsOf = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Score each day that has no scores yet, then monitor. The schedule runs this."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api
        from fmpipe.job.days import check_request

        check_request(api.parse_day(date), None, api.parse_day(as_of))  # before the shared read, which may take minutes
        given = GivenJobs(jobs, overrides, env)
        options = date, as_of, session.workspace, full_read, take_over, not no_publish
        with api.shared_read(given.valid(), session.workspace, full_read) as stores:
            given.show_each(session, lambda job: api.daily(job, *options, stores.get(job.name)))


@app.command()
def record(
    job: JobFile, workspace: Folder = WORKSPACE, overrides: Overrides = None, env: Env = None, as_json: Json = False
) -> None:
    """Add today's state to the history of each table that has `record`. `daily` does this too."""
    with open_session(workspace, as_json) as session:
        loaded = load(job, overrides, env)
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
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Remove days from the Parquet table and the published one."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.unscore(load(job, overrides, env), date, until, session.workspace, not no_publish))


@app.command()
def monitor(
    job: JobFile,
    as_of: AsOf = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Measure drift, and how right past scores turned out."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        session.show(api.monitor(load(job, overrides, env), as_of, session.workspace))


@app.command()
def rollback(
    job: JobFile,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="How many champions to go back.")] = 1,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is stored with the versions.")] = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Make an earlier champion the champion again. Stored scores stay as they are."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        session.show(api.rollback(load(job, overrides, env), steps, reason, session.workspace))


@app.command()
def status(
    jobs: JobFiles,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if scores are overdue.")] = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Show the champion, the last scored day, gaps and open alerts."""
    with open_session(workspace, as_json) as session:
        from fmpipe.pipeline.status import status

        def work(job: "Job") -> "Result":
            found = status(job, session.workspace)
            session.exit_status = max(session.exit_status, int(check and found.overdue))
            return found

        GivenJobs(jobs, overrides, env).show_each(session, work)


@app.command()
def clean(
    jobs: JobFiles,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Remove what the job's [retention] does not keep."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        GivenJobs(jobs, overrides, env).show_each(session, lambda job: api.clean(job, dry_run, session.workspace))


@app.command()
def forget(
    jobs: JobFiles,
    entity: Annotated[list[str], typer.Option(metavar="KEY", help="Once for each column of events.entity.")],
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Remove one entity from the stored scores and the cache, and never score it again."""
    with open_session(workspace, as_json) as session:
        from fmpipe.pipeline.forget import forget

        GivenJobs(jobs, overrides, env).show_each(session, lambda job: forget(job, session.workspace, entity))


@app.command()
def join(job: JobFile, workspace: Folder = WORKSPACE, overrides: Overrides = None, env: Env = None) -> None:
    """Add this host to the next training. Needs train.hosts above 1."""
    with open_session(workspace, as_json=False) as session:
        from fmpipe import api

        api.join(load(job, overrides, env), session.workspace)


@app.command()
def serve(
    jobs: JobFiles,
    prefect_port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="Default: 4200 if free.")
    ] = None,
    mlflow_port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="Default: 5000 if free.")
    ] = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Run the jobs' schedules, and Prefect's and MLflow's UIs. Stop it with Ctrl-C."""
    with open_session(workspace, as_json) as session:
        loaded = [(path.absolute(), load(path, overrides, env)) for path in jobs]
        session.workspace.folder("prefect")  # PREFECT_HOME, whose parents Prefect does not create on import
        from fmpipe.flows.server import serving

        changes = [*(overrides or []), *([f"env={env}"] if env else [])]  # a worker may have another FMPIPE_ENV
        serving.serve(loaded, changes, session.workspace, (prefect_port, mlflow_port), session.show_now)
