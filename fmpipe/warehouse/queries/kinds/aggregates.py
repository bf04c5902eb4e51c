"""Checks of the user's `target.aggregate`."""

import duckdb

from fmpipe.job import Target
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, as_user_error
from fmpipe.warehouse.sql_tree import Node, column_of, nodes, parse


def parsed_aggregate(db: Connection, target: Target) -> str:
    """Return the aggregate as DuckDB prints it after parsing, so that it is exactly one expression."""
    assert target.aggregate is not None
    with as_user_error(target.place):
        aggregate = f"({duckdb.SQLExpression(target.aggregate)})"
    if any("subquery" in node for node in nodes(parse(db, f"SELECT {aggregate}"))):
        raise UserError(f"{target.place} has a subquery. It may read only its horizon's events: join in events.sql.")
    return aggregate


def ordered_columns(tree: Node) -> set[str | None]:
    """Return the columns that an expression compares or sorts without a cast."""
    operands: list[Node] = []
    for node in nodes(tree):
        arguments = [each.get("expression", each) for each in node.get("arguments") or node.get("children") or []]
        name, kind = node.get("function_name", ""), str(node.get("type"))
        if kind.startswith(("COMPARE_GREATER", "COMPARE_LESS", "COMPARE_BETWEEN")):
            operands += [node[side] for side in ("left", "right", "input") if side in node]
        elif name in ("min", "max", "least", "greatest", "median", "quantile_disc", "quantile"):
            operands += arguments
        elif name in ("arg_min", "arg_max", "min_by", "max_by"):
            operands += arguments[1:]
        operands += [order["expression"] for order in node.get("orders", [])]
    return set(map(column_of, operands))
