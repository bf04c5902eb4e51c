"""What the guards doubt, and what they let pass. `test_held_days.py` has what the commands then do."""

import re
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fmpipe.events import profiling
from fmpipe.events.profile import Day, Profile
from fmpipe.guards.guards import Guards
from fmpipe.guards.memory import Memory
from fmpipe.guards.new_days import History
from fmpipe.job.days import every_day
from tests.jobs import untrained
from tests.logs import job_over
from tests.orders import (
    BAD,
    FIRST,
    JOB,
    KINDS,
    LOG,
    OFFERS,
    ONE_DAY,
    PEOPLE,
    VISITS,
    busier,
    days_of,
    orders,
    since,
    until,
    without,
)
from tests.stages import prepare, scorer_for

TRAINED_UNTIL = BAD - timedelta(20)
TABLES = {"log": LOG, "visits": VISITS, "people": PEOPLE, "offers": OFFERS}
TABLES["notes"] = VISITS.assign(body=[f"a note of {each} minutes" for each in VISITS["minutes"]])
TABLES["sales"] = VISITS[::5].assign(starts=VISITS["at"] + pd.Timedelta(days=9))
RELATED = {
    "visits": {"on": "user", "time": "at", "numeric": ["minutes"]},
    "people": {"on": "user", "numeric": ["income"]},
}
WRITTEN = {
    "notes": {"on": "user", "time": "at", "text": ["body"]},
    "sales": {"on": "user", "planned": True, "time": "starts", "known_at": "at", "numeric": ["minutes"]},
    "people": {"on": "user"},
}
DERIVED = {
    "derived": {"rich": "people.income / 1000", "long": {"value": "sum(minutes)", "over": "9 days", "of": "notes"}}
}
RANKING = {"target": {"kind": "ranking", "item": "item", "horizon": "7 days"}, "features": {}, "model": {}}
JOBS = KINDS | {"related": KINDS["forecast"], "ranking": RANKING, "labels": {}, "written": KINDS["forecast"] | DERIVED}


