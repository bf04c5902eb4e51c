"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

from typing import Annotated, Any

import typer

from fmpipe.cli import start, unattended
from fmpipe.cli.options import WORKSPACE, AsOf, Date, Folder, JobFile, Json, Overrides, Until, load, open_session

app = typer.Typer(
    help="From an event log to a prediction table every morning. Start with `fmpipe demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(workspace: Folder = WORKSPACE, overrides: Overrides = None, as_json: Json = False) -> None:
    """Train, promote and score a week on real flight data."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api, demo
        from fmpipe.cli import tour

        path = demo.write_files(session.workspace)
        result = api.run(load(path, overrides), *demo.WEEK, workspace=workspace)
        session.show(result, tour.after_demo(result, path, session.workspace))


app.command()(start.init)


@app.command()
def check(job: JobFile, workspace: Folder = WORKSPACE, overrides: Overrides = None, as_json: Json = False) -> None:
    """Check the job and its data; show fields and split sizes."""
    with open_session(workspace, as_json) as session:
        loaded = load(job, overrides)
        from fmpipe.pipeline.check import check

        session.show(check(loaded, session.workspace))


@app.command()
def train(
    job: JobFile, as_of: AsOf = None, workspace: Folder = WORKSPACE, overrides: Overrides = None, as_json: Json = False
) -> None:
    """Train a model and register it as @challenger."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.train(load(job, overrides), as_of=as_of, workspace=workspace))


@app.command()
def promote(
    job: JobFile,
    force: Annotated[bool, typer.Option("--force", help="Skip the comparison. Needs --reason.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why; recorded on the model version.")] = None,
    approve: Annotated[bool, typer.Option("--approve", help="In manual mode, promote if the gate agrees.")] = False,
    version: Annotated[int | None, typer.Option(metavar="N", help="Default: the challenger.")] = None,
    as_of: AsOf = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Make the challenger the @champion if it is better."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        options: dict[str, Any] = {"force": force, "reason": reason, "approve": approve, "version": version}
        session.show(api.promote(load(job, overrides), **options, as_of=as_of, workspace=workspace))


@app.command()
def score(
    job: JobFile,
    date: Date = None,
    until: Until = None,
    version: Annotated[int | None, typer.Option(metavar="N", help="The model version. Default: the champion.")] = None,
    as_of: AsOf = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Score a day or a range of days into Parquet."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.score(load(job, overrides), date, until, version=version, as_of=as_of, workspace=workspace))


@app.command()
def run(
    job: JobFile,
    date: Date = None,
    until: Until = None,
    as_of: AsOf = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Train, promote, then score."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.run(load(job, overrides), date, until, as_of=as_of, workspace=workspace))


@app.command()
def compare(
    job: JobFile,
    more_models: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    models: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="Separated by commas or spaces. Default: all.")
    ] = None,
    as_of: AsOf = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Train several models, rank them, and register the best as @challenger."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        names = " ".join((models or []) + (more_models or [])).replace(",", " ").split()
        session.show(api.compare(load(job, overrides), names, as_of, session.workspace))


@app.command()
def backtest(
    job: JobFile,
    folds: Annotated[int | None, typer.Option(metavar="N", min=1, help="How many past cutoffs. Default: 4.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="FILE", help="Someone else's `score`, by key and `score_date`.")
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", min=1, help="Also report on the top N of each day.")] = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Retrain at past cutoffs, and compare the periods after them with simple rules."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.backtest(load(job, overrides), folds, against, top, session.workspace))


@app.command()
def tune(
    job: JobFile,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="Trials to add. Default: 20.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", min=0, help="Stop searching after this long.")] = None,
    as_of: AsOf = None,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Search for better settings of the job's model. Run it again to go on."""
    with open_session(workspace, as_json) as session:
        from fmpipe import api

        session.show(api.tune(load(job, overrides), trials, minutes, as_of, session.workspace))


@app.command()
def models(workspace: Folder = WORKSPACE, overrides: Overrides = None, as_json: Json = False) -> None:
    """List the models, with their settings and defaults."""
    with open_session(workspace, as_json) as session:
        from fmpipe.models.catalog import describe

        session.show(describe())


app.add_typer(unattended.app)
