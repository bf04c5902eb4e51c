"""Training in several processes under torchrun, over gloo on loopback."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from fmpipe.evaluation.evaluate import evaluate
from fmpipe.job import Job
from fmpipe.pipeline.fit import fit
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.training import launch
from tests.drills.servers import listening_addresses
from tests.logs import DAY, job_over, shop
from tests.purchases import HORIZON, purchases, ranking_job
from tests.stages import prepare

LOG = shop(rows=900, users=3)
"""With so few entities, the parts of a batch are uneven, and some are empty."""

NO_DROPOUT = {
    **{f"model.{key}_dropout": 0.0 for key in ("fm_first", "fm_second", "combination", "summary", "lstm", "attention")},
    "model.deep_dropouts": [0.0],
    "train.field_dropout": 0,
    "train.batch_size": 12,
    "train.device": "cpu",
}
LARGE_TABLE = {
    "model": {"name": "wide_deep", "dropout": 0.0, "deep_sizes": [4], "cross_buckets": 2**20 + 1},
    "features.summaries": False,
    "train.field_dropout": 0,
    "train.batch_size": 63,
    "train.device": "cpu",
}


def outcome(prepared, rendezvous, **keys):
    job, points = Job.model_validate(prepared.job.model_dump() | {"train": prepared.job.train.model_dump() | keys}), []

    def note(point):
        points.append([point.step, point.train_loss, point.loss])
        assert listening_addresses() <= {"127.0.0.1"}

    bundle, _ = fit(job, prepared.dataset, note, rendezvous=rendezvous)
    return np.array(points), bundle.predictor.predict(prepared.arrays, prepared.arrays.rows("test"))


def assert_same_training(ours, theirs):
    assert ours[0] == pytest.approx(theirs[0], abs=1e-4)
    assert ours[1] == pytest.approx(theirs[1], abs=1e-3)
    assert ours[1].std() > 0.002


@pytest.mark.drill
def test_two_processes_take_the_steps_of_one(tmp_path):
    prepared = prepare(job_over(tmp_path, LOG, NO_DROPOUT))
    assert_same_training(outcome(prepared, tmp_path / "meetings", processes=2), outcome(prepared, None))


@pytest.mark.drill
def test_a_second_host_joins_and_a_table_that_is_updated_by_row_stays_correct(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    prepared, rendezvous = prepare(job_over(tmp_path, LOG, LARGE_TABLE)), tmp_path / "meetings"
    with ThreadPoolExecutor(1) as other_host:
        joined = other_host.submit(launch.join, rendezvous)
        together = outcome(prepared, rendezvous, hosts=2)
        joined.result()
    assert_same_training(together, outcome(prepared, None))


@pytest.mark.drill
def test_two_processes_learn_a_ranking(tmp_path):
    prepared = prepare(ranking_job(tmp_path, purchases(), HORIZON, {"train.processes": 2, "train.device": "cpu"}))
    found = evaluate(prepared.train(), prepared.arrays).drift
    assert found.metrics.test["ndcg"] > 2 * found.baseline.test["ndcg"]


@pytest.mark.drill
def test_the_model_of_two_processes_is_registered_once_and_scores(space, tmp_path):
    job = job_over(tmp_path, LOG, {"name": "team", "train.processes": 2, "train.device": "cpu"})
    assert train(job, space).version == 1
    scored = score(job, space, DAY, version=1)
    assert pd.read_parquet(scored.path)["score"].between(0, 1).sum() == scored.rows > 0
