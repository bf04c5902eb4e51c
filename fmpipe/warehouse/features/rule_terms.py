"""Taking a rule's SQL apart into aggregates that can be computed for every cutoff at once, and the rest."""

import json
from typing import Any

from fmpipe.batches.encoding import Term
from fmpipe.job.values import fold
from fmpipe.warehouse.database import Connection, only_row
from fmpipe.warehouse.sql_tree import Node, column_of, nodes, parse

AGGREGATES = {
    "count_star": ("sum", "1"),
    "count": ("sum", "({} IS NOT NULL)::INTEGER"),
    "count_if": ("sum", "{}::BOOLEAN::INTEGER"),
    "countif": ("sum", "{}::BOOLEAN::INTEGER"),
    "bool_or": ("max", "{}::BOOLEAN::INTEGER"),
    "bool_and": ("min", "{}::BOOLEAN::INTEGER"),
    "sum": ("sum", "{}"),
    "avg": ("mean", "{}"),
    "mean": ("mean", "{}"),
    "min": ("min", "{}"),
    "max": ("max", "{}"),
}
"""By SQL function: the statistic, and its argument for one event."""


class ParsedRule:
    def __init__(self, db: Connection, expression: str) -> None:
        """`expression` must be exactly one, as `parsed_expression` returns it."""
        self._db, self._tree = db, parse(db, f"SELECT {expression}")
        (self._select,) = nodes(self._tree, type="SELECT_NODE")
        (top,) = self._select["select_list"]
        self.columns = {name for name in map(column_of, nodes(top)) if name}
        """The folded names of the columns that it reads."""
        self.has_window = any(nodes(top, **{"class": "WINDOW"}))
        self.terms: list[Term] = []
        self.value = self._printed(self._without_aggregates(top))
        """The expression, with "(term 0)", "(term 1)", ... in place of its aggregates."""

    @property
    def adds_up(self) -> bool:
        """Whether it is one sum or count, so that twice the time gives about twice as much."""
        bare = fold(self.value).replace(" ", "") in ('"(term0)"', 'coalesce("(term0)",0)', 'coalesce("(term0)",0.0)')
        return bare and self.terms[0].function == "sum"

    def _without_aggregates(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self._without_aggregates, node))
        if not isinstance(node, dict):
            return node
        if not (term := self._term(node)):
            return {key: self._without_aggregates(child) for key, child in node.items()}
        self.terms.append(term)
        return next(nodes(parse(self._db, f'SELECT "(term {len(self.terms) - 1})"'), type="COLUMN_REF"))

    def _term(self, node: Node) -> Term | None:
        name = node.get("function_name", "").lower() if node.get("type") == "FUNCTION" else ""
        arguments = [each.get("expression", each) for each in node.get("arguments") or node.get("children") or []]
        if name not in AGGREGATES or arguments[1:] or (node.get("distinct") and name != "count"):
            return None
        if not arguments or arguments[0].get("type") == "STAR":
            name, arguments = "count_star", []
        function, form = ("distinct", "{}::VARCHAR") if node.get("distinct") else AGGREGATES[name]
        sql = form.format(*(f"({self._printed(each)})" for each in arguments))
        sql = sql if function == "distinct" else f"({sql})::DOUBLE"
        sql = f"CASE WHEN {self._printed(node['filter'])} THEN {sql} END" if node.get("filter") else sql
        return Term.model_validate({"name": name, "function": function, "sql": sql})

    def _printed(self, node: Node) -> str:
        self._select["select_list"] = [node]
        (text,) = only_row(self._db.execute("SELECT json_deserialize_sql(?)", [json.dumps(self._tree)]))
        return str(text).removeprefix("SELECT ")
