"""Fitting the whole encoding to the training period: fields, summaries, texts, derived features and rules."""

from fmpipe.features.encoding import Averages, Encoding, Field, Summary
from fmpipe.features.rule_plan import plan_derived, plan_rules
from fmpipe.features.sample import Sample
from fmpipe.features.screening import LEAST_QUERIES, Screen
from fmpipe.features.summary_plan import peer_candidates, plan_ahead, plan_summaries
from fmpipe.features.text_plan import plan_texts
from fmpipe.features.type_plan import Types
from fmpipe.features.vocabulary import classes_of, fit_all_fields, fit_fields, with_layout
from fmpipe.queries.building import Queries
from fmpipe.tables.warehouse import only_row

_LEAST_WIDTH, _MOST_WIDTH, _MOST_CELLS = 24, 256, 50_000_000
"""How many screened numbers a query may get. With very many queries, each gets fewer."""


def fit_encoding(queries: Queries) -> Encoding:
    """Return the encoding. Its summaries get their scales when the arrays are written."""
    task = queries.task
    with queries.warehouse.connect() as db:
        fields, sample = fit_all_fields(db, task), Sample.draw(db, queries)
        summaries = plan_summaries(db, task, fields)
        for table in (table for table in task.related if table.name in task.planned_tables):
            known = f"(FROM {table.revisions} WHERE known < (SELECT max(cutoff) FROM training_queries))"
            summaries += plan_ahead(
                task, table, fit_fields(db, known, table.prefixed(table.features), table.roles, False)
            )
        if task.spec.features.summaries and sample.has_labels and len(sample.rows) >= LEAST_QUERIES:
            fields, summaries = _with_screened(sample, fields, summaries)
        summaries += [*plan_texts(sample), *plan_derived(sample)]
        summaries.sort(key=lambda summary: summary.across_entities)
        encoding = Encoding(fields=fields, summaries=summaries, classes=classes_of(db, task))
        encoding = task.target.fit_encoding(db, task, encoding)
        return with_layout(encoding.model_copy(update={"rules": plan_rules(sample, encoding)}), task.spec)


def _with_screened(sample: Sample, fields: list[Field], summaries: list[Summary]) -> tuple[list[Field], list[Summary]]:
    """Add the statistics by type, and then the averages of peers, that help beside the rest."""
    db, task = sample.db, sample.queries.task
    types, peers = Types.find(sample, fields), peer_candidates(db, task, fields)
    if not (types.subjects or peers):
        return fields, summaries
    own = [
        field
        for field in fields
        if field.in_query and (field.kind != "bins" or not field.from_user) and field.kind != "multi_valued"
    ]
    within = [summary for summary in summaries if not summary.across_entities]
    screen = Screen(sample, sample.of_fields(own)).with_more(sample.of_summaries(within))
    (queries,) = only_row(db.execute("SELECT count(*) FROM queries"))
    most = min(max(_MOST_CELLS // queries, _LEAST_WIDTH), _MOST_WIDTH)
    added: list[Summary] = [*types.chosen(screen, most)] if types.subjects else []
    if peers:
        kept = screen.with_more(sample.of_summaries(added)).choose(sample.of_summaries(peers), _LEAST_WIDTH)
        added += _only(peers, set(kept))
    return sorted([*fields, *types.levels], key=lambda field: field.kind == "multi_valued"), summaries + added


def _only(summaries: list[Averages], positions: set[int]) -> list[Averages]:
    """Return the summaries with a number at one of these positions. Of their signals, they keep only those."""
    found, start = [], 0
    for summary in summaries:
        signals = [signal for n, signal in enumerate(summary.signals, start + 1) if n in positions]
        found += [summary.model_copy(update={"signals": signals})] if signals or start in positions else []
        start += summary.width
    return found
