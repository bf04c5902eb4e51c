"""Telling a folder of several tables from a folder of one table's files."""

import re
from collections import defaultdict
from itertools import combinations

from fmpipe.events.source import Source
from fmpipe.job import Events
from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import DatabaseUrl, Location
from fmpipe.tables.delta import is_delta_table
from fmpipe.tables.finding import list_files
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Warehouse

_MOST_TABLES = 40


def tables_in(events: Events, warehouse: Warehouse) -> dict[str, str]:
    """Return each table's path below the folder by its name, or nothing unless there are several.

    Files whose names differ only in digits are one table, and so is a subfolder. If the columns of all are alike, as
    those of jan.csv and feb.csv are, the whole folder is one.
    """
    folder = events.path
    if isinstance(folder, DatabaseUrl) or events.sql or is_delta_table(folder):
        return {}
    try:
        base, files, _ = list_files(folder, "events.path")
    except UserError:  # such as the name of a catalog
        return {}
    groups = defaultdict[str, set[str]](set)
    for entry in {file.parts[len(base.parts)] for file in files if base == folder != file}:
        groups[re.sub(r"\d+|=.*", "", entry)].add(entry)
    if not 1 < len(groups) <= _MOST_TABLES:
        return {}
    headers = {}
    for entries in sorted(map(sorted, groups.values())):
        if columns := _columns(events, base / entries[0], warehouse):
            headers[_pattern(entries, is_folder=base / entries[0] not in files)] = columns
    if all(one <= other or other <= one for one, other in combinations(headers.values(), 2)):
        return {}
    names = (re.sub(r"\W+", "_", path.split(".")[0].split("[")[0]).strip("_")[:60] or "table" for path in headers)
    found: dict[str, str] = {}
    for name, path in zip(names, headers, strict=True):
        found[f"{name}_{len(found)}" if name in found else name] = path
    return found


def _columns(events: Events, path: Location, warehouse: Warehouse) -> set[str]:
    """Return the columns of a file or subfolder, or none if it is no table."""
    try:
        own = events.model_copy(update={"path": path, "table": None})
        return Source(Snapshot(warehouse.folder, None), own, None).column_names(warehouse)
    except UserError:
        return set()


def _pattern(entries: list[str], is_folder: bool) -> str:
    """Return a glob for names that differ only in digits, or in the value of a partition."""
    if not entries[1:]:
        return entries[0]
    pieces, (key, equals, _) = re.split(r"\d", entries[0]), entries[0].partition("=")
    return (f"{key}=*" if equals else f"{pieces[0]}[0-9]*{pieces[-1]}") + "/**/*" * is_folder
