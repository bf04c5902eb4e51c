"""Short ways to call a session's steps without a workspace, for tests that train or score many times."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fmpipe.events.store import EventStore, Logs
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.days import every_day
from fmpipe.pipeline.fit import fit
from fmpipe.runtime.runner import PLAIN_RUNNER
from fmpipe.scoring.scorer import Scorer
from fmpipe.session import Dataset, Session
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tasks import task_of

OPEN = ExitStack()
"""The warehouses that tests still read. They are closed when the test run ends."""


@dataclass
class Prepared:
    job: Job
    logs: Logs
    dataset: Dataset

    @property
    def warehouse(self):
        return self.logs.warehouse

    @property
    def arrays(self):
        return self.dataset.arrays

    @property
    def encoding(self):
        return self.dataset.encoding

    def train(self):
        return fit(self.job, self.dataset)[0]

    def table(self, sql):
        with self.warehouse.connect() as db:
            return db.sql(sql).df()


def session_for(job, store=None, runner=PLAIN_RUNNER):
    folder = _scratch()
    return Session(folder, store or EventStore(Snapshot(folder, job.resources.memory_limit)), job.resources, runner)


def load(job, spec=None):
    return OPEN.enter_context(session_for(job).load(task_of(spec or DataSpec.of(job))))


def prepare(job, as_of=None, runner=PLAIN_RUNNER, profiled=False):
    session = session_for(job, runner=runner)
    logs = OPEN.enter_context(session.load(task := session.task(DataSpec.of(job)), as_of, None, profiled))
    return Prepared(job, logs, session.dataset_of(task, logs, as_of))


def scorer_for(bundle, job, first, as_of=None, store=None, guarded=False):
    spec = bundle.manifest.spec.reading(job)
    return OPEN.enter_context(Scorer.open(session_for(job, store), bundle, 1, spec, first, as_of, guarded=guarded))


def scores(bundle, job, day, *, within=None, as_of=None, store=None):
    """The scores of `day`, from a run that covers the days `within` (first, last)."""
    if not within:
        return scorer_for(bundle, job, day, as_of, store).table(day).to_pandas()
    batches = scorer_for(bundle, job, within[0], as_of, store).encode(every_day(*within))
    return pa.concat_tables(next(batch for batch in batches if day in batch.days).scores(day)).to_pandas()


def assert_same(ours, theirs):
    assert len(ours) > 0
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, atol=1e-5, rtol=0)


def _scratch():
    return Path(OPEN.enter_context(tempfile.TemporaryDirectory(prefix="fmpipe-test-")))
