"""Checks of the user's `target.aggregate`."""

from fmpipe.warehouse.sql_tree import Node, column_of, nodes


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
