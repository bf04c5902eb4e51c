"""Looking into the user's SQL through DuckDB's own parser."""

import json
import re
from collections.abc import Collection, Iterator
from functools import cache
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


def check_syntax(sql: str, place: str) -> None:
    with scratch_in() as folder, Warehouse(folder, "UTC").connect() as db, as_user_error(place):
        db.extract_statements(sql)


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


def written_name(node: Node) -> str:
    """Return the name in a column reference, which is the same for `a.b` and `"a.b"`."""
    return ".".join(node["column_names"])


def references(tree: Any, within: Collection[str] = (), bound: Collection[str] = ()) -> Iterator[tuple[Node, bool]]:
    """Yield each reference to a column, and whether it stands in one of the functions `within`."""
    if not isinstance(tree, dict):
        for child in tree if isinstance(tree, list) else ():
            yield from references(child, within, bound)
    elif tree.get("type") == "COLUMN_REF":
        yield from [(tree, False)] * (tree["column_names"][0] not in bound)
    elif tree.get("class") == "LAMBDA":
        parameters = [written_name(node) for node, _ in references(tree["lhs"])]
        yield from references(tree["expr"], within, [*bound, *parameters])
    else:
        is_inside = str(tree.get("function_name")).lower() in within
        yield from ((node, inner or is_inside) for node, inner in references(list(tree.values()), within, bound))


@cache
def expression_tree(sql: str, place: str) -> Node:
    """Return the tree of the user's expression where no warehouse is open yet. Callers must not change it."""
    with scratch_in() as folder, Warehouse(folder, "UTC").connect() as db:
        return parse(db, f"SELECT {parsed_expression(db, sql, place)}")
