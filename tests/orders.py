"""Four months of a shop's orders, with a table of each kind beside them."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

FIRST, BAD = date(2025, 1, 1), date(2025, 4, 24)
"""The log's first day, and the Thursday whose file is bad."""
ONE_DAY = timedelta(1)
REGIONS = {"north": 0.3, "south": 0.4, "east": 0.2, "west": 0.1}
JOB = {
    "events.id": None,
    "events.known_at": None,
    "features": {"categorical": ["item", "region"], "numeric": ["price", "units"]},
    "split": {"valid_from": "2025-03-10", "test_from": "2025-03-25"},
    "model.name": "lr",
}
KINDS = {
    "event": {"target": {"kind": "binary", "column": "clicked"}},
    "forecast": {"target": {"kind": "binary", "aggregate": "count(*) = 0", "horizon": "7 days"}},
}


def orders(seed=0, per_day=200):
    """A log with quiet weekends, days that differ by about a tenth, and customers who keep arriving."""
    random, days = np.random.default_rng(seed), pd.date_range(FIRST, BAD + 40 * ONE_DAY)
    counts = random.poisson(per_day * np.where(days.day_of_week < 5, 1, 0.4) * random.lognormal(0, 0.08, len(days)))
    at = days.repeat(counts) + pd.to_timedelta(86_400 * random.beta(4, 3, counts.sum()), "s").floor("s")
    users = ((400 + 3 * (at - days[0]).days) * random.random(len(at)) ** 2).astype(int)
    price, regions = (
        random.lognormal(3, 1, len(at)).round(2),
        random.choice(list(REGIONS), 1_000, p=[*REGIONS.values()]),
    )
    rows = {
        "user": [f"c{n}" for n in users],
        "at": at,
        "item": random.choice([f"i{n}" for n in range(30)], len(at)),
        "region": regions[users],
        "price": price,
        "units": np.where(random.random(len(at)) < 0.3, np.nan, random.integers(1, 4, len(at))),
        "clicked": pd.array(random.logistic(size=len(at)) < np.log(price) - 3, "boolean"),
    }
    return pd.DataFrame(rows)


LOG = orders()
VISITS = orders(seed=1, per_day=100)[["user", "at", "price"]].rename(columns={"price": "minutes"})
PEOPLE = pd.DataFrame({"user": [f"c{n}" for n in range(900)], "income": np.random.default_rng(0).lognormal(10, 1, 900)})
OFFERS = pd.DataFrame({"item": [f"i{n}" for n in range(300)], "price": np.linspace(1, 90, 300), "units": 1.0})


def days_of(rows):
    return rows["at"].dt.date


def until(rows, day):
    return rows[days_of(rows) <= day]


def since(rows, day, **changes):
    """The rows with each column changed by its function, from `day` on."""
    return rows.assign(**{name: rows[name].mask(days_of(rows) >= day, own(rows)) for name, own in changes.items()})


def without(rows, first, last=date.max, among=True):
    return rows[~(days_of(rows).between(first, last) & among)]


def busier(rows, days):
    """The rows with five times the orders on these days, at half the price."""
    more = orders(seed=9, per_day=800)
    return pd.concat([rows, more[days_of(more).isin(days)].assign(price=lambda own: own["price"] / 2)])
