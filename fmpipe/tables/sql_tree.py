"""Looking into the user's SQL through DuckDB's own parser."""

import json
import re
from collections.abc import Iterator
from typing import Any

import duckdb

from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.tables.warehouse import Connection, Warehouse, as_user_error, only_row

Node = dict[str, Any]


def parse(db: Connection, sql: str) -> Node:
    return json.loads(only_row(db.execute("SELECT json_serialize_sql(?)", [sql]))[0])


def parsed_expression(db: Connection, sql: str | None, place: str) -> str:
    """Return the user's expression as DuckDB prints it after parsing, so that it is exactly one."""
    with as_user_error(place):
        expression = f"({duckdb.SQLExpression(sql or '')})"
    if any("subquery" in node for node in nodes(parse(db, f"SELECT {expression}"))):
        raise UserError(f"{place} has a subquery. It may read only its own entity's events: join in events.sql.")
    return expression


def normal_form(sql: str) -> str:
    """Return an expression without its spacing, comments, needless brackets and the case of its names."""
    with scratch_in() as folder, Warehouse(folder, "UTC").connect() as db:
        if (tree := parse(db, f"SELECT {sql}"))["error"]:
            return sql
        (printed,) = only_row(db.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]))
    pieces = re.split(r"('(?:[^']|'')*')", printed)  # every second one is a quoted text
    return "".join(piece if n % 2 else piece.replace('"', "").casefold() for n, piece in enumerate(pieces))


def nodes(tree: Any, **wanted: str) -> Iterator[Node]:
    """Yield every node of `tree` whose keys have the `wanted` values."""
    if isinstance(tree, dict) and all(tree.get(key) == value for key, value in wanted.items()):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes(child, **wanted)


def column_of(node: Node) -> str | None:
    """Return the folded name of the column that a node names, or None if it is another expression."""
    return fold(node["column_names"][-1]) if node.get("type") == "COLUMN_REF" else None
