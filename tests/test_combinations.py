"""The capabilities together: each query kind with related tables and a blend, through sources, workers and commands.

The drill takes every pair of a kind and a source. `test_tasks.py` and `test_sources.py` hold each of those alone.
"""

from datetime import timedelta
from functools import partial
from itertools import cycle

import mlflow
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import fmpipe
from fmpipe.flows.cluster import local_cluster
from fmpipe.flows.runner import run_flow
from fmpipe.pipeline.backtest import backtest
from fmpipe.pipeline.check import check
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.scoring import sharded
from fmpipe.scoring.score_table import day_file
from tests import databases
from tests.jobs import SEVERAL
from tests.logs import DAY, FORECAST, PLAIN, shop
from tests.purchases import HORIZON, NEXT, prices, purchases, ranking_job
from tests.related import related_job
from tests.stages import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SHOP, PURCHASES = shop(rows=1_200).drop(columns="tags"), purchases()
TABLE = shop(rows=1_200, messy=False).drop(columns="tags")
COMMON = {"promotion": {"min_rows": 10}, "model.trees": 20}
BLEND = {"model.blend": True, "output.reasons": 1}
AMOUNT = FORECAST | {"target.kind": "regression", "target.aggregate": "sum(price)", "target.quantiles": [0.2, 0.8]}
SEVERAL_OF_MEMBERS = {
    "target": {},
    "targets": SEVERAL["targets"] | {"leaves": SEVERAL["targets"]["when"] | {"of": "population", "event": None}},
    "output.reasons": 0,
}


def with_related(kind, keys=None, names=("tickets", "items"), log=SHOP):
    return log, lambda folder, more: related_job(folder, kind, None, log, BLEND | (keys or {}) | more, names)


def ranking(target):
    return PURCHASES, lambda folder, more: ranking_job(folder, PURCHASES, target, more, prices())


KINDS = {
    "day": with_related("day"),
    "event": with_related("event", {"target.kind": "multiclass", "target.column": "mood"}),
    "forecast": with_related("forecast"),
    "amount": with_related("day", AMOUNT),
    "several of a population": with_related("population", SEVERAL_OF_MEMBERS),
    "candidates": with_related("candidates"),
    "labels": with_related("labels"),
    "active labels": with_related("active labels"),
    "horizon ranking": ranking(HORIZON),
    "next basket": ranking(NEXT),
    "dated table": with_related("day", {"events.entity": [], "model.name": "deepfm"}, log=TABLE),
    "plain table": with_related("day", PLAIN | {"model.name": "fm"}, names=["items"], log=TABLE),
}


def in_files(suffix, folder, postgres, log):
    """A file per week, in the order in which rows become known."""
    (parts := folder / suffix).mkdir(exist_ok=True)
    for week, rows in log.groupby(log["known"].fillna(log["at"]).dt.isocalendar().week):
        file = parts / f"{week}.{suffix}"
        if not file.exists() or week >= DAY.isocalendar().week:
            rows.to_csv(file, index=False) if suffix == "csv" else rows.to_parquet(file)
    return {"events.path": parts}


SOURCES = {
    "parquet": partial(in_files, "parquet"),
    "csv": partial(in_files, "csv"),
    "duckdb": lambda folder, postgres, log: databases.in_duckdb(folder, log),
    "postgresql": lambda folder, postgres, log: databases.in_postgresql(postgres, log, "combined"),
    "delta": lambda folder, postgres, log: databases.in_delta(folder, log),
    "iceberg": lambda folder, postgres, log: databases.in_iceberg(folder, log),
}


