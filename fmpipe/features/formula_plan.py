"""Taking the SQL of a rule or a derived feature apart into windows, and trying it on the training period."""

import json
from collections.abc import Callable
from typing import Any

from fmpipe.events.formula_columns import Named, named_columns, resolved
from fmpipe.events.related import RelatedTable, related_tables
from fmpipe.events.schema import Feature
from fmpipe.features.encoding import Rule, Term
from fmpipe.features.engine import table_rows, user_rows
from fmpipe.features.rules import create_rule_inputs
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.formulas import AGGREGATES, CUTOFF, DAYS_SINCE_LAST, Formula
from fmpipe.job.values import fold, seconds
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.tables.sql_tree import Node, column_of, nodes, parse, parsed_expression, references, written_name
from fmpipe.tables.warehouse import Connection, as_user_error, identifier, literal, only_row

_ADVICE = (
    f"A formula is a number made of the columns that a query sees, {CUTOFF} and {DAYS_SINCE_LAST}. With `over` or "
    "`ahead`, it may also have count, sum, avg, min and max of rows."
)
_CHANGING = {"now", "today", "random", "uuid", "get_current_timestamp", "transaction_timestamp", "current_date"}
_NUMBER = r"[-+]?((0|[1-9]\d{0,14})(\.\d+|,(\d\d?|\d{4,}))?|0,\d+|\d\.?\d*[eE][-+]?\d+)"
"""Without leading zeros, which codes have, and without a comma that may part thousands."""
_DAY_FORMATS = ("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%Y")


class ParsedFormula:
    def __init__(self, db: Connection, expression: str) -> None:
        """`expression` must be exactly one, as `parsed_expression` returns it."""
        self._db, self._tree = db, parse(db, f"SELECT {expression}")
        (self._select,) = nodes(self._tree, type="SELECT_NODE")
        (self._top,) = self._select["select_list"]
        self.columns = {name for name in map(column_of, nodes(self._top)) if name}
        """The folded names of the columns that it reads."""
        self.functions = {str(node["function_name"]).lower() for node in nodes(self._top, type="FUNCTION")}
        self.has_window = any(nodes(self._top, **{"class": "WINDOW"}))
        self.terms: list[Term] = []
        self.value = ""
        """Once it is taken apart: the expression, with "(term 0)", "(term 1)", ... in place of its aggregates."""

    @property
    def adds_up(self) -> bool:
        """Whether it is one sum or count, so that twice the time gives about twice as much."""
        bare = fold(self.value).replace(" ", "") in ('"(term0)"', 'coalesce("(term0)",0)', 'coalesce("(term0)",0.0)')
        return bare and self.terms[0].function == "sum"

    def rewrite(self, sql_of: Callable[[str, bool], str]) -> None:
        """Replace each column by the SQL for its name and for whether it is aggregated."""
        for node, is_aggregated in list(references(self._top, AGGREGATES)):
            other = self._node(sql_of(written_name(node), is_aggregated))
            node.clear()
            node.update(other)

    def take_apart(self, type_of: Callable[[str], str]) -> None:
        """Set `terms` and `value`. `type_of` gives the type of an aggregate's argument."""
        self.value = self._printed(self._without_aggregates(self._top, type_of))

    def _without_aggregates(self, node: Any, type_of: Callable[[str], str]) -> Any:
        if isinstance(node, list):
            return [self._without_aggregates(each, type_of) for each in node]
        if not isinstance(node, dict):
            return node
        if result := self._add_term(node, type_of):
            return self._node(result)
        return {key: self._without_aggregates(child, type_of) for key, child in node.items()}

    def _add_term(self, node: Node, type_of: Callable[[str], str]) -> str | None:
        """If the node is an aggregate, return the SQL that stands for it. Times are aggregated as seconds."""
        name = node.get("function_name", "").lower() if node.get("type") == "FUNCTION" else ""
        arguments = [each.get("expression", each) for each in node.get("arguments") or node.get("children") or []]
        if name not in AGGREGATES or arguments[1:] or (node.get("distinct") and name != "count"):
            return None
        if not arguments or arguments[0].get("type") == "STAR":
            name, arguments = "count_star", []
        function, form = ("distinct", "{}::VARCHAR") if node.get("distinct") else AGGREGATES[name]
        sql, result = form.format(*(f"({self._printed(each)})" for each in arguments)), f'"(term {len(self.terms)})"'
        if function in ("min", "max", "mean") and (kind := type_of(sql)).startswith(("DATE", "TIMESTAMP")):
            sql, result = f"epoch({sql}::TIMESTAMPTZ)", f"to_timestamp({result})::{kind}"
        sql = sql if function == "distinct" else f"({sql})::DOUBLE"
        sql = f"CASE WHEN {self._printed(node['filter'])} THEN {sql} END" if node.get("filter") else sql
        self.terms.append(Term.model_validate({"name": name, "function": function, "sql": sql}))
        return result

    def _node(self, sql: str) -> Node:
        return next(nodes(parse(self._db, f"SELECT {sql}"), type="SELECT_NODE"))["select_list"][0]

    def _printed(self, node: Node) -> str:
        self._select["select_list"] = [node]
        (text,) = only_row(self._db.execute("SELECT json_deserialize_sql(?)", [json.dumps(self._tree)]))
        return str(text).removeprefix("SELECT ")


