"""One small log, the ways in which people export it, and what a model would see of each."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fmpipe.events.log import EventLog
from fmpipe.job.data_spec import DataSpec
from tests.logs import job_over, shop
from tests.stages import load

TYPED = shop(rows=300, users=12, messy=False).drop(columns="mood").round({"dwell": 2})
LOG = TYPED.assign(tags=TYPED["tags"].str.join("|"))
CSV = LOG.to_csv(index=False)
HEADER, *LINES = CSV.splitlines()


@dataclass
class Read:
    spec: DataSpec
    log: EventLog
    rows: pd.DataFrame
    """Every cell that later stages read, by id. Equal rows give equal arrays, and so equal scores."""


def job_for(folder, content, changes=None):
    """`content` is one CSV file's text, or else text, bytes or a frame by file name."""
    data = Path(tempfile.mkdtemp(dir=folder)) / "data"
    for name, item in (content if isinstance(content, dict) else {"log.csv": content}).items():
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(item, pd.DataFrame):
            item.to_parquet(data / name)
        else:
            (data / name).write_bytes(item.encode() if isinstance(item, str) else item)
    return job_over(folder, None, {"events.path": data, "features.summaries": False} | (changes or {}))


def read(folder, content, changes=None, trained=None):
    """As training reads it, or as scoring does with a model that was `trained` on an earlier reading."""
    job = job_for(folder, content, changes)
    spec = trained.spec.reading(job).for_scoring() if trained else DataSpec.of(job)
    logs = load(job, spec)
    cells = "id, entity, epoch_us(time) AS time, epoch_us(known) AS known, label, COLUMNS('^field_')::VARCHAR"
    with logs.warehouse.connect() as db:
        rows = db.sql(f"SELECT {cells} FROM events ORDER BY length(id), id").df()
    return Read(spec.model_copy(update={"cell_formats": logs.log.cell_formats}), logs.log, rows)


def csv(log=LOG, **options):
    return log.to_csv(index=False, **options)


def thirds(log=LOG):
    return [log.iloc[rows] for rows in np.array_split(np.arange(len(log)), 3)]


def with_times(write, log=LOG):
    return log.assign(at=write(log["at"]), known=write(log["known"]))


def dated(form, log=LOG):
    return csv(with_times(lambda times: times.dt.strftime(form), log))


def assert_alike(ours, theirs):
    assert len(ours.rows) > 0
    pd.testing.assert_frame_equal(ours.rows, theirs.rows)