class Site:
    """A job whose training saw healthy tables. Days are those of the data: a forecast scores the day after each."""

    def __init__(self, kind, folder, **tables):
        self.kind, self.folder, self.tables, self.memory = kind, folder, TABLES | tables, Memory()
        dataset = prepare(self.job(TRAINED_UNTIL), profiled=True).dataset
        self.bundle, self.trained = untrained(dataset), dataset.profiles

    def job(self, last, keys=None, **tables):
        frames, more = self.tables | tables, {}
        for name in (
            sections := {"related": RELATED, "written": WRITTEN, "ranking": {"offers": {}}}.get(self.kind, {})
        ):
            rows, path = frames[name], self.folder / f"{name}.parquet"
            (until(rows, last) if "at" in rows else rows).to_parquet(path)
            more[name] = sections[name] | {"path": path} | (keys or {}).get(name, {})
        others = {"candidates": more["offers"]} if "offers" in more else {"related": more}
        if "labels" in frames:
            until(frames["labels"], last + ONE_DAY).to_parquet(path := self.folder / "labels.parquet")
            others["target"] = {"kind": "binary", "path": path, "time": "at", "column": "lapsed", "horizon": "2 days"}
        return job_over(self.folder, until(frames["log"], last), JOB | JOBS[self.kind] | others)

    def guards(self, first, last, keys=None, **tables):
        scorer = scorer_for(self.bundle, self.job(last, keys, **tables), first, guarded=True)
        self.ahead = timedelta(scorer.task.sampler.days_ahead)
        return lambda day: Guards(self.bundle.manifest, scorer.task, scorer.log, self.trained, self.memory, [day])

    def mornings(self, first, last=None, release=(), keys=None, **tables):
        """Return the doubts of each day that was held."""
        guards_of, held = self.guards(first, last or first, keys, **tables), {}
        for day in every_day(first, last or first):
            guards = guards_of(scored := day + self.ahead)
            if doubts := guards.doubts(scored, reported=[each + self.ahead for each in held]):
                held[day] = "; ".join(map(str, doubts))
            if day in release or not doubts:
                guards.learn(scored, doubts)
        return held


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Gives a job of a kind, after healthy mornings up to the day before `BAD`."""
    made = {}

    def site(kind):
        if kind not in made:
            found = Site(kind, tmp_path_factory.mktemp(kind))
            assert found.mornings(BAD - timedelta(3), BAD - ONE_DAY) == {}
            made[kind] = found, found.memory.model_dump_json()
        found, memory = made[kind]
        found.memory = Memory.model_validate_json(memory)
        return found

    return site


def some(rows, share):
    return rows["user"].str[1:].astype(int) % 20 < 20 * share


def times(column, factor):
    return {column: lambda rows: rows[column] * factor}


EVER, OWN = date.min, LOG[days_of(LOG) == BAD]
SWAPPED = {"price": lambda rows: rows["units"], "units": lambda rows: rows["price"]}
EARLY = {"at": lambda rows: rows["at"] - pd.Timedelta(hours=6)}
UPPER = {"user": lambda rows: rows["user"].str.upper()}
IN_THE_LOG = {
    "half of the customers": (LOG[some(LOG, 0.5)], "are gone"),
    "ten old days": (without(LOG, date(2025, 3, 1), date(2025, 3, 10)), "from 2025-03-01 to 2025-03-10 are gone"),
    "all ids in upper case": (since(LOG, EVER, **UPPER), "'user' is not what it was"),
    "new ids in upper case": (since(LOG, BAD, **UPPER), "far more new entities"),
    "a region for 15 days": (without(LOG, BAD - timedelta(14), among=LOG["region"] == "north"), "are gone"),
    "a region today": (without(LOG, BAD, among=LOG["region"] == "north"), "'region' have shifted|far fewer"),
    "swapped columns": (since(LOG, BAD, **SWAPPED), "scale of '(price|units)'"),
    "an amount of 0": (since(LOG, BAD, **times("price", 0)), "'price' is (0 in 100%|positive in 0%)"),
    "a negated amount": (since(LOG, BAD, **times("price", -1)), "'price' is (negative in 100%|positive in 0%)"),
    "nulls as 0": (since(LOG, BAD, units=lambda rows: rows["units"].fillna(0)), "'units' is (0|null) in"),
    "old nulls as 0": (LOG.fillna({"units": 0}), "'units' is not what it was"),
    "six hours early": (since(LOG, BAD, **EARLY), "'at' is from"),
    "all six hours early": (since(LOG, EVER, **EARLY), "'at' is not what it was"),
    "cents": (since(LOG, BAD, **times("price", 100)), f"scale of 'price'.* on {BAD}"),
    "all in cents": (since(LOG, EVER, **times("price", 100)), "scale of 'price'.* on the last healthy morning"),
    "a shuffled column": (LOG.assign(price=LOG["price"].to_numpy()[::-1]), "'price' is not what it was"),
    "half a file": (without(LOG, BAD, among=LOG.index % 2 == 0), r"far fewer events.*Thursday usually has about \d{3}"),
    "a few rows in cents": (since(without(LOG, BAD, among=LOG.index % 9 > 0), BAD, **times("price", 100)), "scale of"),
    "a file twice": (pd.concat([LOG, OWN]), "duplicates"),
    "a cut log": (LOG[LOG["at"] >= "2025-04-10"], "lost history: it begins on 2025-04-10"),
}


@pytest.mark.drill_after(3)
@pytest.mark.parametrize("fault", IN_THE_LOG)
def test_a_fault_of_the_log_is_named(sites, fault):
    log, cause = IN_THE_LOG[fault]
    for kind in KINDS:
        assert re.search(f"({cause}).*in the events", sites(kind).mornings(BAD, log=log)[BAD])


IN_OTHER_TABLES = {
    "re-keyed events": ("related", "visits", since(VISITS, EVER, **UPPER), "'user' is not what it was"),
    "60% of the customers' events": ("related", "visits", VISITS[some(VISITS, 0.4)], "are gone"),
    "events that stop": ("related", "visits", without(VISITS, BAD), "stale"),
    "events in seconds": ("related", "visits", since(VISITS, BAD, **times("minutes", 60)), "scale of 'minutes'"),
    "an attribute times 100": ("related", "people", PEOPLE.assign(**times("income", 100)), "scale of 'income'"),
    "an attribute of 0": ("related", "people", PEOPLE.assign(income=0), "'income' is not what it was"),
    "45% of the attributes": ("related", "people", PEOPLE[some(PEOPLE, 0.55)], "405 rows are gone, of the 900"),
    "re-keyed attributes": ("related", "people", PEOPLE.assign(**UPPER), "'user' is not what it was"),
    "3 of 300 candidates": ("ranking", "offers", OFFERS[:3], "297 rows are gone, of the 300"),
    "candidates in another form": (
        "ranking",
        "offers",
        OFFERS.assign(item=OFFERS["item"].str.upper()),
        "'item' is not",
    ),
    "new items in another form": ("ranking", "log", since(LOG, BAD, item=lambda rows: "x" + rows["item"]), "'item'"),
}


@pytest.mark.drill_after(3)
@pytest.mark.parametrize("fault", IN_OTHER_TABLES)
def test_a_fault_of_any_other_table_is_named(sites, fault):
    kind, table, rows, cause = IN_OTHER_TABLES[fault]
    found = sites(kind).mornings(BAD, **{table: rows})[BAD]
    assert cause in found
    assert {"log": "the events", "offers": "the candidates"}.get(table, f"the related table '{table}'") in found


def test_labels_that_stop_while_their_rows_come_are_doubted(sites):
    assert (
        "'clicked' is null in 100%"
        in sites("event").mornings(BAD, BAD + ONE_DAY, log=since(LOG, BAD, clicked=lambda _: None))[BAD + ONE_DAY]
    )


def test_the_first_morning_compares_with_training_and_judges_the_days_since(sites):
    site, hole = sites("forecast"), without(LOG, BAD - timedelta(8), BAD - timedelta(3))
    site.memory = Memory()
    assert "in training" in site.mornings(BAD, log=since(LOG, EVER, **times("price", 100)))[BAD]
    assert "far fewer events" in site.mornings(BAD, log=hole)[BAD]


LASTING = {
    "tripled amounts": since(LOG, BAD, **times("price", 3)),
    "95% of the events lost": without(LOG, BAD, among=LOG.index % 20 > 0),
    "other ids": since(LOG, BAD, **UPPER),
    "a region that is no feature": without(LOG, BAD, among=some(LOG, 0.55)),
}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", LASTING)
def test_a_held_day_teaches_nothing_and_one_release_makes_it_the_new_normal(sites, kind, fault):
    last = BAD + timedelta(12)
    assert list(sites(kind).mornings(BAD, last, log=LASTING[fault])) == every_day(BAD, last)
    if fault != "other ids":  # of which more are new on each day
        assert list(sites(kind).mornings(BAD, last, release=[BAD], log=LASTING[fault])) == [BAD]


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    "tables",
    [
        {"log": IN_THE_LOG["all in cents"][0]},
        {"log": IN_THE_LOG["a cut log"][0]},
        {"visits": without(VISITS, BAD)},
        {"people": PEOPLE[:400]},
    ],
    ids=["another unit", "less history", "a table that has ended", "fewer attributes"],
)
def test_a_released_export_is_the_new_normal(sites, tables):
    assert list(sites("related").mornings(BAD, BAD + timedelta(5), release=[BAD], **tables)) == [BAD]


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("column", ["at", "lapsed"])
def test_a_table_of_labels_is_watched_like_any_other(tmp_path, column):
    days = pd.date_range(FIRST, BAD + timedelta(9))
    labels = pd.DataFrame({"user": np.tile(PEOPLE["user"][:40], len(days)), "at": days.repeat(40)})
    labels["lapsed"] = pd.array(np.random.default_rng(0).random(len(labels)) < 0.3, "boolean")
    site, day = Site("labels", tmp_path, labels=labels), BAD + timedelta(3)
    assert site.mornings(BAD - timedelta(2), BAD - ONE_DAY) == {}
    faulty = without(labels, BAD) if column == "at" else since(labels, BAD, lapsed=lambda _: None)
    cause = "stale|are gone" if column == "at" else "'lapsed' is null in 100%"
    assert re.search(f"({cause}).*in the table of labels", site.mornings(day, labels=faulty)[day])


@pytest.mark.parametrize("release", [[], [BAD]])
def test_one_odd_day_does_not_let_the_next_through(sites, release):
    odd = [BAD, BAD + timedelta(14)]
    log = LOG.assign(price=LOG["price"].mask(days_of(LOG).isin(odd), LOG["price"] * 3))
    assert list(sites("forecast").mornings(BAD, odd[1] + ONE_DAY, release, log=log)) == odd


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("kind", KINDS)
def test_the_days_after_a_sale_are_normal_whether_or_not_it_was_released(sites, kind):
    log = busier(LOG, sale := every_day(BAD, BAD + timedelta(3)))
    assert list(sites(kind).mornings(BAD, BAD + timedelta(9), log=log)) == sale
    assert list(sites(kind).mornings(BAD, BAD + timedelta(9), release=[BAD], log=log)) == [BAD]


@pytest.mark.drill
def test_a_billing_day_that_comes_every_month_is_normal_and_the_same_rows_in_mid_month_are_not(tmp_path):
    log = busier(LOG, [*(date(2025, month, 1) for month in range(2, 7)), odd := date(2025, 5, 15)])
    assert list(Site("forecast", tmp_path, log=log).mornings(BAD, date(2025, 6, 2))) == [odd]


def test_a_table_that_arrives_weekly_may_be_as_old_as_its_allowed_lag(sites):
    site, cut = sites("related"), without(VISITS, BAD)
    held = site.mornings(BAD, BAD + timedelta(7), keys={"visits": {"allowed_lag": "8 days"}}, visits=cut)
    assert list(held) == [BAD + timedelta(7)]
    assert "its newest row is of 2025-04-23" in held[BAD + timedelta(7)]


def test_late_rows_and_a_few_corrections_are_no_doubt(sites):
    site, random = sites("event"), np.random.default_rng(0)
    assert site.mornings(BAD, log=without(LOG, BAD, among=LOG.index % 10 == 0)) == {}
    corrected = LOG.assign(price=LOG["price"].mask(random.random(len(LOG)) < 0.01, 1.0))
    assert site.mornings(BAD + ONE_DAY, log=corrected.sample(frac=0.995, random_state=0)) == {}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(("seed", "per_day"), [(1, 5), (2, 30), (3, 200), (4, 2_000)])
def test_no_ordinary_day_is_doubted_at_any_volume(tmp_path, monkeypatch, seed, per_day):
    monkeypatch.setattr(profiling, "_SAMPLED_ROWS", 400)
    site = Site("event", tmp_path, log=orders(seed, per_day))
    assert site.mornings(TRAINED_UNTIL, BAD + timedelta(30)) == {}
    assert "'price'" in site.mornings(BAD, log=since(site.tables["log"], EVER, **times("price", 2)))[BAD]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows[:700], "30% of the entities are gone"),
        (lambda rows: rows.assign(user=rows["user"] + 300), "31% of the entities are new"),
        (lambda rows: rows.assign(score=rows["score"] / 2), "of the same entities' scores have moved"),
    ],
)
def test_scores_that_change_far_more_than_on_healthy_mornings_are_doubted(sites, change, words):
    site, random = sites("forecast"), np.random.default_rng(0)
    guards_of, base = site.guards(BAD, BAD + timedelta(4)), random.random(2_000)

    def scores(n):
        users = np.arange(1_000) + 5 * n
        return pd.DataFrame({"user": users, "score": base[users] + random.normal(0, 0.03, 1_000)})

    def doubts(n, rows):
        guards, day = guards_of(BAD + timedelta(n)), BAD + timedelta(n)
        found = guards.score_doubts(day, pa.table(rows), day - ONE_DAY, pa.table(scores(n - 1)), same_model=True)
        return guards, " ".join(map(str, found))

    for n in range(1, 5):
        guards, found = doubts(n, scores(n))
        assert not found
        guards.learn(BAD + timedelta(n), [])
    assert words in doubts(5, change(scores(5)))[1]


def test_a_table_that_has_rows_once_a_month_is_judged_by_those_days_also_after_a_pause():
    first = date(2024, 1, 1)
    profile = Profile(table="labels", view="queries", columns=[], form="", first=first, days={})
    healthy = {first + timedelta(n): Day(0 if n % 30 or n > 270 else 240) for n in range(390)}
    history, day = History(profile, healthy, first + timedelta(390)), first + timedelta(390)
    assert history.doubts(day, Day(230), ()) == []
    assert "far fewer events" in history.doubts(day, Day(90), ())[0].text


def test_a_fall_over_several_days_is_given_as_a_share_and_names_no_usual_count():
    first, counts = date(2024, 1, 1), 1000 * np.exp(np.random.default_rng(0).normal(0, 0.1, 200))
    profile = Profile(table="events", view="known", columns=[], form="", first=first, days={})
    healthy = {first + timedelta(n): Day(int(count)) for n, count in enumerate([*counts, 600, 600])}
    (doubt,) = History(profile, healthy, day := first + timedelta(202)).doubts(day, Day(950), ())
    assert re.search(rf"the 3 days up to {day} typically lack [34]\d%$", doubt.text)


@pytest.mark.drill
@pytest.mark.parametrize(
    ("table", "changes", "text"),
    [
        ("notes", {"body": lambda rows: rows["body"].str[:1]}, "'body'"),
        ("notes", times("minutes", 100), "'minutes'"),
        ("people", times("income", 100), "'income'"),
        ("sales", times("minutes", 100), "'minutes'"),
    ],
)
def test_texts_planned_rows_and_columns_that_only_a_derived_feature_reads_are_watched(sites, table, changes, text):
    rows = TABLES[table]
    changed = since(rows, BAD, **changes) if table == "notes" else rows.assign(**changes)
    assert text in sites("written").mornings(BAD, **{table: changed})[BAD]
