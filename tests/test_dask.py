"""Features and scores from two Dask worker processes on loopback, beside those of one process."""

import os
import signal
import socket
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import fmpipe
from fmpipe.flows.cluster import DaskWorkerPool, local_cluster
from fmpipe.runtime.errors import Fault
from fmpipe.scoring import sharded
from fmpipe.scoring.score_table import day_file
from fmpipe.storage.workspace import Workspace
from tests.drills.servers import listening_addresses
from tests.logs import DAY, job_over, shop, with_candidates
from tests.purchases import HORIZON, purchases, ranking_job
from tests.related import related_job
from tests.stages import assert_same, prepare, scores

LOG = shop(rows=1_000)


def die_once(mark, work, shard):
    """The worker with the second shard does its work, and is killed before it can say so."""
    result = work(shard)
    if shard == 1 and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return result


@pytest.fixture(scope="module")
def scheduler(workspace, tmp_path_factory):
    with LocalCluster(**local_cluster(2, tmp_path_factory.mktemp("dask"))) as cluster:
        yield cluster.scheduler_address


def scored(job, workspace):
    return pd.read_parquet(day_file(fmpipe.score(job, DAY, version=1, workspace=workspace).path, DAY))


@pytest.mark.parametrize("kind", ["events", "forecast", "ranking"])
@pytest.mark.drill
def test_workers_make_the_arrays_and_scores_of_one_process(workspace, tmp_path, scheduler, monkeypatch, kind):
    monkeypatch.setattr(sharded, "LEAST_ROWS", 1)
    (tmp_path / "parts").mkdir()
    for n in range(3):
        LOG[n::3].to_parquet(tmp_path / f"parts/{n}.parquet")
    in_files = {"events.path": tmp_path / "parts", "output.reasons": 2}
    make = {
        "events": lambda changes: job_over(tmp_path, None, in_files | changes),
        "forecast": partial(related_job, tmp_path, kind, None, LOG),
        "ranking": partial(ranking_job, tmp_path, purchases(), HORIZON),
    }[kind]
    alone, spread = make({"name": f"dask-{kind}"}), make({"name": f"dask-{kind}", "resources.dask": scheduler})
    fmpipe.train(spread, workspace=workspace)
    (folder,) = Workspace(workspace).cache(spread.name).glob("train/*/arrays")
    prepared = prepare(alone)
    for file in folder.glob("*.npy"):
        np.testing.assert_array_equal(np.load(file), np.load(prepared.dataset.arrays_folder / file.name), file.name)
    assert_same(scored(spread, workspace), scores(prepared.train(), alone, DAY))


@pytest.mark.drill
def test_local_workers_stay_on_loopback_and_the_death_of_one_changes_no_score(workspace, tmp_path, monkeypatch):
    changes = with_candidates(tmp_path, top_k=3) | {"name": "dask-killed"}
    alone, spread = job_over(tmp_path, LOG, changes), job_over(tmp_path, LOG, changes | {"resources.dask": 2})
    fmpipe.train(alone, workspace=workspace)
    expected, plain_map, addresses = scored(alone, workspace), DaskWorkerPool.map, set()

    def deadly_map(workers, name, work, shards):
        deadly = name in ("queries-shard", "score-shard")
        results = plain_map(workers, name, partial(die_once, tmp_path / name, work) if deadly else work, shards)
        addresses.update(listening_addresses())
        return results

    monkeypatch.setattr(sharded, "LEAST_ROWS", 1)
    monkeypatch.setattr(DaskWorkerPool, "map", deadly_map)
    assert_same(scored(spread, workspace), expected)
    assert (len(list(tmp_path.glob("*-shard"))), addresses) == (2, {"127.0.0.1"})


@pytest.mark.drill
def test_standing_workers_report_to_the_server_of_each_run(tmp_path, scheduler):
    job = job_over(tmp_path, LOG, {"name": "dask-twice", "resources.dask": scheduler})
    for workspace in (tmp_path / "first", tmp_path / "second"):
        fmpipe.train(job, workspace=workspace)
        with closing(sqlite3.connect(workspace / "prefect/prefect.db")) as db:
            states = db.execute("SELECT DISTINCT state_type FROM task_run WHERE name LIKE '%-shard-%'").fetchall()
        assert states == [("COMPLETED",)]


def test_a_scheduler_that_does_not_answer_is_one_message(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("fmpipe.flows.cluster._SECONDS_TO_CONNECT", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        job = job_over(
            tmp_path, LOG, {"name": "dask-down", "resources.dask": "tcp://{}:{}".format(*closed.getsockname())}
        )
        with pytest.raises(Fault, match="does not answer"):
            fmpipe.train(job, workspace=workspace)
