"""Looking into the user's SQL through DuckDB's own parser."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, as_user_error, only_row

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


def nodes(tree: Any, **wanted: str) -> Iterator[Node]:
    """Yield every node of `tree` whose keys have the `wanted` values."""
    if isinstance(tree, dict) and all(tree.get(key) == value for key, value in wanted.items()):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes(child, **wanted)


def column_of(node: Node) -> str | None:
    """Return the folded name of the column that a node names, or None if it is another expression."""
    return fold(node["column_names"][-1]) if node.get("type") == "COLUMN_REF" else None
