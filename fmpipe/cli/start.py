"""The command that writes a first job."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fmpipe.cli.options import WORKSPACE, Folder, Json, Overrides, open_session


def _column(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text, show_default=False)


def init(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA", help="A file, glob, s3:// URL, database, or folder of tables.", show_default=False
        ),
    ],
    table: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The table of a database or catalog, or the main one in a folder."),
    ] = None,
    entity: Annotated[
        list[str] | None, _column("Whom predictions are about, such as a customer. Repeatable; '' for none.")
    ] = None,
    time: Annotated[str | None, _column("When an event happened; '' for none.")] = None,
    target: Annotated[str | None, _column("What to predict.")] = None,
    item: Annotated[str | None, _column("What to recommend, in place of a --target.")] = None,
    categorical: Annotated[list[str] | None, _column("A category. Repeatable, as are the next five.")] = None,
    numeric: Annotated[list[str] | None, _column("An amount.")] = None,
    multi_valued: Annotated[list[str] | None, _column("A list of categories, such as tags.")] = None,
    text: Annotated[list[str] | None, _column("Free text, such as a title.")] = None,
    outcome: Annotated[
        list[str] | None, _column("A feature that is known only after its event, such as a delay.")
    ] = None,
    ignore: Annotated[list[str] | None, _column("A column to leave out.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the job's name, with .toml.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    workspace: Folder = WORKSPACE,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Look at your data, and write a first, commented job file."""
    with open_session(workspace, as_json) as session:
        from fmpipe.job.reading import parse_override
        from fmpipe.starter import command

        flags = {
            "events.table": table,
            "events.entity": entity and list(filter(None, entity)),
            "events.time": time,
            "target.column": target,
            "target.item": item,
            "features.outcomes": outcome,
        }
        keys = {key: value for key, value in flags.items() if value is not None}
        keys |= dict(map(parse_override, overrides or []))
        listed = {
            "categorical": categorical,
            "numeric": numeric,
            "multi_valued": multi_valued,
            "text": text,
            "ignore": ignore,
        }
        roles = {name: role for role, names in listed.items() for name in names or []}
        session.show(command.init(data, output, overwrite, keys, roles, session.workspace))
