"""Computing each rule's number for every query, from what was known before its cutoff."""

from contextlib import nullcontext, suppress
from functools import partial
from itertools import groupby

import numpy as np

from fmpipe.features.arrays import Arrays
from fmpipe.features.encoding import Encoding, Rule
from fmpipe.features.engine import Engine
from fmpipe.features.windows import Window
from fmpipe.job.values import DAY
from fmpipe.queries.building import Queries
from fmpipe.queries.visibility import append
from fmpipe.runtime.errors import UserError
from fmpipe.tables.shards import Shard, gather, run_shards
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, as_user_error, identifier

DAYS_SINCE_LAST = "days_since_last"


def write_rules(db: Connection, queries: Queries, encoding: Encoding, arrays: Arrays) -> None:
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
        optional = suppress(UserError) if queries.task.spec.scoring and not first.from_features else nullcontext()
        with optional, as_user_error(f"rules.{first.name}"):
            _write_group(db, queries, rules, arrays)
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


def _write_group(db: Connection, queries: Queries, rules: dict[int, Rule], arrays: Arrays) -> None:
    """Write rules that have the same aggregates, if any, over their own spans."""
    windows = {
        f"term_{position}_{n}": window for position, rule in rules.items() for n, window in enumerate(_windows(rule))
    }
    if windows:
        work = partial(
            _compute_terms, Engine.prepare(db, queries, [list(windows.values())]), list(windows), len(arrays.label)
        )
        shards = run_shards(db, queries.warehouse, "rule_terms", len(arrays.label), work)
        gather(db, "rule_terms", [f"FROM {shard.schema}.rule_terms" for shard in shards])
    for position, rule in rules.items():
        terms = "".join(f', term_{position}_{n} AS "(term {n})"' for n in range(len(rule.terms)))
        rows = (
            f'rule_inputs JOIN (SELECT query AS "(query)"{terms} FROM rule_terms) USING ("(query)")'
            if terms
            else "rule_inputs"
        )
        for cells in db.sql(f'SELECT "(query)", ({rule.value})::FLOAT FROM {rows}').to_arrow_reader(ROWS_AT_ONCE):
            arrays.rule_values(position)[cells[0].to_numpy()] = cells[1].to_numpy(zero_copy_only=False)


def _windows(rule: Rule) -> list[Window]:
    window = partial(Window, table=rule.table, seconds=rule.seconds, of_cells=True)
    return [window(function=term.function, value=term.sql, magnitude=term.magnitude) for term in rule.terms]


def _compute_terms(engine: Engine, names: list[str], queries: int, db: Connection, shard: Shard) -> None:
    db.execute(f"CREATE TABLE rule_terms (query BIGINT, {' DOUBLE, '.join(names)} DOUBLE)")
    part = shard.part_of(queries)
    for found in engine.compute(db, f"query >= {part.start} AND query < {part.stop}"):
        values = (column[found.point_of_query] for column in found.columns)
        append(db, "rule_terms", {"query": found.queries, **dict(zip(names, values, strict=True))})
