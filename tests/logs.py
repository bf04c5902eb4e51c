"""A small simulated log with everything awkward in it, and jobs over it."""

import copy
from datetime import date

import numpy as np
import pandas as pd

from fmpipe.job import Job

START, DAYS = pd.Timestamp("2024-03-01"), 50
DAY = date(2024, 4, 15)
"""A day in the test split."""
TEST_FROM = date(2024, 4, 10)

ITEMS = pd.DataFrame({"item": list("abcdef"), "price": [1.0, 2.5, 4.0, 9.0, 20.0, 300.0]})
ITEMS["tags"] = [["x"], ["x", "y"], [], ["z", "y"], ["x", "y", "z"], ["w"]]

JOB = {
    "name": "shop",
    "events": {"entity": "user", "time": "at", "id": "id", "known_at": "known"},
    "features": {
        "categorical": ["item"],
        "numeric": ["price", "dwell"],
        "multi_valued": ["tags"],
        "outcomes": ["dwell"],
    },
    "target": {"kind": "binary", "column": "clicked"},
    "split": {"valid_from": "2024-04-01", "test_from": "2024-04-10"},
    "model": {"window": 6, "embedding_size": 4, "deep_sizes": [16], "combination_size": 16, "attention_size": 16},
    "train": {"epochs": 1, "ensemble": 1, "half_life": "never"},
    "promotion": {"refit": False},  # since most tests score days of the test split
}
JOB["model"]["blend"] = False  # a network of one epoch would have no weight, and so go untested
FORECAST = {
    "target.column": None,
    "target.aggregate": "count(*) FILTER (WHERE clicked) > 0",
    "target.horizon": "3 days",
    "target.active_within": "10 days",
}
PLAIN = {"events.entity": [], "events.time": None, "events.known_at": None, "split": {}}


def shop(seed=0, *, users=40, rows=2_000, messy=True):
    """Times fall on whole hours, so many tie. A messy log also has pending rows, corrections and copies."""
    random = np.random.default_rng(seed)
    log = ITEMS.sample(rows, replace=True, random_state=random).reset_index(drop=True)
    log["id"] = np.arange(rows)
    log["user"] = (users * random.random(rows) ** 2).astype(int)
    log["at"] = START + pd.to_timedelta(random.integers(DAYS * 24, size=rows), unit="h")
    log["known"] = log["at"] + pd.to_timedelta(random.choice([0, 1, 5, 40], rows), unit="h")
    appeal = random.normal(size=users)[log["user"]] + np.log(log["price"]) - 2
    log["clicked"] = pd.array(random.logistic(size=rows) < appeal, "boolean")
    log["dwell"] = appeal + random.normal(size=rows)
    log["mood"] = pd.cut(log["dwell"], [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"]).astype(object)
    if not messy:
        return log
    corrected = log.sample(frac=0.05, random_state=random)
    corrected = corrected.assign(known=corrected["known"] + pd.Timedelta(days=2), clicked=~corrected["clicked"])
    extras = [pending(log.sample(frac=0.1, random_state=random)), corrected, log.head(20)]
    return pd.concat([log, *extras], ignore_index=True)


def pending(rows):
    """These rows as they first arrive."""
    return rows.assign(**{name: rows[name].mask(rows["id"].notna()) for name in ("known", "clicked", "dwell", "mood")})


def job_over(folder, log, changes=None):
    """The standard job over `log`, saved in `folder`, with `changes` by dotted key."""
    tables = copy.deepcopy(JOB)
    folder.mkdir(parents=True, exist_ok=True)
    tables["events"]["path"] = folder / "log.parquet"
    if log is not None:
        log.to_parquet(folder / "log.parquet")
    for key, value in (changes or {}).items():
        section, _, name = key.rpartition(".")
        (tables.setdefault(section, {}) if section else tables)[name] = copy.deepcopy(value)
    return Job.model_validate(tables)


def with_candidates(folder, table=ITEMS, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    table.to_parquet(folder / "items.parquet")
    return {"candidates": {"path": folder / "items.parquet", "id": "item", "active_within": "10 days", **keys}}
