"""Which columns of the user's SQL take their values from a side table. fmpipe cannot tell when those became known."""

from typing import Any

from fmpipe.job.values import fold
from fmpipe.warehouse.database import Connection
from fmpipe.warehouse.sql_tree import Node, column_of, nodes, parse


def side_table_columns(db: Connection, sql: str, source: set[str], tables: dict[str, set[str]]) -> dict[str, bool]:
    """Return the folded names of those columns, each with whether all its tables are joined by ASOF JOIN.

    `source` and `tables` hold the folded names of the input columns. Names are followed, and not scopes, so a name
    that is reused for something else is listed too.
    """
    tree, found = parse(db, sql), dict[str, bool]()
    for table, columns in tables.items():
        if fold(table) in _tables_in(tree):
            relations = _relations_of(tree, fold(table))
            as_of = any(_tables_in(join["right"]) & relations for join in nodes(tree, type="JOIN", ref_type="ASOF"))
            found |= {name: as_of and found.get(name, True) for name in _derived(tree, relations, columns - source)}
    return found


def _tables_in(tree: Any) -> set[str]:
    return {fold(node["table_name"]) for node in nodes(tree, type="BASE_TABLE")}


def _relations_of(tree: Node, table: str) -> set[str]:
    """Return the table's name, and the names of the aliases, subqueries and CTEs that read nothing else."""
    ctes = [(cte["key"], cte["value"]) for node in nodes(tree) for cte in node.get("cte_map", {}).get("map", [])]
    aliases = [
        (node["alias"], node)
        for kind in ("BASE_TABLE", "SUBQUERY")
        for node in nodes(tree, type=kind)
        if node.get("alias")
    ]
    relations = {table}
    for name, body in ctes + aliases:
        if (read := _tables_in(body)) and read <= relations:
            relations.add(fold(name))
    return relations


def _derived(tree: Node, relations: set[str], columns: set[str]) -> set[str]:
    """Return `columns`, and every name that is computed from one of them or from the `relations`."""
    outputs = []
    for select in nodes(tree, type="SELECT_NODE"):
        only_these = bool(read := _tables_in(select["from_table"])) and read <= relations
        for item in select["select_list"]:
            outputs.append(
                (fold(item.get("alias") or column_of(item) or ""), item, only_these and bool(item.get("alias")))
            )
            outputs += [(fold(each["key"]), each["value"], only_these) for each in item.get("replace_list", [])]
            outputs += [
                (fold(each["value"]), {"type": "COLUMN_REF", "column_names": [each["key"]["column"]]}, only_these)
                for each in item.get("rename_list", [])
            ]

    def reads(expression: Node) -> bool:
        names = ([*map(fold, node["column_names"])] for node in nodes(expression, type="COLUMN_REF"))
        return bool(_tables_in(expression) & relations) or any(
            path[-1] in found or relations.intersection(path[:-1]) for path in names
        )

    found = set(columns)
    while more := {name for name, expression, certain in outputs if certain or reads(expression)} - found:
        found |= more
    return found
