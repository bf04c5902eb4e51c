"""The columns that `[derived]` and `[rules]` name without listing them, and those that they may not name."""

from collections.abc import Iterator
from typing import NamedTuple

from fmpipe.events.schema import Feature
from fmpipe.job.data_spec import SEGMENTS, DataSpec
from fmpipe.job.formulas import AGGREGATES, CUTOFF, DAYS_SINCE_LAST, Formula
from fmpipe.job.population import WHERE
from fmpipe.job.related import POPULATION
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.tables.sql_tree import expression_tree, references, written_name

_PREFIX = "field_read_"


class Named(NamedTuple):
    """A column in a formula."""

    table: str | None
    """The related table, or None for the events."""
    column: str
    is_aggregated: bool


def resolved(spec: DataSpec, key: str, name: str, is_aggregated: bool) -> Named:
    """Return what a name in the formula with this key means.

    Without a table before it, it is a column of the events, of `of` in an aggregate, or of a population's own table.
    """
    prefix, _, column = name.partition(".")
    if table := next((each for each in spec.related if column and fold(each) == fold(prefix)), None):
        return Named(table, column, is_aggregated)
    home = POPULATION if key == WHERE and POPULATION in spec.related else None
    return Named(spec.formulas[key].of if is_aggregated else home, name, is_aggregated)


def named_columns(spec: DataSpec, key: str, formula: Formula) -> Iterator[Named]:
    for node, is_aggregated in references(expression_tree(formula.value, key), AGGREGATES):
        if fold(name := written_name(node)) not in (CUTOFF, DAYS_SINCE_LAST):
            yield resolved(spec, key, name, is_aggregated)
        elif is_aggregated:
            raise UserError(
                f"{key}: {name} belongs to the query, so it cannot stand inside an aggregate. Aggregate first, as in "
                "date_diff('day', max(paid_at), cutoff), and choose the rows by their age with over or ahead."
            )


def is_formula_link(link: Feature) -> bool:
    """Whether a table carries this column only because a formula names it."""
    return link.column.startswith(_PREFIX)


def is_for_reports(link: Feature) -> bool:
    """Whether only a rule or a segment names this column, so that scoring does not read it."""
    return link.role.startswith(("rules.", SEGMENTS))


def formula_links(spec: DataSpec, table: str | None) -> list[Feature]:
    """Return the columns that a related table, or with None the events, must carry for formulas.

    Like features, they are joined to queries. The data to score need not have those of rules and segments.
    """
    found: dict[tuple[str | None, str], Feature] = {}
    for key, formula in spec.formulas.items():
        for named in named_columns(spec, key, formula):
            _refuse_hidden(spec, key, formula, named)
            keys = spec.related[named.table] if named.table else None
            times = (keys.time, keys.since, keys.known_at) if keys else (spec.events.time, spec.events.known_at)
            is_time = fold(named.column) in (fold(name) for name in times if name)
            is_listed = fold(named.column) in map(fold, (keys or spec.features).names)
            # An aggregate finds its own table's columns among the cells. In labelled events they may be outcomes.
            in_cells = named.is_aggregated and named.table == formula.of
            is_watched = key.startswith("derived.") and not is_time and bool(keys or spec.target.horizon)
            is_optional = spec.scoring and key.startswith("rules.")
            if not (is_listed or is_optional) and (is_watched or not in_cells):
                link = Feature(named.column, f"{_PREFIX}{len(found)}", "time" if is_time else key)
                found.setdefault((named.table, fold(named.column)), link)
    return [link for (owner, _), link in found.items() if owner == table]


def aggregated_columns(spec: DataSpec, table: str | None) -> dict[str, str]:
    """Return the columns that aggregates need of a related table or of the events, each with a formula's key."""
    formulas = {key: each for key, each in spec.formulas.items() if key.startswith("derived.") or not spec.scoring}
    found = (
        (key, named) for key, each in formulas.items() if each.of == table for named in named_columns(spec, key, each)
    )
    return {named.column: key for key, named in found if named.is_aggregated and named.table == table}


def _refuse_hidden(spec: DataSpec, key: str, formula: Formula, named: Named) -> None:
    target, name = spec.own_target, fold(named.column)
    if key == WHERE and (named.is_aggregated or (POPULATION in spec.related and named.table != POPULATION)):
        raise UserError(f"{key} is a condition on one row and {CUTOFF}. It can read no aggregate, nor another table.")
    if not named.table:
        outcomes = [*spec.features.outcomes, target.column, spec.events.known_at] if target.column else []
        hidden = [*outcomes, spec.split.column] if not named.is_aggregated else []
        if name in (fold(each) for each in hidden if each):
            raise UserError(
                f"{key}: a query cannot see its own '{named.column}', which is known only afterwards. Aggregate that "
                f"of earlier events, as in {{ value = 'avg({named.column})', over = '30 days' }}."
            )
        return
    keys, written = spec.related[named.table], f"{named.table}.{named.column}"
    if name in (fold(each) for each in (keys.until, keys.deleted) if each):
        raise UserError(f"{key}: '{written}' says when a row ends, which lies in a query's future.")
    if keys.planned and not (named.is_aggregated and formula.of == named.table):
        raise UserError(f"{key}: '{written}' is planned. Aggregate it, with of = '{named.table}' and ahead.")
    if named.is_aggregated and named.table != formula.of and (formula.of or keys.time):
        raise UserError(
            f"{key}: an aggregate cannot read '{written}'. It reads the table in of, or else the events and their "
            "attributes."
        )
