"""Computing each rule's number for every query, from what was known before its cutoff."""

from contextlib import nullcontext, suppress
from functools import partial
from itertools import groupby

import numpy as np

from fmpipe.events.related import RelatedTable
from fmpipe.features.arrays import Arrays
from fmpipe.features.encoding import Encoding, Rule
from fmpipe.features.statistics import Cells, main_rows, raw_statistic
from fmpipe.job.values import DAY
from fmpipe.queries.task import QueryKind
from fmpipe.queries.visibility import append, blocks
from fmpipe.runtime.errors import UserError
from fmpipe.tables.shards import gather_by_key
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, Warehouse, as_user_error, identifier

DAYS_SINCE_LAST = "days_since_last"


def write_rules(db: Connection, warehouse: Warehouse, kind: QueryKind, encoding: Encoding, arrays: Arrays) -> None:
    """Fill `arrays.rule` and `arrays.run_rate`. The queries must be written."""
    arrays.rule[:] = np.nan
    in_sql = [(n, rule) for n, rule in enumerate(encoding.rules) if rule.value]
    if in_sql:
        db.execute("SET enable_external_access = false")
        create_rule_inputs(db, encoding)
    for _, group in groupby(in_sql, key=lambda each: (each[1].terms, each[1].from_features)):
        rules = dict(group)
        first = next(iter(rules.values()))
        # The data to score need not have the columns that only a rule reads.
        optional = suppress(UserError) if kind.spec.scoring and not first.from_features else nullcontext()
        with optional, as_user_error(f"rules.{first.name}"):
            _write_group(db, warehouse, kind, rules, arrays)
    for n, rule in enumerate(encoding.rules):
        if rule.rates_of:
            # In a log's first days every active entity has just had an event, so short rates would be too high.
            known = ((arrays.day - rule.since) * float(DAY)).clip(encoding.rules[rule.rates_of[0]].seconds)
            rates = [arrays.rule_values(m).clip(0) / known.clip(max=encoding.rules[m].seconds) for m in rule.rates_of]
            arrays.rule_values(n)[:] = arrays.run_rate[:] = np.mean(rates, axis=0) * rule.seconds


def create_rule_inputs(db: Connection, encoding: Encoding) -> None:
    """Create the view `rule_inputs`: what each query sees, under the user's names."""
    cells = {field.name: field.column for field in encoding.own_fields if field.from_user}
    named = "".join(f", {column} AS {identifier(name)}" for name, column in cells.items())
    db.execute(
        f"""CREATE OR REPLACE TEMP VIEW rule_inputs AS
            SELECT query AS "(query)"{named}, since_last / {DAY} AS {DAYS_SINCE_LAST} FROM queries"""
    )


def event_cells(db: Connection, table: RelatedTable | None) -> str:
    """Return a SELECT of the revisions that aggregates run over, with the user's columns."""
    rows = table.revisions if table else f"({main_rows(db)})"
    return f'SELECT entity AS "(key)", known AS "(known)", replaced AS "(replaced)", cells.* FROM {rows}'


def _write_group(db: Connection, warehouse: Warehouse, kind: QueryKind, rules: dict[int, Rule], arrays: Arrays) -> None:
    """Write rules that have the same aggregates, if any, over their own spans."""
    first, rows = next(iter(rules.values())), "rule_inputs"
    if first.terms:
        table = next((each for each in kind.related if each.name == first.table), None)
        arguments = "".join(f", {term.sql} AS term_{n}" for n, term in enumerate(first.terms))
        offered = f"""SELECT "(key)" AS key, "(known)" AS known, "(replaced)" AS replaced{arguments}
                      FROM ({event_cells(db, table)})"""
        db.execute(f"DESCRIBE {offered}")  # so that a missing column fails here, and not on a worker
        views = {"asked": "SELECT query, entity AS key, cutoff FROM queries", "offered": offered}
        gather_by_key(db, warehouse, "rule_terms", views, partial(_compute_terms, rules=rules))
    for position, rule in rules.items():
        if rule.terms:
            terms = "".join(f', term_{position}_{n} AS "(term {n})"' for n in range(len(rule.terms)))
            rows = f'rule_inputs JOIN (SELECT query AS "(query)"{terms} FROM rule_terms) USING ("(query)")'
        for cells in db.sql(f'SELECT "(query)", ({rule.value})::FLOAT FROM {rows}').to_arrow_reader(ROWS_AT_ONCE):
            arrays.rule_values(position)[cells[0].to_numpy()] = cells[1].to_numpy(zero_copy_only=False)


def _compute_terms(db: Connection, rules: dict[int, Rule]) -> None:
    names = [f"term_{position}_{n}" for position, rule in rules.items() for n in range(len(rule.terms))]
    db.execute(f"CREATE TABLE rule_terms (query BIGINT, {' DOUBLE, '.join(names)} DOUBLE)")
    for block in blocks(db, max(rule.seconds for rule in rules.values())):
        cells, values = Cells(block.rows), []
        for rule in rules.values():
            visible = block.visible(rule.seconds)
            terms = (term.model_copy(update={"column": f"term_{n}"}) for n, term in enumerate(rule.terms))
            values += [raw_statistic(visible, cells, term)[block.point_of_query] for term in terms]
        append(db, "rule_terms", {"query": block.queries["query"], **dict(zip(names, values, strict=True))})
