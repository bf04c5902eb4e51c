"""Short ways to call the pipeline's own sequences without a workspace, for tests that train or score many times."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.days import every_day
from fmpipe.pipeline import prepare as preparing
from fmpipe.pipeline.fit import fit
from fmpipe.pipeline.prepare import Dataset
from fmpipe.scoring.scorer import load_scorer
from fmpipe.tables.warehouse import Warehouse


@dataclass
class Prepared:
    job: Job
    warehouse: Warehouse
    dataset: Dataset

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


def prepare(job, as_of=None):
    warehouse = Warehouse.of(job, _scratch(job))
    return Prepared(job, warehouse, preparing.prepare(warehouse, DataSpec.of(job), as_of))


def scorer_for(bundle, job, first, as_of=None):
    spec = bundle.manifest.spec.reading(job)
    return load_scorer(bundle, 1, spec, Warehouse.of(job, _scratch(job), spec), first, as_of)


def scores(bundle, job, day, *, within=None, as_of=None):
    """The scores of `day`, from a run that covers the days `within` (first, last)."""
    if not within:
        return scorer_for(bundle, job, day, as_of).table(day).to_pandas()
    batches = scorer_for(bundle, job, within[0], as_of).encode(every_day(*within))
    return pa.concat_tables(next(batch for batch in batches if day in batch.days).scores(day)).to_pandas()


def assert_same(ours, theirs):
    assert len(ours) > 0
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, atol=1e-5, rtol=0)


def _scratch(job):
    parents = job.events.path.parents if isinstance(job.events.path, Path) else []
    return Path(tempfile.mkdtemp(prefix="_", dir=next((folder for folder in parents if folder.is_dir()), None)))
