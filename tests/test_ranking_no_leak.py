"""A list depends on what was known before its cutoff, the set of items included, and on nothing else."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from tests.logs import DAY
from tests.purchases import HORIZON, NEXT, prices, purchases, ranking_job
from tests.stages import assert_same, prepare, scores

MIDNIGHT = pd.Timestamp(DAY)
# A list of 70 shows every item that competes.
TARGETS = {"horizon": (HORIZON | {"top_k": 70}, "fm_lstm"), "next": (NEXT | {"repeat": False}, "fm_llama")}


class Case:
    def __init__(self, name, folder):
        (self.target, self.model), self.folder = TARGETS[name], folder
        self.bundle = prepare(self.job(purchases(), prices())).train()

    def job(self, log, price_rows):
        return ranking_job(self.folder, log, self.target, {"model.name": self.model}, price_rows)

    def lists(self, log, price_rows, **options):
        return scores(self.bundle, self.job(log, price_rows), DAY, **options)


@pytest.fixture(scope="module", params=TARGETS)
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


def with_another_future(log, price_rows, moment):
    """From `moment` on, the first line included, everyone buys new items at new prices."""
    first = log[log["known"] < moment].drop_duplicates("user").assign(at=moment, known=moment, product=7)
    log = pd.concat([log, first.assign(id=10**6 + first["id"])], ignore_index=True)
    later = log["known"] >= moment
    log = log.assign(product=log["product"].mask(later, log["id"] % 3 + 7), units=log["units"].mask(later, 99))
    changes = price_rows.drop_duplicates("product").assign(since=moment, price=1_000)
    return log, pd.concat([price_rows[price_rows["since"] < moment], changes])


def test_nothing_known_at_or_after_the_cutoff_moves_a_list(case):
    log, price_rows = purchases(1), prices(1)
    expected = case.lists(log, price_rows)
    assert_same(case.lists(*with_another_future(log, price_rows, MIDNIGHT)), expected)
    assert_same(case.lists(log, price_rows, as_of=DAY), expected)
    assert_same(case.lists(log, price_rows, within=(DAY - timedelta(3), DAY + timedelta(2))), expected)
    assert_same(case.lists(log.sample(frac=1, random_state=0), price_rows), expected)


def test_what_was_known_just_before_the_cutoff_moves_it(case):
    log, price_rows = purchases(1), prices(1)
    expected = case.lists(log, price_rows)
    other_log, other_prices = with_another_future(log, price_rows, MIDNIGHT - timedelta(microseconds=1))
    assert not np.allclose(case.lists(other_log, price_rows)["score"][:50], expected["score"][:50], atol=1e-4)
    assert not np.allclose(case.lists(log, other_prices)["score"], expected["score"], atol=1e-4)


@pytest.mark.drill
def test_the_items_of_the_test_split_do_not_move_the_model(case):
    def model_with(items):
        log, price_rows = with_another_future(purchases(), prices(), start := pd.Timestamp("2024-04-10"))
        log["product"] = log["product"].mask(log["known"] >= start, items(log["id"]))
        return prepare(case.job(log, price_rows)).train()

    first, second = model_with(lambda ids: 1_000 + ids), model_with(lambda ids: -ids - 1)
    job = case.job(purchases(1), prices(1))
    assert_same(scores(first, job, DAY), scores(second, job, DAY))
