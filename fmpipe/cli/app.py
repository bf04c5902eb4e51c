"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

from functools import partial
from typing import Annotated, Any

import typer

from fmpipe.cli import start, unattended
from fmpipe.cli.options import (
    WORKSPACE,
    AsOf,
    Date,
    Env,
    Folder,
    GivenJobs,
    JobFile,
    JobFiles,
    Json,
    NoPrefect,
    NoPublish,
    Overrides,
    Release,
    Sample,
    TakeOver,
    Until,
    load,
    open_session,
)

app = typer.Typer(
    help="Turn an event log into a table of predictions every morning.\n\n"
    "See it work with `fmpipe demo`. For your own data, the usual order is init, check, backtest, run, serve. "
    "Each training makes a numbered model version. The newest is the challenger, and the one that scores is the "
    "champion.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        typer.echo(f"fmpipe {metadata.version('fmpipe')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show fmpipe's version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    no_prefect: NoPrefect = False, workspace: Folder = WORKSPACE, overrides: Overrides = None, as_json: Json = False
) -> None:
    """Train a model on real flights, and score a week with it."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api, demo
        from fmpipe.cli import tour

        path = demo.write_files(session.workspace)
        # The week has Christmas, whose few flights the guards would take for missing data.
        result = api.run(load(path, overrides), *demo.WEEK, release=True, workspace=workspace)
        session.show(result, tour.after_demo(result, path, session.workspace))


app.command()(start.init)


@app.command()
def check(
    jobs: JobFiles,
    no_data: Annotated[bool, typer.Option("--no-data", help="Check the job file alone, as in CI.")] = False,
    sample: Sample = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Check the job and its data, and warn of likely leaks. Trains nothing."""
    with open_session(workspace, as_json) as session:
        from fmpipe.cli.job_files import check_job_files
        from fmpipe.pipeline.check import check

        if no_data:
            check_job_files(session, jobs, overrides, env)
        else:
            GivenJobs(jobs, overrides, env).show_each(
                session, partial(check, workspace=session.workspace, sample=sample)
            )


@app.command()
def train(
    job: JobFile,
    as_of: AsOf = None,
    sample: Sample = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Train a new model version, the challenger. It scores once it is promoted."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        session.show(api.train(load(job, overrides, env), as_of=as_of, sample=sample, workspace=workspace))


@app.command()
def promote(
    job: JobFile,
    force: Annotated[bool, typer.Option("--force", help="Promote without comparing. Needs --reason.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is stored with the version.")] = None,
    approve: Annotated[bool, typer.Option("--approve", help="Needed if promotion.mode is manual.")] = False,
    version: Annotated[
        int | None, typer.Option(metavar="N", help="The version to promote. Default: the challenger.")
    ] = None,
    as_of: AsOf = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Make the challenger the champion, if it is better."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        options: dict[str, Any] = {"force": force, "reason": reason, "approve": approve, "version": version}
        session.show(api.promote(load(job, overrides, env), **options, as_of=as_of, workspace=workspace))


@app.command()
def score(
    job: JobFile,
    date: Date = None,
    until: Until = None,
    version: Annotated[int | None, typer.Option(metavar="N", help="The model version. Default: the champion.")] = None,
    release: Release = False,
    take_over: TakeOver = False,
    no_publish: NoPublish = False,
    as_of: AsOf = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Score a day or a range, replacing any scores that it has."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        options: dict[str, Any] = {"release": release, "take_over": take_over, "publish": not no_publish}
        loaded = load(job, overrides, env)
        session.show(api.score(loaded, date, until, version=version, as_of=as_of, **options, workspace=workspace))


@app.command()
def run(
    job: JobFile,
    date: Date = None,
    until: Until = None,
    release: Release = False,
    take_over: TakeOver = False,
    no_publish: NoPublish = False,
    as_of: AsOf = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Train a model, promote it if it is better, then score."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        options: dict[str, Any] = {"release": release, "take_over": take_over, "publish": not no_publish}
        session.show(api.run(load(job, overrides, env), date, until, as_of=as_of, **options, workspace=workspace))


@app.command()
def compare(
    job: JobFile,
    more_models: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    models: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="Separated by commas or spaces. Default: all.")
    ] = None,
    as_of: AsOf = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Train several kinds of model. The best becomes the challenger."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        names = " ".join((models or []) + (more_models or [])).replace(",", " ").split()
        session.show(api.compare(load(job, overrides, env), names, as_of, session.workspace))


@app.command()
def backtest(
    job: JobFile,
    folds: Annotated[int | None, typer.Option(metavar="N", min=1, help="How many past periods. Default: 4.")] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Other scores to compare with: the key columns, score_date and score."),
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", min=1, help="Also report on the top N of each day.")] = None,
    sample: Sample = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Compare the model with simple rules on past periods."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        session.show(api.backtest(load(job, overrides, env), folds, against, top, session.workspace, sample))


@app.command()
def effect(
    job: JobFile,
    as_of: AsOf = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Measure what acting on the scores changed, against random controls."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        session.show(api.effect(load(job, overrides, env), as_of=as_of, workspace=workspace))


@app.command()
def tune(
    job: JobFile,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="Trials to add. Default: 20.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", min=0, help="Stop searching after this long.")] = None,
    as_of: AsOf = None,
    no_prefect: NoPrefect = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Search for better settings of the job's model. Run it again to go on."""
    with open_session(workspace, as_json, no_prefect) as session:
        from fmpipe import api

        session.show(api.tune(load(job, overrides, env), trials, minutes, as_of, session.workspace))


@app.command()
def models(workspace: Folder = WORKSPACE, overrides: Overrides = None, as_json: Json = False) -> None:
    """List the models, with their settings and defaults."""
    with open_session(workspace, as_json) as session:
        from fmpipe.models.catalog import describe

        session.show(describe())


@app.command()
def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    from importlib import resources

    typer.echo((resources.files("fmpipe") / "job" / "job.schema.json").read_bytes(), nl=False)


app.add_typer(unattended.app)
