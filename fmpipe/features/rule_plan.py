"""Choosing the one-line rules that a model is compared with, and taking their SQL apart into windows."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from fmpipe.events.related import RelatedTable
from fmpipe.features.encoding import Averages, Categories, Encoding, Rule, Term
from fmpipe.features.engine import user_rows
from fmpipe.features.rules import DAYS_SINCE_LAST, create_rule_inputs
from fmpipe.job.question import OwnRule
from fmpipe.job.related import LABELS
from fmpipe.job.values import fold, seconds, spelled
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.tables.sql_tree import Node, column_of, nodes, parse, parsed_expression
from fmpipe.tables.warehouse import Connection, as_user_error, identifier, literal, only_row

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


_HORIZONS = (1, 3, 6, 12)
_MOST_MEANS, _MOST_CLASSES = 4, 50
_ADVICE = (
    f"A rule is a number made of the features that a query sees and {DAYS_SINCE_LAST}. With `over`, it may also "
    "have count, sum, avg, min and max of the entity's events."
)


def plan_rules(db: Connection, task: Task, encoding: Encoding) -> list[Rule]:
    """Return the built-in rules that fit the job, then the user's."""
    if task.spec.rules is None or not task.target.has_rules:
        return []
    db.execute("SET enable_external_access = false")
    own = [_own_rule(db, task, encoding, name, rule) for name, rule in task.spec.rules.items()]
    built_in = [*_past_labels(db, task, encoding), *_from_summaries(encoding)]  # the run rate names positions
    if task.sampler.has_history:
        built_in.append(Rule(name="recency", owner="(since last)", value=DAYS_SINCE_LAST))
    if taken := next((rule.name for rule in built_in if rule.name in task.spec.rules), None):
        raise UserError(f"rules.{taken}: a built-in rule has that name. Choose another.")
    return built_in + own


def _from_summaries(encoding: Encoding) -> Iterator[Rule]:
    """Yield the entity's frequency and mean label over each span, and the mean label of the query's values.

    Where events have no label, the means of the first few numbers take its place, over the longest span.
    """
    by_value = {}
    for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True):
        span = spelled(summary.seconds).replace(" ", "_")
        if not isinstance(summary, Averages):
            means = [n for n, each in enumerate(summary.statistics) if each.function in ("mean", "share")]
            for n in means[:1] if summary.table == LABELS else ():
                yield Rule(name=f"mean_label_{span}", owner=summary.owners[n], summary=place.start + n)
            continue
        signals = list(enumerate(summary.signals, place.start + 1))
        has_label = bool(signals) and summary.signals[0].column == "label"
        if summary.by == ["entity"]:
            yield Rule(name=f"frequency_{span}", owner=summary.name, summary=place.start)
            if has_label:
                yield Rule(name=f"mean_label_{span}", owner=summary.owners[1], summary=place.start + 1)
            else:
                by_value = {s.name: Rule(name=f"mean_{s.name}_{span}", owner=s.name, summary=n) for n, s in signals}
        elif has_label and len(summary.by) == 1:
            name = f"mean_label_by_{summary.name}"
            by_value[summary.name] = Rule(name=name, owner=summary.name, summary=place.start + 1)
    yield from islice(by_value.values(), _MOST_MEANS)


def _past_labels(db: Connection, task: Task, encoding: Encoding) -> list[Rule]:
    """Return a forecast's own aggregate over past spans, and its run rate if it adds up.

    For classes it is the aggregate inside the expression, such as the count in `count(*) > 0`.
    """
    target, table = task.spec.target, task.target.source
    if not (target.aggregate and target.horizon):
        return []
    parsed, horizon = ParsedRule(db, parsed_expression(db, target.aggregate, target.place)), seconds(target.horizon)
    if encoding.classes and parsed.terms:
        parsed.value, parsed.terms = '"(term 0)"', parsed.terms[:1]
    with suppress(UserError):  # such as first(...), which no sum can give
        rule = _checked(db, task, encoding, parsed, table, target.place)
        names = {n * horizon: f"past_{spelled(n * horizon).replace(' ', '_')}" for n in _HORIZONS}
        rules = [Rule(name=name, seconds=span, **rule) for span, name in names.items()]
        if parsed.adds_up and rule["from_features"] and not encoding.classes:
            about = {"owner": rule["owner"], "since": rule["since"]}
            rules.append(Rule(name="run_rate", rates_of=list(range(1, len(rules))), seconds=horizon, **about))
        return rules
    named = (field for field in encoding.own_fields if fold(field.name) in parsed.columns)
    return [_last_category(field) for field in named if isinstance(field, Categories) and field.kind == "categorical"]


def _last_category(field: Categories) -> Rule:
    values = ", ".join(map(literal, field.values[:_MOST_CLASSES]))
    return Rule(
        name=f"last_{field.name}", owner=field.name, value=f"list_position([{values}], {identifier(field.name)})"
    )


def _own_rule(db: Connection, task: Task, encoding: Encoding, name: str, rule: OwnRule) -> Rule:
    place = f"rules.{name}"
    parsed = ParsedRule(db, parsed_expression(db, rule.value, place))
    if parsed.has_window or bool(parsed.terms) != bool(rule.over):
        raise UserError(f"{place}: an aggregate and `over`, such as over = '90 days', go together. {_ADVICE}")
    checked = _checked(db, task, encoding, parsed, None, place)
    return Rule(name=name, seconds=seconds(rule.over or "0 days"), is_own=True, **checked)


def _checked(
    db: Connection, task: Task, encoding: Encoding, parsed: ParsedRule, table: RelatedTable | None, place: str
) -> dict[str, Any]:
    """Return the fields of a rule, after trying its SQL on the training period."""
    rows = user_rows(table.revisions if table else "revisions")
    rows = f"""(FROM ({rows}) WHERE "(known)" < (SELECT max(cutoff) FROM training_queries))"""
    with as_user_error(place, _ADVICE):
        terms = [_with_magnitude(db, term, rows) for term in parsed.terms]
        create_rule_inputs(db, encoding)
        blanks = "".join(f', 0::DOUBLE AS "(term {n})"' for n in range(len(terms)))
        db.execute(f'SELECT "(query)", ({parsed.value})::DOUBLE FROM (SELECT *{blanks} FROM rule_inputs LIMIT 1000)')
        (since,) = only_row(db.execute(f'SELECT min("(known)")::DATE FROM {rows}')) if terms else (None,)
    source = table or task.schema
    features = {fold(f.name): table.named(f.name) if table else f.name for f in source.features}
    features |= {fold(field.name): field.name for field in encoding.own_fields if not table}
    read = sorted(parsed.columns - {DAYS_SINCE_LAST, fold(source.events.time or "")})
    counted = table.named("(count)") if table else "(frequency)" if terms else "(since last)"
    # Of several columns, a number is the likeliest to be what is summed.
    numbers = {fold(feature.name) for feature in source.features if feature.role == "numeric"}
    owner = max((name for name in read if name in features), key=numbers.__contains__, default=None)
    return {
        "owner": features[owner] if owner else counted,
        "value": parsed.value,
        "terms": terms,
        "table": table and table.name,
        "since": since.toordinal() if since else 1,
        "from_features": set(read) <= features.keys(),
    }


def _with_magnitude(db: Connection, term: Term, rows: str) -> Term:
    size = f"count({term.sql})" if term.function == "distinct" else f"max(abs(finite({term.sql})))"
    return term.model_copy(update={"magnitude": only_row(db.execute(f"SELECT {size} FROM {rows}"))[0] or 1.0})
