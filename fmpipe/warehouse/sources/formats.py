"""Which kind of table a `path` and its `table` name."""

from pathlib import Path
from typing import Literal

from fmpipe.job.inputs import Input
from fmpipe.storage.database_urls import DatabaseUrl
from fmpipe.warehouse.connections.delta import is_delta_table


def is_in_database(named: Input) -> bool:
    """Whether it has a table, and its path is not just the name of an Iceberg catalog."""
    path = named.path
    return bool(named.table) and not (isinstance(path, Path) and not path.suffix and not path.is_file())


def format_of(named: Input) -> Literal["database", "iceberg", "delta", "files"]:
    path = named.path
    if isinstance(path, DatabaseUrl) or is_in_database(named):
        return "database"
    if named.table or path.name.endswith((".metadata.json", ".metadata.json.gz")):
        return "iceberg"
    return "delta" if is_delta_table(path) else "files"


def has_fixed_order(named: Input) -> bool:
    """Whether its rows come in the same order on each read, so that a position can name one."""
    return format_of(named) == "files"
