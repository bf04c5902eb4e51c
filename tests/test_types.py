"""A column of any type gives the values of its plain twin."""

import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fmpipe.runtime.errors import UserError
from fmpipe.tables.frames import as_table
from tests.databases import in_duckdb
from tests.exports import LOG, TYPED, assert_alike, csv, read, thirds, with_times

ZONE = {"events.timezone": "America/New_York"}
SUMMER = with_times(lambda times: times + pd.Timedelta(days=60), TYPED)
DAYS = with_times(lambda times: times.dt.floor("D"), TYPED)


def files(*parts):
    return {f"{n}.parquet": part for n, part in enumerate(parts)}


def from_frame(frame):
    pq.write_table(as_table(frame, "events"), content := pa.BufferOutputStream())
    return {"log.parquet": content.getvalue().to_pybytes()}


def zoned(log):
    return with_times(lambda times: times.dt.as_unit("ns").dt.tz_localize(ZONE["events.timezone"]), log)


def test_durations_are_seconds_in_any_unit(tmp_path):
    log = TYPED.assign(dwell=TYPED["id"] * 60.0)
    parts = [
        part.assign(dwell=pd.to_timedelta(part["dwell"], unit="s").dt.as_unit(unit))
        for part, unit in zip(thirds(log), ["ns", "s", "us"], strict=True)
    ]
    assert_alike(read(tmp_path, files(*parts)), read(tmp_path, files(log)))
    stored = read(tmp_path, files(parts[0]), {"events.durations": "stored"})
    assert_alike(stored, read(tmp_path, files(thirds(log.assign(dwell=log["dwell"] * 1e9))[0])))


def test_times_with_and_without_a_zone_mix_in_files_and_in_a_frame(tmp_path):
    (first, second, third), twin = thirds(SUMMER), read(tmp_path, files(SUMMER), ZONE)
    parts = [zoned(first), with_times(lambda times: times.dt.as_unit("ns"), second), third]
    assert_alike(read(tmp_path, files(*parts), ZONE), twin)
    for order in (parts, parts[::-1]):
        assert_alike(read(tmp_path, from_frame(pd.concat(order)), ZONE), twin)


def test_dates_and_times_mix_in_files_and_in_a_frame(tmp_path):
    parts = [with_times(lambda times: times.dt.date, TYPED[:100]), TYPED[100:]]
    found = read(tmp_path, from_frame(pd.concat(parts)))
    assert_alike(read(tmp_path, files(parts[0])), type(found)(found.spec, found.log, found.rows[:100]))
    assert found.rows["time"][100:].tolist() == read(tmp_path, files(parts[1])).rows["time"].tolist()
    assert read(tmp_path, files(*parts)).rows[:100].equals(found.rows[:100])


@pytest.mark.parametrize(
    ("form", "log", "zero"), [("epoch_d", DAYS, 0), ("spreadsheet", TYPED, 25_569), ("julian", TYPED, 2_440_587.5)]
)
def test_counts_of_days_are_read_once_the_job_says_which(tmp_path, form, log, zero):
    counted = files(with_times(lambda times: (times - pd.Timestamp("1970")) / pd.Timedelta(days=1) + zero, log))
    with pytest.raises(UserError, match=f"'at'.*'{form}'"):
        read(tmp_path, counted)
    assert_alike(read(tmp_path, counted, {"events.time_format": form}), read(tmp_path, files(log)))


def test_periods_are_their_first_moment(tmp_path):
    periods = with_times(lambda times: times.dt.to_period("D"), TYPED)
    assert_alike(read(tmp_path, files(periods)), read(tmp_path, files(DAYS)))


ODD = {
    "complex": np.full(len(TYPED), 1j),
    "mixed": [{"a": 1}, [2], "three"] * 100,
    "empty": [{}] * 300,
    "huge": [10**40] * 300,
    "half": np.ones(300, np.float16),
    "decimal": [Decimal(10**45)] * 300,
    "interval": pd.interval_range(0, 300),
    "offset": [pd.DateOffset(months=1)] * 300,
    "function": [len] * 300,
    7: 0,
}


def test_a_frames_sparse_object_and_unused_columns_are_read(tmp_path):
    keys = TYPED["user"].map(lambda n: uuid.UUID(int=7919 * n + 2**100))
    twin, frame = read(tmp_path, files(TYPED.assign(user=keys.astype(str)))), TYPED.assign(user=keys)
    sparse = frame.astype({"price": pd.SparseDtype(float, 1.0)}).join(pd.DataFrame(ODD))
    assert_alike(read(tmp_path, from_frame(sparse)), twin)
    in_polars = pl.from_pandas(TYPED).with_columns(user=pl.Series(keys.tolist(), dtype=pl.Object))
    assert_alike(read(tmp_path, from_frame(in_polars.with_columns(odd=pl.Series([len] * 300, dtype=pl.Object)))), twin)


@pytest.mark.parametrize("kind", ["struct", "JSON", "database"])
def test_a_member_of_a_nested_column_is_named_with_a_dot(tmp_path, kind):
    cells = [{"item": item, "it's": {"price": price}} for item, price in zip(LOG["item"], LOG["price"], strict=True)]
    log = LOG.drop(columns=["item", "price"]).assign(line=list(map(json.dumps, cells)) if kind == "JSON" else cells)
    source = in_duckdb(tmp_path, log) if kind == "database" else {}
    roles = source | {"features.categorical": ["line.item"], "features.numeric": ["line.it's.price", "dwell"]}
    assert_alike(read(tmp_path, files(log), roles), read(tmp_path, csv()))
    with pytest.raises(UserError, match=r"there is no column 'line\.itme'"):
        read(tmp_path, files(log), roles | {"features.categorical": ["line.itme"]})
