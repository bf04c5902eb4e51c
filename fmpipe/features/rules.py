"""Computing the number of each rule and derived feature for every query, from what was known before its cutoff."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import groupby

import numpy as np

from fmpipe.events.formula_columns import is_formula_link
from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoding import Encoding, Rule
from fmpipe.features.engine import Engine
from fmpipe.features.summaries import compressed
from fmpipe.features.windows import Window
from fmpipe.job.formulas import CUTOFF, DAYS_SINCE_LAST
from fmpipe.job.values import DAY
from fmpipe.queries.building import Queries
from fmpipe.queries.task import Task
from fmpipe.queries.visibility import append
from fmpipe.runtime.errors import UserError
from fmpipe.tables.shards import Shard, gather, run_shards
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, as_user_error, drop, identifier

_LARGEST = float(np.finfo(np.float32).max)

Values = Iterator[tuple[int, Indices, Floats]]
"""The position of a rule, some queries, and its numbers for them."""


def write_derived(db: Connection, queries: Queries, encoding: Encoding, arrays: Arrays) -> None:
    """Write the user's own features among the summaries, before standardising."""
    derived = encoding.derived
    formulas = {position: each.formula for position, each in derived.items() if each.formula}
    for position, rows, values in _computed(db, queries, formulas, "derived", len(arrays.label)):
        arrays.summary[rows, position] = compressed(derived[position], 0, values, rows)


def write_rules(db: Connection, queries: Queries, encoding: Encoding, arrays: Arrays) -> None:
    """Fill `arrays.rule` and `arrays.run_rate`. The queries must be written."""
    arrays.rule[:] = np.nan
    in_sql = {n: rule for n, rule in enumerate(encoding.rules) if rule.value}
    for position, rows, values in _computed(db, queries, in_sql, "rules", len(arrays.label)):
        arrays.rule_values(position)[rows] = values.clip(-_LARGEST, _LARGEST)
    for n, rule in enumerate(encoding.rules):
        if rule.rates_of:
            # In a log's first days every active entity has just had an event, so short rates would be too high.
            known = ((arrays.day - rule.since) * float(DAY)).clip(encoding.rules[rule.rates_of[0]].seconds)
            rates = [arrays.rule_values(m).clip(0) / known.clip(max=encoding.rules[m].seconds) for m in rule.rates_of]
            own = arrays.run_rate[:, list(encoding.head_classes).index(rule.head)] if rule.head else arrays.run_rate
            arrays.rule_values(n)[:] = own[:] = np.mean(rates, axis=0) * rule.seconds


def values_of(db: Connection, queries: Queries, derived: Sequence[Rule], rows: Indices, chosen: str) -> Floats:
    """Return the numbers (len(rows), len(derived)) of the ascending queries `rows`, which meet the SQL `chosen`."""
    found = np.full((len(rows), len(derived)), np.nan)
    for position, own, values in _computed(db, queries, dict(enumerate(derived)), "derived", chosen):
        found[np.searchsorted(rows, own), position] = values
    return found


def _visible_columns(task: Task) -> dict[str, str]:
    """Return by name the warehouse columns that a query sees."""
    found = [each for each in task.schema.features if not each.outcome] + list(
        filter(is_formula_link, task.schema.links)
    )
    for table in (table for table in task.related if table.has_latest_row):
        found += table.prefixed([*table.formula_columns, *table.ages])
    return {each.name: each.column for each in found}


def create_rule_inputs(db: Connection, task: Task, chosen: str = "true") -> None:
    """Create the view `rule_inputs`: what each query sees, under the user's names. The user's SQL can read no file."""
    cells = {CUTOFF: "cutoff", DAYS_SINCE_LAST: f"since_last / {DAY}"} | _visible_columns(task)
    named = "".join(f", {column} AS {identifier(name)}" for name, column in cells.items())
    db.execute("SET enable_external_access = false")
    db.execute(
        f'CREATE OR REPLACE TEMP VIEW rule_inputs AS SELECT query AS "(query)"{named} FROM queries WHERE {chosen}'
    )


def _computed(db: Connection, queries: Queries, rules: dict[int, Rule], section: str, which: int | str) -> Values:
    """`which` is the number of all queries, which are then computed in shards, or an SQL condition on them."""
    if rules:
        create_rule_inputs(db, queries.task, which if isinstance(which, str) else "true")
    for _, group in groupby(rules.items(), key=lambda each: (each[1].terms, each[1].table, each[1].from_features)):
        own = dict(group)
        first = next(iter(own.values()))
        # The data to score need not have the columns that only a rule reads.
        optional = suppress(UserError) if queries.task.spec.scoring and not first.from_features else nullcontext()
        with optional, as_user_error(f"{section}.{first.name}"):
            yield from _of_group(db, queries, own, which)


def _of_group(db: Connection, queries: Queries, rules: dict[int, Rule], which: int | str) -> Values:
    """Compute rules that have the same aggregates, if any, over their own spans."""
    if any(groups := [_windows(rule) for rule in rules.values()]):
        work = partial(_compute_terms, Engine.prepare(db, queries, groups), which)
        if isinstance(which, str):
            work(db, None)
        else:
            shards = run_shards(db, queries.warehouse, "rule_terms", which, work)
            for n in range(len(rules)):
                gather(db, f"rule_terms_{n}", [f"FROM {shard.schema}.rule_terms_{n}" for shard in shards])
    for n, (position, rule) in enumerate(rules.items()):
        rows = f'rule_inputs JOIN rule_terms_{n} USING ("(query)")' if rule.terms else "rule_inputs"
        values = f'SELECT "(query)", finite(({rule.value})::DOUBLE) FROM {rows}'
        for cells in db.sql(values).to_arrow_reader(ROWS_AT_ONCE):
            yield position, cells[0].to_numpy(), cells[1].to_numpy(zero_copy_only=False)


def _windows(rule: Rule) -> list[Window]:
    window = partial(Window, table=rule.table, by=tuple(rule.by), seconds=rule.seconds, ahead=rule.ahead, of_cells=True)
    return [window(function=term.function, value=term.sql, magnitude=term.magnitude) for term in rule.terms]


def _compute_terms(engine: Engine, which: int | str, db: Connection, shard: Shard | None) -> None:
    if shard and isinstance(which, int):
        which = f"query >= {(part := shard.part_of(which)).start} AND query < {part.stop}"
    names = [f"(term {n})" for n in range(len(engine.groups[0]))]
    for n in range(len(engine.groups)):
        if not shard:
            drop(db, f"rule_terms_{n}")
        columns = "".join(f", {identifier(name)} DOUBLE" for name in names)
        db.execute(f'CREATE TABLE rule_terms_{n} ("(query)" BIGINT{columns})')
    for found in engine.compute(db, str(which)):
        values = (column[found.point_of_query] for column in found.columns)
        append(db, f"rule_terms_{found.group}", {"query": found.queries, **dict(zip(names, values, strict=True))})