def condition_sql(db: Connection, spec: DataSpec, key: str) -> str:
    """Return the job's formula with this key, which has no aggregate, as SQL over the view `rule_inputs`."""
    parsed = _with_columns(db, spec, key, lambda sql: "")
    parsed.take_apart(str)
    return parsed.value


def _with_columns(db: Connection, spec: DataSpec, key: str, rows: Callable[[str], str]) -> ParsedFormula:
    """Parse a formula. Its columns become those of `rule_inputs` or, in aggregates, of the `rows` that have them."""
    formula = spec.formulas[key]
    parsed = ParsedFormula(db, parsed_expression(db, formula.value, key))
    if changing := sorted(parsed.functions & _CHANGING):
        raise UserError(f"{key}: {changing[0]}() differs between training and scoring. A query's time is {CUTOFF}.")
    if parsed.has_window or parsed.functions.isdisjoint(AGGREGATES) == bool(formula.span):
        raise UserError(f"{key}: an aggregate and `over`, such as over = '90 days', go together. {_ADVICE}")

    def sql_of(name: str, is_aggregated: bool) -> str:
        if fold(name) in (CUTOFF, DAYS_SINCE_LAST):
            return name
        return _column(db, spec, key, resolved(spec, key, name, is_aggregated), rows)

    with as_user_error(key, _ADVICE):
        parsed.rewrite(sql_of)
    return parsed


def own_formula(db: Connection, task: Task, key: str, formula: Formula) -> Rule:
    """Return the entry of `[rules]` or `[derived]` with this key."""
    table = next((each for each in task.related if each.name == formula.of), None)
    create_rule_inputs(db, task)
    parsed = _with_columns(db, task.spec, key, lambda sql: _rows(task, table, sql))
    take_apart(db, task, parsed, table, key)
    read = {(each.table, fold(each.column)) for each in named_columns(task.spec, key, formula)}
    about = checked(db, task, parsed, table, key, read) | {
        "by": [link.column for link in table.key] if table else ["entity"]
    }
    span = {"seconds": seconds(formula.span or "0 days"), "ahead": bool(formula.ahead)}
    return Rule.model_validate({"name": key.partition(".")[2], "is_own": True} | span | about)


def take_apart(db: Connection, task: Task, parsed: ParsedFormula, table: RelatedTable | None, place: str) -> None:
    with as_user_error(place, _ADVICE):
        parsed.take_apart(
            lambda sql: db.execute(f"DESCRIBE SELECT {sql} FROM {_rows(task, table, sql)}").fetchall()[0][1]
        )


