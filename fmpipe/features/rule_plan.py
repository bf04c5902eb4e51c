"""Choosing the one-line rules that a model is compared with, and the features that the user derives."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import numpy as np

from fmpipe.events.labels import of_value
from fmpipe.events.related import RelatedTable
from fmpipe.features.encoding import Averages, Categories, Encoding, Field, Rule, Statistic, Statistics
from fmpipe.features.formula_plan import ParsedFormula, checked, own_formula, take_apart
from fmpipe.features.inputs import inputs_of
from fmpipe.features.rules import values_of
from fmpipe.features.sample import Sample
from fmpipe.job.formulas import DAYS_SINCE_LAST
from fmpipe.job.related import LABELS
from fmpipe.job.values import fold, seconds, spelled
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.tables.sql_tree import parsed_expression
from fmpipe.tables.warehouse import Connection, identifier, literal

_HORIZONS = (1, 3, 6, 12)
_MOST_MEANS, _MOST_CLASSES = 4, 50
_RULES_PER_TABLE = 2


def plan_rules(sample: Sample, encoding: Encoding) -> list[Rule]:
    """Return the built-in rules that fit the job, then the user's."""
    db, task = sample.db, sample.queries.task
    if task.spec.rules is None or not task.target.has_rules:
        return []
    own = [own_formula(db, task, f"rules.{name}", rule) for name, rule in task.spec.rules.items()]
    built_in: list[Rule] = []
    for name, head in task.heads.items():
        past = _past_labels(db, head, encoding.of_head(name), first=len(built_in))
        built_in += [rule.model_copy(update={"head": name}) for rule in past]
    built_in += _from_summaries(encoding)
    if task.sampler.has_history:
        built_in.append(Rule(name="recency", owner="(since last)", repeats="(since last)", value=DAYS_SINCE_LAST))
    if taken := next((rule.name for rule in built_in if rule.name in task.spec.rules), None):
        raise UserError(f"rules.{taken}: a built-in rule has that name. Choose another.")
    tables = (table for table in task.related if table.name != LABELS and sample.has_labels)
    related = {rule.name: rule for table in tables for rule in _of_related(sample, encoding, table)}
    named = {rule.name for rule in built_in + own}
    return built_in + [rule for name, rule in related.items() if name not in named] + own


def _from_summaries(encoding: Encoding) -> Iterator[Rule]:
    """Yield the entity's frequency and mean label over each span, and the mean label of the query's values.

    Where events have no label, the means of the first few numbers take its place, over the longest span.
    """
    by_value = {}
    for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True):
        span = spelled(summary.seconds).replace(" ", "_")
        if not isinstance(summary, Averages):
            means = [n for n, each in enumerate(summary.statistics) if each.function in ("mean", "share")]
            for n in means[:1] if summary.name == LABELS else ():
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


def _past_labels(db: Connection, task: Task, encoding: Encoding, first: int) -> list[Rule]:
    """Return a forecast's own aggregate over past spans, and its run rate if it adds up.

    For classes it is the aggregate inside the expression, such as the count in `count(*) > 0`. The rules
    will stand from the position `first` on.
    """
    target, table = task.spec.target, task.target.source
    if not target.sql or (table and table.has_attributes):  # exits have no past
        return []
    aggregate = target.aggregate or f"count(*) FILTER ({parsed_expression(db, target.sql, target.place)})"
    parsed, horizon = ParsedFormula(db, parsed_expression(db, aggregate, target.place)), seconds(str(target.horizon))
    with suppress(UserError):  # such as first(...), which no sum can give
        take_apart(db, task, parsed, table, target.place)
        if encoding.classes and parsed.terms:
            parsed.value, parsed.terms = '"(term 0)"', parsed.terms[:1]
        if condition := of_value(target):
            parsed.terms = [
                t.model_copy(update={"sql": f"CASE WHEN {condition} THEN {t.sql} END"}) for t in parsed.terms
            ]
            parsed.columns.add(fold(str(target.for_each)))
        rule = checked(db, task, parsed, table, target.place, {(target.of, name) for name in parsed.columns})
        names = {n * horizon: f"past_{spelled(n * horizon).replace(' ', '_')}" for n in _HORIZONS}
        rules = [Rule(name=name, seconds=span, **rule) for span, name in names.items()]
        if parsed.adds_up and rule["from_features"] and target.kind == "regression":
            about = {"owner": rule["owner"], "since": rule["since"]}
            rules.append(
                Rule(name="run_rate", rates_of=list(range(first + 1, first + len(rules))), seconds=horizon, **about)
            )
        return rules
    named = (field for field in encoding.own_fields if fold(field.name) in parsed.columns)
    return [_last_category(field) for field in named if isinstance(field, Categories) and field.kind == "categorical"]


