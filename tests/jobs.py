"""A job of every kind over simulated tables, and all that a model would read of a day."""

import importlib
import inspect
import pkgutil
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import fmpipe
from fmpipe.features.encoding import GAP
from fmpipe.features.screening import Screen
from fmpipe.inference.bundle import Bundle, Manifest
from fmpipe.job.days import every_day
from fmpipe.queries.day_fingerprints import day_fingerprints
from fmpipe.scoring.scorer import Scorer
from fmpipe.targets.ranking.items import Items, OwnItems
from tests.logs import DAY, FORECAST, shop
from tests.purchases import HORIZON, NEXT, prices, purchases, ranking_job
from tests.related import related_job, tables
from tests.stages import prepare, session_for

RULE = {"rules": {"mine": {"value": "sum(price)", "over": "9 days"}}}
WITH_OUTCOMES = {"features": {"categorical": ["item"], "numeric": ["price", "dwell"], "outcomes": ["dwell"]}}
AMOUNT = FORECAST | {"target.kind": "regression", "target.aggregate": "sum(price)"}
WRITTEN = {
    "features.text": ["note"],
    "derived": {
        "dear": {"value": "sum(price) FILTER (mood = 'high')", "over": "9 days"},
        "since_bug": {
            "value": "date_diff('hour', max(opened) FILTER (topic = 'bug'), cutoff)",
            "over": "30 days",
            "of": "tickets",
        },
        "coming": {"value": "sum(discount)", "ahead": "5 days", "of": "promotions"},
        "paid_hours": """ date_diff('hour', "plans.since", cutoff) * ("plans.plan" = 'paid')::INT """,
    },
}
SURVIVAL = {"target": {"kind": "survival", "horizons": ["2 days", "5 days"]}}
SEVERAL = {
    "target": {"active_within": "10 days"},
    "targets": {
        "when": {"kind": "survival", "event": "clicked", "horizons": ["1 day", "4 days"]},
        "spend": {
            "kind": "regression",
            "aggregate": "coalesce(sum(price), 0)",
            "horizon": "3 days",
            "quantiles": [0.9],
        },
        "buys": {"kind": "binary", "aggregate": "count(*) > 0", "horizon": "2 days", "for_each": "item", "values": 2},
    },
}
KINDS = {
    "several targets": ("day", WITH_OUTCOMES | SEVERAL, []),
    "exits of a population": ("population", SURVIVAL | {"target.of": "population"}, ["tickets"]),
    "eligible entities": (
        "day",
        WITH_OUTCOMES | AMOUNT | {"population": {"where": "price > 2"}, "target.lead": "1 day"},
        [],
    ),
    "written features": ("day", WITH_OUTCOMES | FORECAST | WRITTEN, ["tickets", "plans", "items", "promotions"]),
    "label by day": ("day", WITH_OUTCOMES | RULE, []),
    "label by event": ("event", WITH_OUTCOMES, ["plans", "items", "news"]),
    "dated table": ("day", {"events.entity": [], "model.name": "fm"}, ["plans"]),
    "forecast": ("day", WITH_OUTCOMES | AMOUNT | RULE, []),
    "forecast of related events": ("forecast", {}, ["tickets"]),
    "candidates": ("candidates", WITH_OUTCOMES, []),
    "listed labels": ("labels", {}, []),
    "labels of active entities": ("active labels", {}, []),
    "horizon ranking": ("ranking", HORIZON, ["prices"]),
    "next basket": ("ranking", NEXT | {"repeat": False}, []),
}
"""By name: the kind of `related_job`, its changes or a ranking's target, and the related tables."""
OTHER_VALUES = {
    "log": {"clicked": True, "dwell": -70.0, "item": "a", "price": 77.0, "product": 7, "units": 99, "note": "?"},
    "tickets": {"minutes": 1e9, "topic": "bug", "client": 3},
    "plans": {"plan": "team"},
    "news": {"tone": -50.0},
    "labels": {"lapsed": True},
    "prices": {"price": 1_000},
    "promotions": {"discount": 90.0},
    "members": {"level": -1.0},
}
KNOWN_AT = {
    "log": lambda rows: rows["known"],
    "tickets": lambda rows: rows["logged"],
    "plans": lambda rows: rows[["since", "entered"]].max(axis=1),
    "news": lambda rows: rows["at"],
    "labels": lambda rows: rows["cutoff"] + pd.Timedelta(days=2),
    "members": lambda rows: rows["since"],
    "promotions": lambda rows: rows["announced"],
    "prices": lambda rows: rows["since"],
}


