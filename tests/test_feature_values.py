"""Statistics by type, texts, derived features and planned tables, each against a slow and plain reference."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fmpipe.evaluation.unchecked import undated_features
from fmpipe.features.encoder import write_arrays
from fmpipe.features.encoding import LevelByType, Statistics
from fmpipe.features.readable import readable_inputs
from fmpipe.queries.building import Queries
from fmpipe.runtime.errors import UserError
from tests.jobs import WRITTEN, unscreened
from tests.logs import FORECAST, START, job_over, shop
from tests.related import related_job, tables
from tests.stages import prepare

DAY = pd.Timedelta(days=1)


def seen(prepared, every=23):
    """Some queries, each with its user, its cutoff and all its inputs by name."""
    encoded = write_arrays(Queries(prepared.dataset.task, prepared.warehouse), prepared.encoding)
    rows = np.arange(0, len(encoded.arrays.label), every)
    keys = prepared.table(
        "SELECT split_part(entity, ':', 2)::INT AS user, cutoff::TIMESTAMP AS cutoff FROM queries ORDER BY query"
    )
    found = {each.name: values.own.to_pandas() for each, values in readable_inputs(encoded, rows, {}).items()}
    return pd.concat([keys.iloc[rows].reset_index(drop=True), pd.DataFrame(found)], axis=1)


def known_before(rows, cutoff, known, key):
    return rows[rows[known] < cutoff].sort_values(known).drop_duplicates(key, keep="last")


def assert_close(found, expected, name):
    np.testing.assert_allclose(
        np.asarray(found, float), np.asarray(expected, float), atol=2e-3, rtol=1e-4, err_msg=name
    )


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    log, frames = shop(rows=1_500), tables()
    log["note"] = np.where(log["user"] % 2, "très bien ", "不好 ") + log["item"] + log["user"].astype(str)
    changes = FORECAST | WRITTEN | {"features.multi_valued": ["tags"], "target.aggregate": "count(*) > 2"}
    job = related_job(
        tmp_path_factory.mktemp("written"), "day", frames, log, changes, ["tickets", "plans", "items", "promotions"]
    )
    with unscreened(every=5):
        prepared = prepare(job)
    return (
        prepared,
        seen(prepared),
        frames | {"log": log.merge(frames["items"], how="left").rename(columns={"weight": "items.weight"})},
    )


def rows_of(frames, table, query, days):
    names = ("ticket", "client", "logged") if table == "tickets" else ("id", "user", "known")
    rows = known_before(frames[table], query["cutoff"], names[2], names[0])
    rows = rows[(rows[names[1]] == query["user"]) & (rows[names[2]] >= query["cutoff"] - days * DAY)]
    return rows.assign(time=rows["opened" if table == "tickets" else "at"])


def by_type(rows, cutoff, what, category, value):
    rows = rows.loc[[value in cell if isinstance(cell, list) else cell == value for cell in rows[category]]]
    if what.startswith("days since"):
        return (cutoff - rows["time"].max()) / DAY if len(rows) else np.nan
    if what in ("events", "rows of tickets"):
        return len(rows)
    function, column = what.replace("tickets.", "").split(" of ")
    numbers = rows.sort_values(["time", column])[column].dropna()
    if numbers.empty:
        return 0 if function == "sum" else np.nan
    first, last = numbers.iloc[[0, -1]]
    found = {"first value": first, "last value": last, "trend": last - numbers.mean()}
    return found[function] if function in found else numbers.agg(function.removesuffix("imum"))


def test_statistics_by_type_equal_the_reference(written):
    _, queries, frames = written
    matches = [
        match for name in queries if (match := re.fullmatch(r"(.*) where (.*) = (.*) in the last (\d+) days", name))
    ]
    kinds = {(match[1].split()[0], match[2]) for match in matches}
    assert {kind for kind, _ in kinds} == {
        "events",
        "rows",
        "days",
        "mean",
        "minimum",
        "maximum",
        "first",
        "last",
        "trend",
        "sum",
    }
    assert {category for _, category in kinds} == {"item", "tags", "tickets.topic", "tickets.flags"}
    spans = {("tickets" if "tickets" in match[2] else "log", int(match[4])) for match in matches}
    for _, query in queries[::3].iterrows():
        rows = {span: rows_of(frames, span[0], query, span[1]) for span in spans}
        for match in matches:
            own = rows["tickets" if "tickets" in match[2] else "log", int(match[4])]
            assert_close(
                query[match[0]],
                by_type(own, query["cutoff"], match[1], match[2].removeprefix("tickets."), match[3]),
                match[0],
            )


def test_no_attribute_is_summed_over_events(written):
    names = [name for name in written[1] if "items.weight" in name]
    assert any(name.startswith("mean") for name in names)
    assert not any(name.startswith("sum") for name in names)


def test_peers_are_counted_by_the_category_of_the_last_event(written):
    _, queries, frames = written
    name = next(name for name in queries if name.startswith("events of all entities with this item"))
    for _, query in queries.iterrows():
        rows = known_before(frames["log"], query["cutoff"], "known", "id")
        recent = rows["known"] >= query["cutoff"] - int(name.split()[-2]) * DAY
        assert query[name] == (recent & (rows["item"] == query["item"])).sum()


def test_derived_features_and_planned_rows_equal_the_reference(written):
    _, queries, frames = written
    expected = []
    for _, query in queries.iterrows():
        cutoff, events, tickets = (
            query["cutoff"],
            rows_of(frames, "log", query, 9),
            rows_of(frames, "tickets", query, 30),
        )
        planned = known_before(frames["promotions"], cutoff, "announced", "promotion")
        planned = planned[planned["user"] == query["user"]]
        days = (planned["starts"] - cutoff) / DAY
        plans = frames["plans"]
        plans = plans[
            (plans["user"] == query["user"]) & (plans[["since", "entered"]].max(axis=1) < cutoff)
        ].sort_values("since")
        plan = plans.iloc[-1] if len(plans) else None
        expected.append(
            {
                "dear": events["price"][events["mood"] == "high"].sum(),
                "since_bug": (cutoff - tickets["opened"][tickets["topic"] == "bug"].max()) / pd.Timedelta(hours=1),
                "coming": planned["discount"][days.between(0, 5, "left")].sum(),
                "paid_hours": np.nan
                if plan is None
                else (cutoff - plan["since"]) / DAY * 24 * (plan["plan"] == "paid"),
                "rows of promotions in the last 3 days": days.between(-3, 0, "left").sum(),
                "maximum of promotions.discount in the next 12 days": planned["discount"][
                    days.between(0, 12, "left")
                ].max(),
                "days until the next of the rows of promotions in the next 48 days": days[
                    days.between(0, 48, "left")
                ].min(),
            }
        )
    for name, values in pd.DataFrame(expected).items():
        assert values.nunique() > 1, name
        assert_close(queries[name], values, name)


def test_the_scores_of_recent_texts_equal_the_reference(written):

    prepared, queries, frames = written
    *_, recent = (
        each for each in prepared.encoding.summaries if isinstance(each, Statistics) and each.words and each.seconds
    )
    days = recent.seconds // 86_400
    for _, query in queries.iterrows():
        notes = pa.chunked_array([rows_of(frames, "log", query, days)["note"].tolist()], pa.string())
        scores = pd.Series(recent.words.scores(notes)[:, 0])
        found = [query[f"{word} score of the text in note in the last {days} days"] for word in ("mean", "maximum")]
        assert_close(found, [scores.mean(), scores.max()], "note")


def test_a_history_has_each_number_scaled_within_its_type(tmp_path):
    log = shop(messy=False)
    deviation = np.random.default_rng(0).normal(size=len(log))
    prepared = prepare(job_over(tmp_path, log.assign(price=log["price"] * (1 + deviation / 50)), FORECAST))
    (slot,) = (
        place.start
        for field, place in zip(prepared.encoding.fields, prepared.encoding.places, strict=True)
        if isinstance(field, LevelByType)
    )
    events = prepared.table("SELECT field_0 AS item, field_1 AS price FROM history_events ORDER BY event_number")
    scaled = prepared.arrays.event_fields(np.arange(len(events)))[1][:, slot]
    plain = events.groupby("item")["price"].transform(lambda own: (own - own.mean()) / own.std())
    assert np.corrcoef(scaled, plain)[0, 1] > 0.97


def contracts_job(folder, ends, derived, **keys):
    pd.DataFrame({"user": range(40), "ends_on": ends, "seats": [f"{n},5" for n in range(40)]}).to_csv(
        folder / "contracts.csv", index=False
    )
    derived = derived | {"user_of_contract": "contracts.user"}
    related = {"contracts": {"path": folder / "contracts.csv", "on": "user", "fixed": True} | keys}
    return job_over(folder, shop(rows=600), {"related": related, "derived": derived, "features.summaries": False})


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%Y-%m-%d %H:%M"])
def test_an_unlisted_column_is_read_as_people_write_it(tmp_path, form):
    ends = pd.Series(START + np.arange(40) * 3 * DAY)
    derived = {"left": """date_diff('day', cutoff, "contracts.ends_on")""", "seats": "contracts.seats * 2"}
    queries = seen(prepare(contracts_job(tmp_path, ends.dt.strftime(form), derived)))
    assert_close(queries["left"], (ends[queries["user"]].to_numpy() - queries["cutoff"]) / DAY, form)
    assert_close(queries["seats"], 2 * queries["user"] + 1, form)


def test_a_calendar_without_a_key_applies_to_every_query(tmp_path):
    days = pd.Series(pd.date_range(START, periods=30, freq="5D"))
    pd.DataFrame({"day": days.dt.date}).to_csv(tmp_path / "calendar.csv", index=False)
    changes = {
        "related": {"calendar": {"path": tmp_path / "calendar.csv", "planned": True, "time": "day"}},
        "derived": {"holidays": {"value": "count(*)", "ahead": "7 days", "of": "calendar"}},
    }
    prepared = prepare(job_over(tmp_path, shop(rows=600), changes))
    queries = seen(prepared)
    assert queries["holidays"].tolist() == [
        days.between(each, each + 7 * DAY, "left").sum() for each in queries["cutoff"]
    ]
    assert not [warning for warning in prepared.dataset.warnings if "calendar" in warning]


@pytest.mark.drill_after(6)
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("dwell * 2", "derived.mine: a query cannot see its own 'dwell'"),
        ("clicked::INT", "cannot see its own 'clicked'"),
        ("epoch(known)", "cannot see its own 'known'"),
        ("contracts.seets", "derived.mine: there is no column 'seets'.*Did you mean 'seats'"),
        ({"value": "sum(zzz)", "over": "9 days"}, "derived.mine: .*zzz.*price"),
        ("epoch(now()) - epoch(cutoff)", "now\\(\\) differs between training and scoring"),
        ("sum(price)", "an aggregate and `over`"),
        ({"value": "count(*) FILTER (known < cutoff)", "over": "9 days"}, "cannot stand inside an aggregate"),
        ({"value": "count(*)", "ahead": "9 days"}, "only a table with planned = true"),
        ("(SELECT max(label) FROM events)", "has a subquery"),
        ("lead(price) OVER ()", "derived.mine"),
        ("epoch(contracts.ends_on)", "may have the day or the month first"),
    ],
)
def test_a_formula_that_could_leak_or_is_wrong_is_refused_with_its_key(tmp_path, formula, message):
    with pytest.raises((UserError, ValueError), match=message):
        prepare(contracts_job(tmp_path, "01/02/2024", {"mine": formula}))


def test_a_derived_feature_of_an_undated_column_counts_as_undated(tmp_path):
    job = contracts_job(tmp_path, "2024-05-01", {"mine": "contracts.seats"}, fixed=False)
    dataset = prepare(job).dataset
    assert "'seats' in related.contracts.fixed" in undated_features(dataset.task, dataset.log)["mine"]
