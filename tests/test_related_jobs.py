"""Related tables as a user meets them: the job's keys, messages, `check`, and a table of labels."""

import json
import re

import pandas as pd
import pytest

import fmpipe
from fmpipe.pipeline.check import check, preflight
from fmpipe.reports import views
from fmpipe.reports.parts import plain_text
from fmpipe.runtime.errors import UserError
from tests.logs import DAY, PLAIN, shop
from tests.related import SECTIONS, related_job, tables
from tests.stages import assert_same, prepare, scores

QUICK = {"features.summaries": False, "model.name": "lr"}
JOB = """
name = "shop"
events = { path = "log.csv", entity = "user", time = "at" }
features = { numeric = ["dwell"], outcomes = ["dwell"] }
target = { kind = "binary", column = "clicked" }
related.items = { path = "items.csv", on = "item", numeric = ["weight"] }
related.news = { path = "news.csv", on = "user", time = "at" }
"""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"related.items.numerics": []}, "unknown key 'related.items.numerics'. Did you mean 'numeric'"),
        ({"related.news.since": "at"}, "time for events, or since"),
        ({"related.items.id": "item"}, "so it needs time"),
        ({"related.items.on": "dwell"}, "'dwell' is an outcome"),
        ({"related.items.on": "clicked"}, "'clicked' is an outcome"),
        ({"related.items.on": "news.topic"}, "A second hop goes through an attribute table"),
        ({"related.items.on": {"items": {"maker": "maker"}}}, "depend on each other"),
        ({"related.items.numeric": []}, "has attributes, and lists none"),
        ({"related.items.on": 3}, "write a column"),
        ({"target.of": "news"}, "of goes with aggregate"),
        ({"target.path": "labels.csv"}, "needs column, time"),
        ({"target.decimal": ","}, "decimal goes with path"),
        ({"target": {"kind": "binary", "aggregate": "true", "horizon": "1d", "of": "items"}}, "must hold events"),
        ({"target": {"kind": "binary", "aggregate": "true", "horizon": "1d", "of": "new"}}, "Did you mean 'news'"),
    ],
)
def test_a_mistake_in_the_keys_is_named(tmp_path, changes, message):
    (tmp_path / "job.toml").write_text(JOB)
    assert fmpipe.load_job(tmp_path / "job.toml").related["items"].path == tmp_path / "items.csv"
    with pytest.raises(UserError, match=re.escape(message)):
        fmpipe.load_job(tmp_path / "job.toml", changes)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("items", lambda rows: rows.iloc[[0, 1, 1]], r"related\.items\.on: 1 of the keys .* such as 'b'\. Keep one"),
        ("plans", lambda rows: pd.concat([rows, rows[:1].assign(plan="x")]), r"plans\.on: .* with the same 'since'"),
        ("plans", lambda rows: rows.assign(since="soon"), r"related\.plans\.since: the column 'since' is not a time"),
        ("tickets", lambda rows: rows.drop(columns="topic"), r"related\.tickets\.categorical: there is no column"),
        ("labels", lambda rows: rows.assign(lapsed="maybe"), r"target\.column: the column 'lapsed' is not binary"),
        ("labels", lambda rows: rows.drop(columns="cutoff"), r"target\.time: there is no column 'cutoff'"),
    ],
)
def test_a_fault_in_a_table_is_refused_under_that_tables_keys(tmp_path, name, spoil, message):
    frames = tables()
    job = related_job(tmp_path, "labels", frames | {name: spoil(frames[name])}, names={name} & SECTIONS.keys())
    with pytest.raises(UserError, match=message):
        prepare(job)


def test_a_key_that_no_table_or_several_have_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"related\.news\.on: there is no column 'maker'"):
        preflight(related_job(tmp_path, names=["news"]))
    frames = tables()
    with pytest.raises(UserError, match=r"plans and items have 'maker'\. Write 'plans\.maker'"):
        preflight(related_job(tmp_path, frames=frames | {"plans": frames["plans"].assign(maker="x")}))


def test_check_shows_each_table_and_warns_of_keys_in_another_form(tmp_path, space):
    frames = tables()
    frames["plans"]["user"] = "u" + frames["plans"]["user"].astype(str)
    frames["tickets"] = frames["tickets"][frames["tickets"]["client"] < 5]  # few have one, which is no fault
    result = check(related_job(tmp_path, "labels", frames), space)
    found = {table.name: table for table in result.related}
    assert {name: table.kind for name, table in found.items()} == {
        "tickets": "events",
        "plans": "changing attributes",
        "items": "fixed attributes",
        "news": "events",
        "labels": "labels",
    }
    assert (found["plans"].match_rate, found["labels"].match_rate) == (0, pytest.approx(20 / 22))
    assert (str(found["news"].first_day), found["items"].first_day, found["items"].rows) == ("2024-03-01", None, 5)
    (warning,) = (warning for warning in result.warnings if "find their key" in warning)
    assert re.match(r"related\.plans\.on: only 0\.0% .* '0', .* 'u0', ", warning)
    assert result.unchecked == ["items.weight"]
    assert "changing attributes" in " ".join(map(plain_text, views.render(result)))
    assert json.loads(result.model_dump_json())["related"][0]["name"] == "tickets"


