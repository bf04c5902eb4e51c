"""Related tables of every kind for the simulated shop, and jobs that read them."""

import numpy as np
import pandas as pd

from tests.logs import DAYS, FORECAST, START, job_over, shop, with_candidates

SECTIONS = {
    "tickets": {
        "on": {"user": "client"},
        "time": "opened",
        "known_at": "logged",
        "id": "ticket",
        "categorical": ["topic"],
        "numeric": ["minutes"],
        "multi_valued": ["flags"],
    },
    "plans": {"on": "user", "since": "since", "known_at": "entered", "categorical": ["plan"]},
    "items": {"on": "item", "numeric": ["weight"]},
    "news": {"on": "maker", "time": "at", "numeric": ["tone"]},  # a second hop, through `items`
}
PLANNED = {
    "promotions": {
        "planned": True,
        "on": "user",
        "time": "starts",
        "known_at": "announced",
        "id": "promotion",
        "numeric": ["discount"],
    }
}
MEMBERS = {"since": "since", "until": "until", "numeric": ["level"]}
LABELS = {"kind": "binary", "time": "cutoff", "column": "lapsed", "horizon": "2 days"}
SMALL = {"features": {"categorical": ["item"], "numeric": ["price"]}}


def hours(random, rows):
    return START + pd.to_timedelta(random.integers(DAYS * 24, size=rows), unit="h")


def tables(seed=0, *, users=40, rows=700):
    """Times fall on whole hours, so many tie. Tickets have late, pending and corrected rows, and one busy client."""
    random = np.random.default_rng(seed)
    tickets = pd.DataFrame({"ticket": np.arange(rows), "opened": hours(random, rows)})
    tickets["client"] = random.integers(users - 5, size=rows) * (random.random(rows) < 0.6)
    tickets["logged"] = tickets["opened"] + pd.to_timedelta(random.choice([0, 3, 60], rows), unit="h")
    tickets["topic"] = random.choice(np.array(["bill", "bug", "idea", "lost", "rude", None]), rows)
    tickets["minutes"] = np.where(random.random(rows) < 0.2, np.nan, random.normal(5, 20, rows).round(2))
    tickets["flags"] = [list(random.choice(list("pqr"), n, replace=False)) for n in random.integers(3, size=rows)]
    moved = tickets.sample(frac=0.15, random_state=random)
    moved = moved.assign(logged=moved["logged"] + pd.Timedelta(days=3), client=moved["client"] // 2, minutes=99.0)
    waiting = tickets.tail(9).assign(ticket=lambda rows: -rows["ticket"], logged=pd.NaT)
    plans = pd.DataFrame({"user": random.integers(users, size=300), "since": hours(random, 300)})
    plans = plans.drop_duplicates().assign(plan=lambda rows: random.choice(["free", "paid", "team"], len(rows)))
    plans["entered"] = plans["since"] + pd.to_timedelta(random.choice([-48, 0, 200], len(plans)), unit="h")
    days = pd.date_range(START + pd.Timedelta(days=2), periods=DAYS - 2)
    labels = pd.DataFrame([(user, day) for user in range(0, users + 4, 2) for day in days], columns=["user", "cutoff"])
    return {
        "tickets": pd.concat([tickets, moved, waiting, tickets.head(5)], ignore_index=True),
        "plans": plans,
        "items": pd.DataFrame({"item": list("abcde"), "weight": [1.0, 2, 3, 5, 8], "maker": list("xxyyz")}),
        "news": pd.DataFrame({"maker": random.choice(list("xyz"), 400), "at": hours(random, 400)}).assign(
            tone=random.normal(size=400)
        ),
        "labels": labels.assign(
            lapsed=pd.array(random.logistic(size=len(labels)) < labels["user"] / 10 - 2, "boolean")
        ),
        "promotions": promotions(random, users),
        "members": periods()[::2].assign(user=lambda rows: rows["user"] + 5),  # some have no events
    }


def promotions(random, users):
    """They are announced some days ahead, or too late. Some are then put off."""
    rows = pd.DataFrame(
        {"promotion": np.arange(400), "user": random.integers(users, size=400), "starts": hours(random, 400)}
    )
    rows["announced"] = rows["starts"] - pd.to_timedelta(random.choice([-5, 30, 500], 400), unit="h")
    rows["discount"] = random.integers(5, 50, 400) * 1.0
    later = rows[::6].assign(
        starts=rows["starts"] + pd.Timedelta(days=2), announced=rows["announced"] + pd.Timedelta(hours=26)
    )
    return pd.concat([rows, later], ignore_index=True)


def periods(seed=0, whole_days=False):
    """Rows that follow one another. Some users' last row has ended."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"user": random.integers(40, size=200), "since": hours(random, 200)})
    rows = rows.assign(since=rows["since"].dt.floor("D" if whole_days else "h")).drop_duplicates().sort_values("since")
    left = (rows["since"] + pd.Timedelta(days=4)).where(rows["user"] % 3 == 0)
    return rows.assign(until=rows.groupby("user")["since"].shift(-1).fillna(left), level=np.arange(len(rows)) * 1.0)


def related_job(folder, kind="day", frames=None, log=None, changes=None, names=tuple(SECTIONS)):
    """A job of one query kind over the shop's log and the related tables in `names`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in (frames or tables()).items():
        frame.to_parquet(folder / f"{name}_table.parquet")
    related = {name: {"path": folder / f"{name}_table.parquet", **(SECTIONS | PLANNED)[name]} for name in names}
    labels = LABELS | {"path": folder / "labels_table.parquet"}
    of_kind = {
        "day": {},
        "event": {"target.as_of": "event", "model.name": "fm_llama"},
        "forecast": FORECAST | {"target.of": "tickets", "target.aggregate": "count(*) > 0"},
        "population": {"population": MEMBERS | {"path": folder / "members_table.parquet"}},
        "candidates": with_candidates(folder),
        "labels": {"target": labels},
        "active labels": {"target": labels | {"active_within": "10 days"}, "model.name": "dcnv2"},
    }[kind]
    log = shop(rows=1_200) if log is None else log
    return job_over(folder, log, SMALL | {"related": related} | of_kind | (changes or {}))
