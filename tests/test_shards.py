"""Features in small blocks, in threads and on workers, beside those that one pass makes."""

from contextlib import nullcontext
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pytest

from fmpipe.features import distributions
from fmpipe.queries import visibility as blocks
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import Runner, WorkerPool
from fmpipe.tables import shards
from tests.jobs import Case, unscreened
from tests.logs import PLAIN, job_over, shop
from tests.purchases import HORIZON, purchases, ranking_job
from tests.related import related_job
from tests.stages import prepare

LOG = shop(rows=800)


class InTurn(WorkerPool):
    """Runs each shard here, in a database of its own as a worker does."""

    def __init__(self):
        self.names = set()

    def size(self):
        return 2

    def map(self, name, work, shards):
        self.names.add(name)
        return [work(shard) for shard in range(shards)]


def assert_same_dataset(ours, theirs):
    assert (ours.encoding, ours.warnings, ours.log.events) == (theirs.encoding, theirs.warnings, theirs.log.events)
    for file in theirs.arrays_folder.glob("*.npy"):
        np.testing.assert_array_equal(np.load(ours.arrays_folder / file.name), np.load(file), file.name)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("kind", ["day", "event", "plain", "related", "ranking"])
def test_small_blocks_in_several_threads_change_no_array(tmp_path, monkeypatch, kind):
    job = {
        "day": partial(job_over, tmp_path, LOG),
        "event": partial(job_over, tmp_path, LOG, {"target.as_of": "event"}),
        "plain": partial(job_over, tmp_path, shop(rows=800, messy=False), PLAIN),
        "related": partial(related_job, tmp_path, "forecast", None, LOG),
        "ranking": partial(ranking_job, tmp_path, purchases(), HORIZON),
    }[kind]()
    whole = prepare(job).dataset
    for name, value in {"LEAST_ROWS": 20, "_USUAL_ROWS": 300, "SORTED_ROWS": 100, "PAGE": 16}.items():
        monkeypatch.setattr(shards, name, value)
    monkeypatch.setattr(blocks, "ROWS_PER_BLOCK", 150)
    monkeypatch.setattr(distributions, "_COLUMNS_AT_ONCE", 1)
    in_parts = prepare(job)
    assert len(in_parts.table("FROM duckdb_schemas() WHERE schema_name LIKE 'encoding_shard_%'")) > 1
    assert in_parts.table("SELECT entity FROM unnumbered_revisions")["entity"].is_monotonic_increasing
    assert_same_dataset(in_parts.dataset, whole)


class WithWorkers(Runner):
    def __init__(self):
        self.pool = InTurn()

    def workers(self, dask, folder):
        return nullcontext(self.pool)


def on_workers(job):
    runner = WithWorkers()
    return prepare(job, runner=runner).dataset, runner.pool.names


def in_files(folder, log, change=lambda part, last: part):
    (folder / "days").mkdir()
    for n in range(5):
        change(log[n::5], n == 4).to_csv(folder / f"days/{n}.csv", index=False)
    return job_over(folder, None, {"events.path": folder / "days"})


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("change", "by_workers"),
    [
        (lambda part, last: part, True),
        (lambda part, last: part if last else part.drop(columns="mood"), False),
        (lambda part, last: part.assign(at=part["at"].dt.strftime("%d/%m/%Y %H:%M")), False),
    ],
    ids=["alike", "a new column", "a format that only some cells prove"],
)
def test_workers_read_files_that_pass_alone_and_leave_the_rest_to_the_flow(tmp_path, monkeypatch, change, by_workers):
    monkeypatch.setattr(shards, "PAGE", 16)
    job = in_files(tmp_path, LOG, change)
    dataset, work = on_workers(job)
    assert ("revisions-shard" in work, "encoding-shard" in work) == (by_workers, True)
    assert_same_dataset(dataset, prepare(job).dataset)


def test_a_bad_cell_on_a_worker_gives_the_usual_message(tmp_path):
    job = in_files(tmp_path, LOG, lambda part, last: part.assign(price="dear") if last else part)
    with pytest.raises(UserError, match=r"'price' is not a number in \d+ of its rows, such as 'dear' in .*4\.csv"):
        on_workers(job)


@pytest.mark.drill
def test_too_little_memory_is_one_message_whose_limit_works(tmp_path):
    log = shop(rows=20_000, messy=False)
    with pytest.raises(UserError, match=r"needs more than its 0\.00\d+ GB.* Set it to '2GB'"):
        prepare(job_over(tmp_path, log, {"resources.memory_limit": "5MB"}))
    assert prepare(job_over(tmp_path, log, {"resources.memory_limit": "2GB"})).dataset.log.events == len(log)


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_are_those_of_counting(seed):
    random = np.random.default_rng(seed)
    numbers, shares = np.sort(random.normal(size=random.integers(1, 300)).round(1)), random.random(9)
    expected = sorted({max(x for x in numbers if (numbers < x).mean() <= share) for share in [*shares, 0, 1]})
    values, mid_ranks = distributions.quantiles(numbers, [*shares, 0, 1])
    assert values == expected
    assert mid_ranks == pytest.approx([(numbers < x).mean() + (numbers == x).mean() / 2 for x in expected])


@pytest.mark.parametrize("seconds", [60, 3e9])
def test_the_typical_gap_is_the_geometric_mean_within_keys(seconds):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"key": random.integers(50, size=900), "us": random.integers(400, size=900) * int(seconds * 2500)}
    )
    gaps = rows.drop_duplicates().sort_values("us").groupby("key")["us"].diff().dropna() / 1e6
    with duckdb.connect() as db:
        db.register("rows", rows)
        keyed = "SELECT key, make_timestamptz(us) AS known FROM rows"
        found = distributions.typical_gap(db, keyed, int(rows["us"].min()), int(rows["us"].max()))
    assert found == pytest.approx(np.exp(np.log(gaps).mean()), rel=2e-3)


@pytest.mark.drill
@pytest.mark.parametrize("name", ["written features", "exits of a population", "eligible entities"])
def test_small_blocks_and_workers_change_no_written_feature_and_no_population(tmp_path, monkeypatch, name):
    with unscreened():
        whole = prepare(job := Case(name, tmp_path).job()).dataset
        monkeypatch.setattr(shards, "LEAST_ROWS", 20)
        monkeypatch.setattr(blocks, "ROWS_PER_BLOCK", 300)
        assert_same_dataset(on_workers(job)[0], whole)
