"""Checks of the user's `target.aggregate`."""

import re

from fmpipe.job.values import fold
from fmpipe.tables.sql_tree import Node, column_of, nodes
from fmpipe.tables.warehouse import Connection, identifier, only_row

_OF_A_TYPICAL_EVENT = re.compile(
    r"(f?avg|(geo)?mean|median|mode|min|first|last|arg_?(min|max)|(min|max)_by|.*quantile.*)"
)


def needs_events(tree: Node) -> bool:
    """Whether an expression describes a typical event, so that 0 would be made up where there is none."""
    return any(_OF_A_TYPICAL_EVENT.fullmatch(node.get("function_name", "")) for node in nodes(tree))


def numbers_ordered_as_text(db: Connection, tree: Node, rows: str) -> str | None:
    """Return a text column of `rows` that holds numbers, and that the expression compares or sorts."""
    ordered, types = _ordered_columns(tree), db.execute(f"DESCRIBE SELECT cells.* FROM {rows}").fetchall()
    for name in (name for name, kind, *_ in types if kind == "VARCHAR" and fold(name) in ordered):
        # Whole numbers of one length are in the same order as text.
        cell = f"cells.{identifier(name)}"
        one_length = f"bool_and({cell} ~ '\\d+') AND count(DISTINCT length({cell})) = 1"
        numbers = f"bool_and(as_written_number({cell}) IS NOT NULL) AND NOT ({one_length})"
        if only_row(db.execute(f"SELECT {numbers} FROM {rows} WHERE NOT is_blank({cell})"))[0]:
            return name
    return None


def _ordered_columns(tree: Node) -> set[str | None]:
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
        operands += [order["expression"] for order in node.get("orders", [])[:1]]  # later keys only break ties
    return set(map(column_of, operands))