def with_other_values(name, rows, chosen, columns=None):
    values = {
        column: value for column, value in OTHER_VALUES[name].items() if column in rows and column in (columns or rows)
    }
    return rows.assign(**{column: rows[column].mask(chosen, value) for column, value in values.items()})


@dataclass
class Case:
    name: str
    folder: Path
    tables: dict[str, pd.DataFrame] = field(init=False)
    """Those that the job reads, with the main log as `log`."""

    def __post_init__(self):
        kind, _, related = KINDS[self.name]
        known = tables() | {"prices": prices(), "log": purchases() if kind == "ranking" else shop(rows=1_200)}
        if "mood" in known["log"]:
            known["log"]["note"] = "I like " + known["log"]["item"] + " " + (known["log"]["user"] % 7).astype(str)
        self.tables = {
            name: known[name]
            for name in ["log", *related, *["labels"] * ("labels" in kind), *["members"] * (kind == "population")]
        }

    def job(self, changed=None, keys=None):
        (kind, own, related), frames = KINDS[self.name], self.tables | (changed or {})
        if kind == "ranking":
            return ranking_job(self.folder, frames["log"], own, keys, frames.get("prices"))
        return related_job(self.folder, kind, frames, frames["log"], own | (keys or {}), related)

    @cached_property
    def dataset(self):
        with unscreened() if self.name == "written features" else nullcontext():
            return prepare(self.job()).dataset

    @cached_property
    def bundle(self):
        return untrained(self.dataset)

    @cached_property
    def expected(self):
        return self.inputs()

    def inputs(self, changed=None, keys=None, **options):
        return day_inputs(self.bundle, self.job(changed, keys), **options)[0]


def unscreened(every=7):
    """Keep an even part of all candidates, whether or not they help."""
    return mock.patch.object(
        Screen, "choose", lambda screen, candidates, most: np.arange(0, candidates.shape[1], every)
    )


def untrained(dataset):
    """A bundle that can encode days, and not score them."""
    return Bundle(Manifest.model_construct(spec=dataset.spec, encoding=dataset.encoding), None)


def day_inputs(bundle, job, day=DAY, *, within=None, store=None, guarded=False, **options):
    """By each query of the day, all numbers that a model reads for it; and the scorer's log and fingerprint."""
    first, last = within or (day, day)
    spec = bundle.manifest.spec.reading(job)
    with Scorer.open(session_for(job, store), bundle, 1, spec, first, guarded=guarded, **options) as scorer:
        encoded = next(each for each in scorer.encode(every_day(first, last)) if day in each.days)
        with scorer.warehouse.connect() as db:
            queries = db.execute(
                "SELECT query, entity, id, time::TIMESTAMP FROM queries WHERE day = ?", [day]
            ).fetchall()
        found = {tuple(key): _numbers(encoded.encoded, row, spec.window) for row, *key in queries}
        return found, scorer.log, day_fingerprints(scorer.warehouse, scorer.task, [day])


def _numbers(encoded, row, window):
    arrays, rows = encoded.arrays, np.array([row])
    index, value = arrays.event_fields(np.arange(max(arrays.start(row), arrays.end[row] - window), arrays.end[row]))
    index[:1, GAP : GAP + 1] = 0  # which a model never reads of a window's first step
    parts = [*arrays.query_fields(rows), arrays.summary[row], arrays.rule[row], arrays.run_rate[rows], index, value]
    if encoded.encoding.items:
        items, own = Items.of(arrays), OwnItems.of(arrays, rows)
        names = items.names["key"].to_numpy()
        competing = np.flatnonzero(items.offered < items.cutoff[row])
        versions = items.version_at(competing, np.full(len(competing), items.cutoff[row]))
        parts += [names[own.item], own.features, names[competing], items.counts[items.count_day[row], competing]]
        parts += [items.version_index[versions], items.version_value[versions], items.mean_counts[items.count_day[row]]]
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)


def differing(ours, theirs):
    """The queries that only one side has, or whose numbers differ in any digit."""
    assert ours
    return {
        key for key in ours.keys() | theirs.keys() if not np.array_equal(ours.get(key, []), theirs.get(key, []), True)
    }


def implementations(seam):
    for module in pkgutil.walk_packages(fmpipe.__path__, "fmpipe."):
        if module.name.startswith(("fmpipe.queries", "fmpipe.targets", "fmpipe.tables")):
            members = vars(importlib.import_module(module.name)).values()
            yield from (
                each
                for each in members
                if inspect.isclass(each) and issubclass(each, seam) and not inspect.isabstract(each)
            )
