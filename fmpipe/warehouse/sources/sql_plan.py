"""What DuckDB's plan of the user's SQL shows: which columns it reads, and whether it looks across rows."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from fmpipe.warehouse.database import Connection, identifier, only_row
from fmpipe.warehouse.sources.union import Columns, describe, no_rows
from fmpipe.warehouse.sql_tree import Node, column_of, nodes, parse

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
