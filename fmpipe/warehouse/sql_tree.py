"""Looking into the user's SQL through DuckDB's own parser."""

import json
from collections.abc import Iterator
from typing import Any

from fmpipe.job.values import fold
from fmpipe.warehouse.database import Connection, only_row

Node = dict[str, Any]


def parse(db: Connection, sql: str) -> Node:
    return json.loads(only_row(db.execute("SELECT json_serialize_sql(?)", [sql]))[0])


def nodes(tree: Any, **wanted: str) -> Iterator[Node]:
    """Yield every node of `tree` whose keys have the `wanted` values."""
    if isinstance(tree, dict) and all(tree.get(key) == value for key, value in wanted.items()):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes(child, **wanted)


def column_of(node: Node) -> str | None:
    """Return the folded name of the column that a node names, or None if it is another expression."""
    return fold(node["column_names"][-1]) if node.get("type") == "COLUMN_REF" else None