@pytest.mark.drill
def test_a_table_is_read_by_its_own_dialect_and_sql(tmp_path):
    frames = tables()
    job = related_job(tmp_path, changes=QUICK, names=["items", "plans"])
    bundle = prepare(job).train()
    expected = scores(bundle, job, DAY)
    frames["items"].assign(weight=frames["items"]["weight"] / 2).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    (tmp_path / "a.sql").write_text("SELECT item, 2 * replace(weight, ',', '.')::DOUBLE AS weight FROM source")
    frames["plans"].rename(columns={"plan": "Größe"}).to_csv(tmp_path / "b.csv", encoding="cp1252")
    related = {
        "items": SECTIONS["items"] | {"path": tmp_path / "a.csv", "sql": tmp_path / "a.sql"},
        "plans": SECTIONS["plans"] | {"path": tmp_path / "b.csv", "encoding": "cp1252", "rename": {"Größe": "plan"}},
    }
    job = related_job(tmp_path, changes=QUICK | {"related": related})
    assert_same(scores(prepare(job).train(), job, DAY), expected)


def test_an_attribute_that_has_always_held_may_say_so_with_any_early_year(tmp_path):
    (tmp_path / "plans.csv").write_text("user,since,plan\n0,0001-01-01,old\n1,1970-01-01,old\n0,2024-03-20,new\n")
    section = {"path": tmp_path / "plans.csv", "on": "user", "since": "since", "categorical": ["plan"]}
    prepared = prepare(related_job(tmp_path, changes=QUICK | {"related": {"plans": section}}))
    found = prepared.table("SELECT DISTINCT keys.key_1, field_0_0 FROM queries WHERE keys.key_1 < 2 ORDER BY ALL")
    assert found.to_numpy().tolist() == [[0, "new"], [0, "old"], [1, "old"]]


def test_a_plain_table_takes_all_its_features_from_attributes(tmp_path):
    job = related_job(
        tmp_path, log=shop(messy=False), changes=PLAIN | {"features": {}, "model.name": "lr"}, names=["items"]
    )
    found = scores(prepare(job).train(), job, None).merge(shop(messy=False))
    assert found.groupby("item")["score"].agg(lambda own: own.round(5).nunique()).tolist() == [1] * 6
    assert found["score"].round(5).nunique() == 6


def test_an_aggregate_of_a_related_table_counts_its_events_and_only_inside_its_span(tmp_path):
    frames = tables()
    tickets = frames["tickets"].drop_duplicates("ticket").dropna(subset="logged").assign(logged=lambda t: t["opened"])
    frames["tickets"] = tickets = tickets[tickets["opened"].between("2024-03-10", "2024-04-16 12:00")]
    changes = QUICK | {"target.kind": "regression", "target.aggregate": "coalesce(sum(minutes), 0)"}
    prepared = prepare(related_job(tmp_path, "forecast", frames, changes=changes, names=["tickets"]))
    found = prepared.table("SELECT keys.key_0 AS user, cutoff::TIMESTAMP AS cutoff, label FROM queries")
    assert (str(found["cutoff"].min().date()), str(found["cutoff"].max().date())) == ("2024-03-10", "2024-04-13")
    for user, cutoff, label in found.itertuples(index=False):
        within = tickets["opened"].between(cutoff, cutoff + pd.Timedelta(days=3), "left")
        assert label == pytest.approx(tickets["minutes"][within & (tickets["client"] == user)].sum())


def test_labels_are_split_by_when_they_are_known_and_a_days_rows_are_scored_labelled_or_not(tmp_path):
    frames = tables()
    frames["labels"].loc[frames["labels"]["cutoff"] >= str(DAY), "lapsed"] = None
    job = related_job(tmp_path, "labels", frames, changes=QUICK, names=[])
    prepared = prepare(job)
    spans = prepared.table("SELECT min(day)::VARCHAR, max(day)::VARCHAR FROM queries GROUP BY split ORDER BY 1")
    assert spans.to_numpy().tolist() == [
        ["2024-03-03", "2024-03-30"],
        ["2024-03-31", "2024-04-09"],  # between the splits, for a refit alone
        ["2024-04-01", "2024-04-08"],
        ["2024-04-10", "2024-04-14"],
    ]
    found = scores(prepared.train(), job, DAY)
    assert (list(found)[:3], found["user"].tolist()) == (["user", "cutoff", "score"], list(range(0, 44, 2)))


def test_with_active_within_every_active_entity_is_scored_without_the_table(tmp_path):
    job = related_job(tmp_path, "active labels", names=["plans"])
    bundle = prepare(job).train()
    job.target.path.unlink()
    found = scores(bundle, job, DAY)
    assert list(found)[:2] == ["user", "score"]
    assert set(range(10)) <= set(found["user"]) <= set(range(40))


def test_the_default_split_holds_labels_that_come_only_every_ten_days(tmp_path):
    frames = tables()
    frames["labels"] = frames["labels"][frames["labels"]["cutoff"].dt.day_of_year % 10 == 0]
    rows = prepare(related_job(tmp_path, "labels", frames, changes=QUICK | {"split": {}}, names=[])).dataset.rows
    assert (rows.train, rows.valid, rows.test) == (44, 22, 22)  # the last day's horizon is not over
