"""What a query reads from related tables equals a slow, plain reference."""

import numpy as np
import pandas as pd
import pytest

from fmpipe.features.encoding import Statistics
from fmpipe.queries import visibility as blocks
from fmpipe.queries.visibility import Visible
from tests.logs import shop
from tests.related import related_job, tables
from tests.stages import prepare

FRAMES, LOG = tables(1), shop(1, rows=1_200)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "ROWS_PER_BLOCK", 400)
        return prepare(related_job(tmp_path_factory.mktemp("related"), "labels", FRAMES, LOG))


@pytest.fixture(scope="module")
def queries(prepared):
    """A sample of the queries, with each field under its name."""
    names = {field.column: field.name for field in prepared.encoding.fields}
    found = prepared.table("SELECT * REPLACE (cutoff::TIMESTAMP AS cutoff), keys.key_0 AS user FROM queries")
    return found.rename(columns=names).sample(90, random_state=0)


def visible(rows, cutoff, known, id_column):
    return rows[rows[known] < cutoff].sort_values(known).drop_duplicates(id_column, keep="last")


def last_event(query):
    events = visible(LOG, query["cutoff"], "known", "id")
    return events[events["user"] == query["user"]].sort_values(["known", "at", "id"]).tail(1)


def rows_for(table, query):
    """The rows of a table that a query can see, each with `known`, and with the names of the features."""
    if table == "tickets":
        rows = visible(FRAMES[table], query["cutoff"], "logged", "ticket")
        rows = rows[rows["client"] == query["user"]].assign(known=lambda own: own["logged"])
    elif table == "news":
        rows = FRAMES[table].merge(FRAMES["items"].merge(last_event(query)[["item"]]))
        rows = rows[rows["at"] < query["cutoff"]].assign(known=lambda own: own["at"])
    elif table == "labels":
        rows = FRAMES[table].assign(known=lambda own: own["cutoff"] + pd.Timedelta(days=2))
        rows = rows[(rows["user"] == query["user"]) & (rows["known"] < query["cutoff"])]
        rows = rows.assign(lapsed=rows["lapsed"].astype(str).str.lower())
    else:
        rows = visible(LOG, query["cutoff"], "known", "id").merge(FRAMES["items"].add_prefix("items."), "left", **ITEM)
        return rows[rows["user"] == query["user"]]
    return rows.rename(columns=lambda name: name if name == "known" else f"{table}.{name}")


ITEM = {"left_on": "item", "right_on": "items.item"}


def reference(statistic, rows):
    if statistic.function == "count":
        return len(rows)
    cells = rows[statistic.name]
    if statistic.function == "distinct":
        return cells.explode().nunique()
    if statistic.function == "share":
        return (cells.explode() == statistic.equals).sum() / len(rows) if len(rows) else np.nan
    return cells.agg(statistic.function)


@pytest.mark.parametrize("table", ["tickets", "news", "labels", None])
def test_every_summary_equals_the_reference(prepared, queries, table):
    encoding, functions = prepared.encoding, set()
    for _, query in queries.iterrows():
        rows = rows_for(table, query)
        for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True):
            if not (isinstance(summary, Statistics) and summary.table == table):
                continue
            recent = rows[rows["known"] >= query["cutoff"] - pd.Timedelta(seconds=summary.seconds)]
            found = prepared.arrays.summary[query["query"], place] * summary.scales + summary.centres
            for statistic, value, scale in zip(summary.statistics, found, summary.scales, strict=True):
                if scale and not statistic.name.startswith("plans."):
                    raw = np.sinh(value) * statistic.spread + statistic.centre
                    expected = reference(statistic, recent)
                    assert raw == pytest.approx(expected, rel=1e-4, abs=1e-3, nan_ok=True), (statistic, query)
                    functions.add(statistic.function)
    numbers, categories = {"sum", "min", "max"}, {"distinct", "share"}
    expected = {"news": numbers | {"count", "mean"}, "labels": {"count", "share"}}
    assert functions >= expected.get(table, numbers | categories)


def test_the_latest_row_and_the_attributes_are_those_at_the_cutoff(queries):
    def same(found, cells):
        assert pd.isna(found) if cells.empty or pd.isna(cells.iloc[-1]) else found == cells.iloc[-1]

    for _, query in queries.iterrows():
        cutoff, plans = query["cutoff"], FRAMES["plans"]
        tickets = rows_for("tickets", query).sort_values(["tickets.opened", "known", "tickets.ticket"])
        same(query["tickets.minutes"], tickets["tickets.minutes"])
        same(query["tickets.(age)"], (cutoff - tickets["tickets.opened"]).dt.total_seconds())
        holding = plans[(plans["user"] == query["user"]) & (plans["since"] < cutoff) & (plans["entered"] < cutoff)]
        same(query["plans.plan"], holding.sort_values("since")["plan"])
        same(query["items.weight"], last_event(query).merge(FRAMES["items"])["weight"])
    assert queries["last_revision"].isna().any()  # an entity without history


def test_attributes_describe_each_event_of_a_history_as_of_its_own_time(prepared):
    names = {field.column: field.name for field in prepared.encoding.fields}
    events = prepared.table("SELECT *, time::TIMESTAMP AS at, field_link_0::INT AS user FROM history_events")
    events, plans = events.rename(columns=names).sample(100, random_state=0), FRAMES["plans"].sort_values("since")
    assert events["items.weight"].equals(events["item"].map(FRAMES["items"].set_index("item")["weight"]))
    for _, event in events.iterrows():
        own = plans[(plans["user"] == event["user"]) & (plans[["since", "entered"]].max(axis=1) < event["at"])]
        assert pd.isna(event["plans.plan"]) if own.empty else event["plans.plan"] == own["plan"].iloc[-1]


@pytest.mark.parametrize("seed", range(20))
def test_sums_maxima_and_distinct_counts_of_runs_equal_loops(seed):
    random = np.random.default_rng(seed)
    points, rows = random.integers(1, 70), random.integers(40)
    start = random.integers(points, size=rows)
    runs = Visible(np.arange(rows), start, random.integers(start + 1, points + 1), points)
    values = random.integers(-5, 5, size=rows)
    seen = [values[(runs.start <= point) & (point < runs.stop)] for point in range(points)]
    assert runs.sum(values).tolist() == list(map(sum, seen))
    assert runs.distinct(values + 5).tolist() == [len(set(own)) for own in seen]
    np.testing.assert_array_equal(runs.maximum(values * 1.0), [max(own, default=np.nan) for own in seen])
