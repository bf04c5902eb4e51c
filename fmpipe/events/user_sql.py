"""The user's SQL: the columns that it reads, whether it looks across rows, and what comes from side tables."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from fmpipe.job.values import fold
from fmpipe.tables.parts import Columns, describe, no_rows
from fmpipe.tables.sql_tree import Node, column_of, nodes, parse
from fmpipe.tables.warehouse import Connection, identifier, only_row

_PER_ROW = {"LOGICAL_PROJECTION", "LOGICAL_FILTER", "LOGICAL_UNNEST", "LOGICAL_ORDER_BY"}
_JOINS = {"LOGICAL_COMPARISON_JOIN", "LOGICAL_ANY_JOIN", "LOGICAL_CROSS_PRODUCT"}
_LEFT_JOINS = _JOINS | {"LOGICAL_ASOF_JOIN", "LOGICAL_DELIM_JOIN"}
_CLOCK_WORDS = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?")
_CHANGING_FUNCTIONS = re.compile(
    r"now|today|ago|age|random|uuid(v\d)?|gen_random_uuid|transaction_timestamp|(get_)?current_.*"
)


def columns_read(tables: dict[str, Columns], sql: str, wanted: Callable[[str], bool]) -> dict[str, set[int]]:
    """Return the positions of each table's columns on which the `wanted` columns of the result depend."""
    read = {name: set[int]() for name in tables}
    with _planner(tables) as db:
        cells = ", ".join(map(identifier, filter(wanted, describe(db, sql)))) or "1"
        plan = _plan(db, f"SELECT {cells} FROM (\n{sql}\n)", optimize=True)
    if plan["error"]:
        return {name: set(range(len(columns))) for name, columns in tables.items()}
    for scan in nodes(plan, type="LOGICAL_GET"):
        if (name := _table_of(scan)) in tables:
            read[name] |= {each["index"] for each in scan["column_indexes"] if each["index"] < len(tables[name])}
    return {name: positions or {0} for name, positions in read.items()}  # without any column, rows cannot be counted


def why_not_per_row(tables: dict[str, Columns], sql: str) -> str | None:
    """Return why the SQL's result for all rows of `source` may differ from its results for each, put together."""
    with _planner(tables) as db:
        tree, plan = parse(db, sql), _plan(db, sql, optimize=False)
    called = (node["function_name"].lower() for node in nodes(tree, type="FUNCTION"))
    named = (column_of(node) or "" for node in nodes(tree, type="COLUMN_REF"))
    if word := next(filter(_CHANGING_FUNCTIONS.fullmatch, called), next(filter(_CLOCK_WORDS.fullmatch, named), None)):
        return f"uses {word}, whose value changes between runs"
    per_row = not plan["error"] and _depends_per_row(plan["plans"][0], {})
    return (
        None if per_row else "looks across rows, as grouping, a window, DISTINCT or a join of `source` to itself does"
    )


def _depends_per_row(node: Node, ctes: dict[int, bool | None]) -> bool | None:
    """Return True if a node takes the rows of `source` one by one, False if it takes none, and else None."""
    kind, children = node["type"], node.get("children", [])
    if kind == "LOGICAL_GET" and not children:
        return _table_of(node) == "source"
    if kind == "LOGICAL_CTE_REF":
        return ctes.get(node["cte_index"])
    if kind == "LOGICAL_MATERIALIZED_CTE":
        return _depends_per_row(children[1], ctes | {node["table_index"]: _depends_per_row(children[0], ctes)})
    found, join = [_depends_per_row(child, ctes) for child in children], node.get("join_type", "INNER")
    if all(each is False for each in found):
        return False
    per_row = (
        (found == [True] and kind in _PER_ROW)
        or (
            found == [True, False]
            and kind in _LEFT_JOINS
            and join in ("INNER", "LEFT", "SEMI", "ANTI", "MARK", "SINGLE")
        )
        or (found == [False, True] and kind in _JOINS and join in ("INNER", "RIGHT"))
    )
    return per_row or None


def _table_of(scan: Node) -> str:
    return (scan.get("function_data") or {}).get("table", "")


def _plan(db: Connection, sql: str, optimize: bool) -> Any:
    return json.loads(only_row(db.execute(f"SELECT json_serialize_plan(?, optimize := {optimize})", [sql]))[0])


@contextmanager
def _planner(tables: dict[str, Columns]) -> Iterator[Connection]:
    """Yield a connection with these tables, empty. The optimisers that would make use of that are off."""
    with duckdb.connect(config={"enable_external_access": False, "autoinstall_known_extensions": False}) as db:
        db.execute("SET disabled_optimizers = 'statistics_propagation,empty_result_pullup'")
        for name, columns in tables.items():
            db.execute(f"CREATE TABLE {identifier(name)} AS {no_rows(columns)}")
        yield db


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
