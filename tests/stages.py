"""The flows' stages called in order without Prefect or MLflow, for tests that train or score many times."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fmpipe.batches.arrays import Arrays
from fmpipe.batches.encoding import Encoding
from fmpipe.job import Job
from fmpipe.job.data_spec import DataSpec
from fmpipe.scoring.days import every_day, rounds
from fmpipe.scoring.scorer import score_parts
from fmpipe.training.trainer import train_bundle
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.events import loading
from fmpipe.warehouse.events.needed_rows import NeededRows
from fmpipe.warehouse.features import encoder, vocabulary
from fmpipe.warehouse.queries import building


@dataclass
class Prepared:
    job: Job
    warehouse: Warehouse
    log: loading.EventLog
    splits: building.Splits
    encoding: Encoding
    arrays: Arrays

    def train(self, **sections):
        job = Job.model_validate(self.job.model_dump() | sections)
        return train_bundle(job, self.splits.spec, self.encoding, self.warehouse.arrays)[0]

    def table(self, sql):
        with self.warehouse.connect() as db:
            return db.sql(sql).df()


def prepare(job, as_of=None):
    warehouse, spec = Warehouse.of(job, _scratch(job)), DataSpec.of(job)
    log = loading.load_events(warehouse, spec, as_of)
    splits = building.build_training_queries(warehouse, log.spec)
    encoding = vocabulary.fit_encoding(warehouse, splits.spec)
    return Prepared(job, warehouse, log, splits, encoding, encoder.write_arrays(warehouse, encoding))


def scores(bundle, job, day, *, within=None, as_of=None, whole_log=False):
    """The scores of `day`, from a run that covers the days `within` (first, last)."""
    spec = bundle.manifest.spec.reading(job).for_scoring()
    warehouse = Warehouse.of(job, _scratch(job), spec)
    needed = None if whole_log else NeededRows.of(bundle.manifest.encoding, within[0] if within else day)
    loading.load_events(warehouse, spec, as_of, needed)
    days = next(part for part in rounds(every_day(*within), spec) if day in part) if within else [day]
    building.build_day_queries(warehouse, spec, days[0], days[-1])
    encoder.write_arrays(warehouse, bundle.manifest.encoding)
    return pa.concat_tables(score_parts(bundle, spec, 1, warehouse, day)).to_pandas()


def assert_same(ours, theirs):
    assert len(ours) > 0
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, atol=1e-5, rtol=0)


def _scratch(job):
    return Path(tempfile.mkdtemp(prefix="_", dir=next(folder for folder in job.events.path.parents if folder.is_dir())))