def checked(
    db: Connection,
    task: Task,
    parsed: ParsedFormula,
    table: RelatedTable | None,
    place: str,
    read: set[tuple[str | None, str]],
) -> dict[str, Any]:
    """Return the fields of a rule, after trying its SQL. `read` has its folded columns, each after its table."""
    before = '"(known)" < (SELECT max(cutoff) FROM training_queries)'
    rows = f"(FROM {_rows(task, table, *(term.sql for term in parsed.terms))} WHERE {before})"
    with as_user_error(place, _ADVICE):
        terms = [_with_magnitude(db, term, rows) for term in parsed.terms]
        create_rule_inputs(db, task)
        blanks = "".join(f', NULL::DOUBLE AS "(term {n})"' for n in range(len(terms)))
        db.execute(f'SELECT "(query)", ({parsed.value})::DOUBLE FROM (SELECT *{blanks} FROM rule_inputs LIMIT 1000)')
        (since,) = only_row(db.execute(f'SELECT min("(known)")::DATE FROM {rows}')) if terms else (None,)
    features: dict[tuple[str | None, str], Feature] = {(None, fold(each.name)): each for each in task.schema.features}
    for other in task.related:
        features |= {(other.name, fold(each.name)): other.prefixed([each])[0] for each in other.features}
    read -= {(table and table.name, fold((table or task.schema).events.time or ""))} if terms else set()
    counted = table.named("(count)") if table else "(frequency)" if terms else "(since last)"
    # Of several columns, a number is the likeliest to be what is summed.
    listed = sorted((features[name] for name in read & features.keys()), key=lambda each: each.name)
    owner = max(listed, key=lambda each: each.role == "numeric", default=None)
    return {
        "owner": owner.name if owner else counted,
        "value": parsed.value,
        "terms": terms,
        "table": table and table.name,
        "since": since.toordinal() if since else 1,
        "from_features": read <= features.keys(),
    }


def _rows(task: Task, table: RelatedTable | None, *sql: str) -> str:
    return f"({user_rows(table_rows(task, table, sql, 'revisions'))})"


def _column(db: Connection, spec: DataSpec, key: str, named: Named, rows_with: Callable[[str], str]) -> str:
    """Return the SQL of a column. One that the job does not list gets the type that all its cells have."""
    table, name = next((each for each in related_tables(spec) if each.name == named.table), None), fold(named.column)
    roles, events = (table.roles, table.events) if table else (spec.features, spec.events)
    if not named.is_aggregated:
        sql, rows = identifier(table.named(named.column) if table else named.column), "rule_inputs"
    else:
        is_joined = table and table.name != spec.formulas[key].of
        joined = table.formula_columns if table and is_joined else []
        sql = identifier(next((f"({each.column})" for each in joined if fold(each.name) == name), named.column))
        rows = rows_with(sql)
    is_text = db.execute(f"DESCRIBE SELECT {sql} FROM {rows}").fetchall()[0][1] == "VARCHAR"
    if not is_text or name in map(fold, [*roles.names, *events.entity]):
        return sql
    return _typed(db, key, named.column, sql, rows, events.time_format)


def _typed(db: Connection, key: str, name: str, sql: str, rows: str, time_format: str | None) -> str:
    """Return the first cast that reads every cell. A later cell that it cannot read is an error, and not a null."""
    cell = f"trim({sql}::VARCHAR)"
    days = [time_format] if "%" in (time_format or "") else _DAY_FORMATS
    shapes = {
        f"replace({cell}, ',', '.')::DOUBLE": _NUMBER,
        f"{cell}::BOOLEAN": "(?i)true|false",
        f"{cell}::DATE": r"\d{4}-\d\d-\d\d",
        f"{cell}::TIMESTAMPTZ": r"\d{4}[-/]\d\d[-/]\d\d.*",
    }
    written = {
        f"coalesce(try_strptime({cell}, {literal(str(form))}), {cell}::TIMESTAMP)::TIMESTAMPTZ": form for form in days
    }
    tests = [f"regexp_full_match({cell}, {literal(shape)})" for shape in shapes.values()]
    tests += [f"try_strptime({cell}, {literal(str(form))}) IS NOT NULL" for form in days]
    cells = f"(SELECT DISTINCT {sql} FROM {rows} WHERE NOT is_blank({sql}))"
    fits = only_row(db.execute(f"SELECT {', '.join(f'bool_and({test})' for test in tests)} FROM {cells}"))
    casts = [cast for cast, does_fit in zip([*shapes, *written], fits, strict=True) if does_fit]
    if casts[1:] and casts[0] in written:
        raise UserError(f"{key}: the dates in '{name}' may have the day or the month first. Read them with strptime.")
    return f"CASE WHEN NOT is_blank({cell}) THEN {casts[0]} END" if casts else sql


def _with_magnitude(db: Connection, term: Term, rows: str) -> Term:
    size = f"count({term.sql})" if term.function == "distinct" else f"max(abs(finite({term.sql})))"
    return term.model_copy(update={"magnitude": only_row(db.execute(f"SELECT {size} FROM {rows}"))[0] or 1.0})
