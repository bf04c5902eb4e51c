"""Each single thing that a model reads, under a name that a person can read."""

from collections.abc import Iterator
from dataclasses import dataclass

from fmpipe.features.encoding import Averages, Categories, Encoding, Field, Rule, Statistic, Statistics, Summary
from fmpipe.features.windows import OWN_ROW
from fmpipe.job.values import spelled

_TIMES = {"gap": "days since the event before", "since_last": "days since the last event"}
_OF_EVENTS = {"(gap)": "the spacing", "(hour)": "the hours"}
_WORDS = {"min": "minimum", "max": "maximum", "first": "first value", "last": "last value"}


@dataclass(frozen=True, kw_only=True)
class Input:
    """It is some slots of the query or of its history, a number of a summary, or a rule."""

    name: str
    owner: str
    """The column that it counts as part of, in importance and reasons."""
    type: tuple[str, str] | None = None
    """The category and its value, if it is about the rows of one type."""
    slots: tuple[int, ...] = ()
    in_history: bool = False
    summary: int | None = None
    rule: int | None = None
    counted: bool = False
    """Whether its name reads as a plural after the value, as in '2 events in the last 90 days'."""
    private: bool = False
    """Whether its name or its values may identify another entity."""


def inputs_of(encoding: Encoding) -> list[Input]:
    """Leave out the numbers that never varied in training, since the model reads nothing of them."""
    by_column: dict[str, list[tuple[Field, slice]]] = {}
    for field, place in zip(encoding.fields, encoding.places, strict=True):
        by_column.setdefault(field.column, []).append((field, place))
    found = [each for fields in by_column.values() for each in _of_column(fields)]
    categories = {field.column: field for field in encoding.fields if isinstance(field, Categories)}
    for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True):
        varying = (n for n in range(summary.width) if not summary.scales or summary.scales[n])
        found += [_of_summary(summary, n, place.start + n, categories) for n in varying]
    for n, rule in enumerate(encoding.rules):
        if rule.from_features and rule.summary is None and not rule.repeats:
            found.append(Input(name=_of_rule(rule), owner=rule.owner, rule=n))
    return found


def _of_column(fields: list[tuple[Field, slice]]) -> Iterator[Input]:
    first = fields[0][0]
    if own := tuple(n for field, place in fields if field.in_query for n in range(place.start, place.stop)):
        table, _, age = first.name.partition(".")
        name = f"days since the row of {table}{' became known' * (age != '(age)')}" if is_age(first) else first.name
        private = isinstance(first, Categories) and first.holds_keys
        counted = is_age(first) or first.column in _TIMES
        yield Input(name=_TIMES.get(first.column, name), owner=first.name, slots=own, counted=counted, private=private)
    if past := tuple(n for field, place in fields if field.in_history for n in range(place.start, place.stop)):
        name = f"{_OF_EVENTS.get(first.name, first.name)} of the last events"
        yield Input(name=name, owner=first.name, slots=past, in_history=True)


def is_age(field: Field) -> bool:
    return field.column.startswith("age_")


def _of_rule(rule: Rule) -> str:
    if rule.is_own:
        return rule.name
    return (
        f"{rule.head or 'the target'} in the {_span(rule.seconds)}"
        if rule.terms
        else f"the rule {rule.name}{f' of {rule.head}' if rule.head else ''}"
    )


def _span(seconds: int, ahead: bool = False) -> str:
    return f"{'next' if ahead else 'last'} {spelled(seconds).removeprefix('1 ')}"


def _of_summary(summary: Summary, n: int, position: int, categories: dict[str, Categories]) -> Input:
    number = summary.statistics[n] if isinstance(summary, Statistics) else summary.signals[n - 1] if n else None
    field = categories.get(number.column) if number else None
    where = number.where if isinstance(number, Statistic) else None
    name = _statistic(summary, summary.statistics[n]) if isinstance(summary, Statistics) else _average(summary, n)
    has_span = not (isinstance(summary, Statistics) and summary.formula) and tuple(summary.by) != OWN_ROW
    return Input(
        name=f"{name} in the {_span(summary.seconds, summary.ahead)}" if has_span else name,
        owner=summary.owners[n],
        type=(where.name, where.value) if where else None,
        summary=position,
        counted=number.function in ("count", "distinct", "age") if isinstance(number, Statistic) else not n,
        private=bool(field and number and number.equals is not None and not field.is_common(number.equals)),
    )


def _statistic(summary: Statistics, statistic: Statistic) -> str:
    name, function, rows = statistic.name, statistic.function, f"rows of {summary.table}" if summary.table else "events"
    if summary.formula:
        return name
    if words := summary.words:
        score = f"score of the text in {name}" + (f" for {words.classes[statistic.output]}" if words.classes else "")
        return score if tuple(summary.by) == OWN_ROW else f"{_WORDS.get(function, function)} {score}"
    names = {
        "count": rows,
        "age": f"days {'until the next' if summary.ahead else 'since the last'} of the {rows}",
        "distinct": f"distinct values of {name}",
        "share": f"share of {name} = {statistic.equals}",
    }
    where = f" where {statistic.where.name} = {statistic.where.value}" if statistic.where else ""
    return names.get(function, f"{_WORDS.get(function, function)} of {name}") + where


def _average(summary: Averages, n: int) -> str:
    value = f" with this {summary.name}" if any(column != "entity" for column in summary.by) else ""
    events = f"events{' of all entities' * summary.across_entities}{value}"
    if not n:
        return events
    signal, among = summary.signals[n - 1], f" among {events}" if summary.by != ["entity"] else ""
    if signal.equals is not None:
        return f"smoothed share of {signal.name} = {signal.equals}{among}"
    return f"smoothed mean of {signal.name}{among}"
