"""The guarantees of test_no_leak.py, for every kind of related table and for a table of labels."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from tests.logs import DAY, TEST_FROM, shop
from tests.related import related_job, tables
from tests.stages import assert_same, prepare, scores

MIDNIGHT, LOG = pd.Timestamp(DAY), shop(rows=1_200)


class Case:
    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        self.bundle = prepare(related_job(folder, kind)).train()
        today = LOG[LOG["at"].dt.date == DAY]
        self.moment = today["at"].median().floor("h") if kind == "event" else MIDNIGHT
        self.expected = self.scores(tables())

    def scores(self, frames, **options):
        found = scores(self.bundle, related_job(self.folder, self.kind, frames), DAY, **options)
        return found[found["at"] <= self.moment] if self.kind == "event" else found


DRILLS = [pytest.param(kind, marks=pytest.mark.drill) for kind in ("candidates", "labels")]


@pytest.fixture(scope="module", params=["event", "forecast", *DRILLS])
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


def changed(name, rows, unknown):
    """The table with other values in the `unknown` rows."""
    values = {
        "tickets": {"minutes": 1e9, "topic": "bug", "client": 3},
        "plans": {"plan": "team"},
        "news": {"tone": -50.0},
        "labels": {"lapsed": True},
    }[name]
    return rows.assign(**{column: rows[column].mask(unknown, value) for column, value in values.items()})


def unknown_at(frames, moment):
    return {
        "tickets": ~(frames["tickets"]["logged"] < moment),
        "plans": frames["plans"][["since", "entered"]].max(axis=1) >= moment,
        "news": frames["news"]["at"] >= moment,
        "labels": frames["labels"]["cutoff"] + pd.Timedelta(days=2) >= moment,
    }


def test_changing_or_deleting_what_is_known_from_the_cutoff_on_moves_no_score(case):
    frames = tables()
    unknown = unknown_at(frames, case.moment)
    altered = {name: changed(name, frames[name], rows) for name, rows in unknown.items()}
    assert_same(case.scores(frames | altered), case.expected)
    deleted = {name: frames[name][~rows] for name, rows in unknown.items() if name != "labels"}
    assert_same(case.scores(frames | deleted), case.expected)


@pytest.mark.parametrize("name", ["tickets", "plans", "items", "news", "labels"])
def test_changing_what_is_known_before_the_cutoff_moves_scores(case, name):
    if case.kind != "labels" and (name == "labels" or (case.kind != "event" and name != "news")):
        pytest.skip("the kind has no such table, or reads it as the others do")
    frames = tables()
    if name == "items":
        altered = frames[name].assign(weight=frames[name]["weight"].to_numpy()[::-1])
    else:
        altered = changed(name, frames[name], ~unknown_at(frames, case.moment)[name])
    assert np.abs(case.scores(frames | {name: altered})["score"] - case.expected["score"]).max() > 1e-4


@pytest.mark.drill_after(1)
def test_row_order_the_other_days_of_a_run_and_a_replay_change_nothing(case):
    shuffled = {name: rows.sample(frac=1, random_state=0) for name, rows in tables().items()}
    assert_same(case.scores(shuffled, within=(DAY - timedelta(5), DAY + timedelta(1))), case.expected)
    if case.kind != "event":  # whose queries do see the day's earlier rows
        assert_same(case.scores(shuffled, as_of=DAY), case.expected)


def test_training_depends_on_the_labels_and_rows_known_before_the_test_split_and_on_no_others(tmp_path):
    def trained(frames):
        bundle = prepare(related_job(tmp_path, "labels", frames, names=["tickets", "plans"])).train()
        return bundle.manifest, [weight.tolist() for weight in bundle.network.network.state_dict().values()]

    frames = tables()
    unknown = unknown_at(frames, pd.Timestamp(TEST_FROM) + pd.Timedelta(seconds=1))
    expected = trained(frames)
    assert trained(frames | {name: changed(name, frames[name], rows) for name, rows in unknown.items()}) == expected
    early = frames["labels"]["cutoff"] < "2024-03-09"
    assert trained(frames | {"labels": changed("labels", frames["labels"], early)})[1] != expected[1]
