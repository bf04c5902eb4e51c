"""The steps of `fmpipe init`: measure the columns, propose a job, check it, and only then write it."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fmpipe.events.column_stats import table_stats
from fmpipe.job import Events
from fmpipe.job.data import ROLES
from fmpipe.job.inputs import Input
from fmpipe.job.reading import assign, explain, map_paths, parse_job, read_text
from fmpipe.job.values import fold
from fmpipe.models.catalog import settings_for
from fmpipe.pipeline import check
from fmpipe.results import CheckResult, InitResult
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.starter.draft import Draft, quoted
from fmpipe.starter.folder import tables_in
from fmpipe.starter.related import Profiled, main_log, propose_labels, propose_population, propose_related
from fmpipe.starter.roles import Proposer
from fmpipe.storage.locations import locate
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.snapshot import format_of
from fmpipe.tables.warehouse import Warehouse

_PREAMBLE = (
    "Proposed by `fmpipe init` from the names and cells of the columns. Read it through: only you know what is known "
    "when a prediction is made. Then run `fmpipe check` and `fmpipe run` on this file."
)
_COMMENTS = {
    "events.path": "A file, folder, glob or database. A local path is relative to this file.",
    "split": "Unless set here, about a tenth each is held out to validate and to test: by time if there is one.",
    "model.name": "`fmpipe models` lists them, and `fmpipe compare` ranks them on this data.",
}


def init(
    data: str, output: Path | None, overwrite: bool, keys: Mapping[str, Any], roles: dict[str, str], space: Workspace
) -> InitResult:
    """Write a job file for `data`. `keys` are the job keys that the user has set, and `roles` the roles of columns."""
    draft = Draft(
        {
            "name": _name(str(keys.get("events.table") or "").rpartition(".")[2] or data),
            "events": {"path": data},
            "features": {},
            "split": {},
        },
        dict(_COMMENTS),
    )
    for key, value in keys.items():
        assign(draft.tables, key, value)
    output = output or Path(f"{draft.tables['name']}.toml")
    if not output.parent.is_dir():
        raise UserError(f"--output: there is no folder {output.parent}. Create it first.")
    if output.is_dir() or (output.exists() and not overwrite):
        raise UserError(f"{output} exists. Name another file with --output, or replace it with --overwrite.")
    _propose(draft, roles, space)
    map_paths(draft.tables, lambda path: _seen_from(output, path))
    checked = _check(draft, output, space)
    if _can_hide_leaks(draft):
        draft.add_outcomes(
            [name for role in ROLES for name in draft.names(f"features.{role}") if name in checked.leaks]
        )
    with output.open("w" if overwrite else "x", encoding="utf-8") as file:
        file.write(text := draft.text(_PREAMBLE))
    return InitResult(path=output, toml=text, rows=checked.rows, warnings=checked.warnings)


def _propose(draft: Draft, roles: dict[str, str], space: Workspace) -> None:
    storage = {key: draft.get(f"events.{key}") for key in Events.model_fields.keys() - {"entity", "known_at"}}
    try:
        events = Events.model_validate({key: value for key, value in storage.items() if value is not None})
    except ValidationError as error:
        raise UserError(explain(error, Events, "events.")) from None
    sql = read_text(events.sql, "events.sql") if events.sql else None
    with progress.stage("Profiling"), space.scratch() as scratch, ExitStack() as stack:
        warehouse, tables = Warehouse(scratch, events.timezone), list[Profiled]()
        for name, below in tables_in(events, warehouse).items():
            own = events.model_copy(update={"path": events.path / below, "table": None})  # type: ignore[operator]
            try:
                stats = stack.enter_context(table_stats(replace(warehouse, folder=scratch / name), own, None))
                tables.append(Profiled(name, f"{draft.get('events.path').rstrip('/')}/{below}", stats))
            except UserError as error:
                draft.note("events", f"Left out: the table {quoted(name)}. {error}")
        if tables:
            main = _choose_main(draft, tables)
        else:
            main = Profiled("", "", stack.enter_context(table_stats(warehouse, events, sql)))
        if len(columns := main.stats.columns) == 1:
            raise UserError(
                f"{main.path or events.place} was read as one column, {quoted(columns[0].name)}, and a job needs "
                "more. If another character stands between its cells, give it as --set events.delimiter=CHARACTER. If "
                "its columns are lined up with spaces, save it as CSV first."
            )
        others = [table for table in tables if table is not main]
        shared = Counter(fold(column.name) for table in others for column in table.stats.columns)
        proposer = Proposer(main.stats, draft, roles, shared)
        proposer.propose_keys(format_of(Input(path=locate(main.path)) if tables else events) == "files")
        propose_labels(draft, others)
        population = propose_population(draft, main, others)
        proposer.propose_target_and_features()
        propose_related(draft, main, [table for table in others if table is not population])
    draft.propose("model.name", "fm_lstm" if draft.get("events.entity") else "dcnv2", _COMMENTS["model.name"])


def _choose_main(draft: Draft, tables: list[Profiled]) -> Profiled:
    """Make the table that --table names, or else the likeliest, the main log."""
    by_name, named = {table.name: table for table in tables}, draft.tables["events"].pop("table", None)
    if named and named not in by_name:
        raise UserError(f"--table: the folder has no table '{named}'. {suggest(named, by_name)}")
    main = by_name[named] if named else main_log(tables)
    draft.tables["events"]["path"] = main.path
    why = "as asked" if named else "the largest that has times, if any has. Choose another with --table"
    draft.note("events", f"The folder holds {len(tables)} tables. The main one is {quoted(main.name)}, {why}.")
    return main


def _check(draft: Draft, output: Path, space: Workspace) -> CheckResult:
    """Check the exact text that will be written."""
    try:
        job = parse_job(draft.text(""), output, {})
        settings_for(job.model)
        with progress.stage("Checking"):
            return check.check(job, space, listed_as_outcomes=job.features.names if _can_hide_leaks(draft) else ())
    except UserError as error:
        keys = ("events.entity", "events.time", "events.id", "events.known_at", "target.column", "target.aggregate")
        tried = ", ".join(f"{key} = {draft.get(key)!r}" for key in keys if draft.get(key))
        raise UserError(
            f"{error} Nothing was written. The proposal had {tried}; flags and --set change any key."
        ) from None


def _can_hide_leaks(draft: Draft) -> bool:
    """Whether the label is on the events of a log, so that a column which gives it away can be listed as an outcome."""
    return bool(draft.get("events.entity") and draft.get("target.column") and not draft.get("target.path"))


def _name(data: str) -> str:
    """Return a job name made from the last part of the path that is no pattern."""
    last = next((part for part in reversed(Path(data).resolve().parts) if "*" not in part), "")
    return re.sub(r"[^A-Za-z0-9_-]+", "_", last.split(".")[0]).strip("_-")[:100] or "job"


def _seen_from(output: Path, path: str) -> str:
    """Return `path` relative to the job file, or absolute if it would begin with many `..`."""
    whole = Path(path).expanduser().resolve()
    relative = os.path.relpath(whole, output.resolve().parent)
    return str(whole) if relative.startswith(("~", "../../../")) else relative