class Story:
    """One job from its check to its mornings."""

    def __init__(self, kind, name, folder, postgres, space):
        self.log, self.make = KINDS[kind]
        self.folder, self.postgres, self.space = folder, postgres, space
        self.keys, self.day = COMMON | {"name": name.replace(" ", "-")}, None if kind == "plain table" else DAY

    def log_on(self, day):
        """The log as it stood on the evening of `day`."""
        arrived = self.log["known"].fillna(self.log["at"])
        return self.log[arrived < pd.Timestamp(day + timedelta(1))] if day else self.log

    def job(self, source, day=None, dask=None):
        stored = SOURCES[source](self.folder, self.postgres, self.log_on(day))
        return self.make(self.folder, self.keys | stored | {"resources.dask": dask})

    def perform(self, pipeline, job, **arguments):
        """Only a flow has Dask workers."""
        return (partial(run_flow, pipeline) if job.resources.dask else pipeline)(job, self.space, **arguments)

    def stored(self, job):
        return comparable(pd.read_parquet(day_file(self.space.scores(job.name), self.day), partitioning=None), job)

    def train_and_judge(self, source, dask=None):
        alone, job = self.job(source), self.job(source, dask=dask)
        checked, trained = check(job, self.space), self.perform(train, job)
        assert (trained.rows, bool(checked.related)) == (checked.rows, True)
        promote(alone, self.space, forced_because="a tiny model may lose to the constant")
        train(alone.model_copy(update={"train": job.train.model_copy(update={"seed": 1})}), self.space)
        judged = self.perform(promote, job)
        criterion = next(name for name in ("log_loss", "rmse", "ndcg", "relative_loss") if name in trained.metrics.test)
        assert judged.rows == trained.rows.test
        for name, own in (trained.targets or {"": trained}).items():
            key = next(key for key in ("log_loss", "rmse", "ndcg") if key in own.metrics.test)
            assert judged.metrics["champion"][f"{name}.{key}".lstrip(".")] == pytest.approx(
                own.metrics.test[key], rel=1e-4
            )
        if self.day:
            (fold,) = self.perform(backtest, job, folds=1).folds
            assert (fold.rows > 0, np.isfinite(fold.metrics[criterion])) == (True, True)
        else:
            with pytest.raises(fmpipe.UserError, match=r"events\.time"):
                backtest(alone, self.space, folds=1)
        return checked.rows

    def expected(self):
        """The scores of one process from one Parquet file. The pyfunc model must give them too."""
        job, log = self.make(self.folder, self.keys), self.log_on(self.day)
        log.to_parquet(job.events.path)
        version = score(job, self.space, self.day).version
        folder = Registry(self.space, job.name).client.get_model_version(job.name, str(version)).source
        params = {"date": pd.Timestamp(self.day)} if self.day else {}
        assert_same(comparable(mlflow.pyfunc.load_model(folder).predict(log, params), job), found := self.stored(job))
        return found

    def mornings(self, source, dask=None):
        """Return the scores of a second morning, which reads what is new, and the cache that the first one filled."""
        for day in (DAY - timedelta(1), DAY) if self.day else [None]:
            job = self.job(source, day, dask if day == self.day else None)
            day_file(self.space.scores(job.name), day).unlink(missing_ok=True)
            if day:
                self.perform(daily, job, day=day)
            else:
                self.perform(score, job)
        return self.stored(job)


def comparable(rows, job):
    """Keys keep the types of their source, so those of a CSV file are text."""
    if "reasons" in rows:
        rows = rows.assign(effect=[abs(reasons[0]["effect"]) for reasons in rows["reasons"]])
    rows = rows.drop(columns=["reasons", "probabilities"], errors="ignore")
    keys = [name for name in ("id", "user", "product") if name in rows]
    rows = rows.astype(dict.fromkeys(keys, float)).drop(columns=job.events.time or [], errors="ignore")
    return rows.sort_values(keys, kind="stable").reset_index(drop=True)


RANDOM = np.random.default_rng(0)
PAIRS = list(zip(RANDOM.permutation(list(KINDS)).tolist(), cycle(RANDOM.permutation(list(SOURCES)).tolist())))


@pytest.fixture(scope="module")
def scheduler(workspace, tmp_path_factory):
    with LocalCluster(**local_cluster(2, tmp_path_factory.mktemp("dask"))) as cluster:
        yield cluster.scheduler_address


@pytest.mark.drill
@pytest.mark.parametrize(("kind", "first"), PAIRS)
def test_each_kind_works_with_each_source_and_on_dask(kind, first, tmp_path, postgres, space, scheduler, monkeypatch):
    monkeypatch.setattr(sharded, "LEAST_ROWS", 1)
    story = Story(kind, f"each-{kind}", tmp_path, postgres, space)
    rows, expected = story.train_and_judge(first, scheduler), story.expected()
    for source in SOURCES:
        assert (source, check(story.job(source), space).rows) == (source, rows)
        assert_same(story.mornings(source, scheduler if source == first else None), expected)


@pytest.mark.parametrize(
    ("kind", "keys", "reason"),
    [
        ("horizon ranking", {"model.blend": True}, "blend"),
        ("horizon ranking", {"model.name": "deepfm"}, "fm_lstm"),
        ("next basket", {"output.reasons": 1}, "reasons"),
        ("next basket", {"rules": {"mine": "units"}}, "rules"),
        ("plain table", {"related.news": {"path": "news.csv", "on": "item", "time": "at"}}, r"events\.time"),
        ("amount", {"candidates": {"path": "items.csv", "id": "item"}}, r"target\.column"),
    ],
)
def test_check_refuses_what_does_not_combine(kind, keys, reason, tmp_path, space):
    tables = KINDS[kind][1](tmp_path, {}).model_dump(exclude_unset=True)
    with pytest.raises(fmpipe.UserError, match=reason):
        check(fmpipe.load_job(tables, keys), space)
