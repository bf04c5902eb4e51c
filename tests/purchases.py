"""A simulated shop that logs only purchases, and ranking jobs over it."""

import numpy as np
import pandas as pd

from tests.logs import DAYS, START, job_over

PRODUCTS = pd.DataFrame({"product": np.arange(100, 160), "aisle": np.resize(list("abcde"), 60)})
PRODUCTS["launched"] = START + pd.to_timedelta(np.where(np.arange(60) < 45, 0, np.arange(60) * 3 - 134), unit="D")

HORIZON = {"kind": "ranking", "item": "product", "top_k": 5, "horizon": "3 days", "every": "1 day"}
NEXT = {"kind": "ranking", "item": "product", "top_k": 5}


def purchases(seed=0, *, users=60, baskets=900, messy=True):
    """Each user keeps mostly to one aisle. A messy log has late lines, corrections, and lines without a product."""
    random = np.random.default_rng(seed)
    user = (users * random.random(baskets) ** 1.5).astype(int)
    at = START + pd.to_timedelta(random.integers(DAYS * 24, size=baskets), unit="h")
    log = pd.DataFrame({"user": user, "at": at}).loc[np.arange(baskets).repeat(random.integers(1, 6, baskets))]
    aisle = np.where(random.random(len(log)) < 0.9, log["user"] % 5, random.integers(5, size=len(log)))
    place = aisle + 5 * random.integers(12, size=len(log))
    log = log.assign(product=pd.array(100 + place, "Int64"), units=random.integers(1, 9, len(log)), known=log["at"])
    log = log[log["at"].to_numpy() >= PRODUCTS["launched"].to_numpy()[place]].reset_index(drop=True)
    log["id"] = log.index
    if not messy:
        return log
    log["known"] += pd.to_timedelta(random.choice([0, 0, 0, 30], len(log)), unit="h")
    log["product"] = log["product"].mask(random.random(len(log)) < 0.03)
    corrected = log.sample(frac=0.04, random_state=random)
    corrected = corrected.assign(known=corrected["known"] + pd.Timedelta(days=2), product=100 + corrected["id"] % 45)
    return pd.concat([log, corrected], ignore_index=True)


def prices(seed=0):
    """Each product's price, with its changes."""
    random = np.random.default_rng(seed)
    rows = PRODUCTS[["product"]].sample(200, replace=True, random_state=random)
    since = START + pd.to_timedelta(random.choice(DAYS * 24, 200, replace=False), unit="h")
    return rows.assign(since=since, price=random.integers(1, 50, 200))


def ranking_job(folder, log, target, changes=None, price_rows=None):
    folder.mkdir(parents=True, exist_ok=True)
    PRODUCTS[["product", "aisle"]].to_csv(folder / "products.csv", index=False)
    related = {"products": {"path": folder / "products.csv", "on": "product", "categorical": ["aisle"], "fixed": True}}
    if price_rows is not None:
        price_rows.to_parquet(folder / "prices.parquet")
        related["prices"] = {"path": folder / "prices.parquet", "on": "product", "since": "since", "numeric": ["price"]}
    keys = {"target": target, "features": {"numeric": ["units"]}, "related": related}
    return job_over(folder, log, keys | (changes or {}))


def seen_at(log, moment):
    """The lines with a product as they were known just before `moment`."""
    return log[log["known"] < moment].sort_values("known").drop_duplicates("id", keep="last").dropna(subset="product")


def plain_metrics(lists, wanted, k):
    """Recall, NDCG and MAP by their definitions. Both arguments map each query to its items."""
    found = []
    for query, own in wanted.items():
        hits = [rank for rank, item in enumerate(lists.get(query, []), 1) if item in own]
        ideal = sum(1 / np.log2(rank + 1) for rank in range(1, min(len(own), k) + 1))
        precision = sum(nth / rank for nth, rank in enumerate(hits, 1))
        found.append(
            [len(hits) / len(own), sum(1 / np.log2(r + 1) for r in hits) / ideal, precision / min(len(own), k)]
        )
    return dict(zip(("recall", "ndcg", "map"), np.mean(found, axis=0), strict=True))