def _last_category(field: Categories) -> Rule:
    values = ", ".join(map(literal, field.values[:_MOST_CLASSES]))
    return Rule(
        name=f"last_{field.name}",
        owner=field.name,
        repeats=field.name,
        value=f"list_position([{values}], {identifier(field.name)})",
    )


def _of_related(sample: Sample, encoding: Encoding, table: RelatedTable) -> Iterator[Rule]:
    """Yield those single inputs from a related table that tell the training labels apart best."""
    columns = {each.column for each in (*table.features, *table.ages)}
    fields = [
        field for field in encoding.own_fields if field.column in columns and field.kind in ("level", "categorical")
    ]
    rules = [_of_field(field) for field in fields]
    places = zip(encoding.summaries, encoding.summary_places, strict=True)
    own = {
        place.start: each
        for each, place in places
        if each.table == table.name and isinstance(each, Statistics) and not (each.words or each.formula)
    }
    inputs = {each.summary: each for each in inputs_of(encoding) if each.summary is not None}
    for position in (start + n for start, summary in own.items() for n in range(summary.width)):
        each = inputs[position]
        rules.append(
            Rule(
                name=_plain(f"{table.name} {position}" if each.private else each.name),
                owner=each.owner,
                summary=position,
            )
        )
    values = np.hstack([sample.of_fields(fields), sample.of_summaries(list(own.values()))])
    best: dict[str, Rule] = {}
    explained = sample.explained_by_each(values)
    for n in np.argsort(-explained, kind="stable")[: np.count_nonzero(explained > 0)]:
        best.setdefault(rules[n].owner, rules[n])
    yield from islice(best.values(), _RULES_PER_TABLE)


def _of_field(field: Field) -> Rule:
    if isinstance(field, Categories):
        return _last_category(field).model_copy(update={"name": _plain(field.name)})
    return Rule(name=_plain(field.name), owner=field.name, repeats=field.name, value=identifier(field.name))


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name.replace(" in the", "")).strip("_")


def plan_derived(sample: Sample) -> Iterator[Statistics]:
    """Yield the user's own features, each as a summary with one number."""
    db, task = sample.db, sample.queries.task
    for name, formula in task.spec.derived.items():
        rule = own_formula(db, task, f"derived.{name}", formula).model_copy(
            update={"owner": name, "from_features": True}
        )
        values = values_of(db, sample.queries, [rule], sample.rows, sample.chosen)[:, 0]
        known = values[np.isfinite(values)]
        low, centre, high = np.quantile(known, [0.16, 0.5, 0.84]) if len(known) else (0, 0, 0)
        spread = (high - low) / 2 or np.abs(known - centre).max(initial=0) or 1.0
        number = Statistic(name=name, function="last", centre=centre, spread=spread)
        since = datetime.fromordinal(max(rule.since, 2)).replace(tzinfo=UTC).timestamp() * 10**6
        about = {"name": "(derived)", "by": [], "seconds": rule.seconds, "table": rule.table, "since": since}
        yield Statistics.model_validate(about | {"statistics": [number], "formula": rule})
