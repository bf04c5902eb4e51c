"""What databases, Spark, pandas and NumPy write by default reads as the clean file does, or is named."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fmpipe.runtime.errors import UserError
from tests.exports import LOG, TYPED, assert_alike, csv, dated, read, thirds, with_times

A, B, C = thirds()
NEW_YORK = {"events.timezone": "America/New_York"}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(tmp_path_factory.mktemp("clean"), {"log.parquet": TYPED})


def zoned(zone, form):
    return csv(with_times(lambda times: times.dt.tz_localize("UTC").dt.tz_convert(zone).dt.strftime(form)))


def printed(write):
    return csv(TYPED.assign(tags=TYPED["tags"].map(write)))


def int96(frame):
    out = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pandas(frame), out, use_deprecated_int96_timestamps=True, store_schema=False)
    return out.getvalue().to_pybytes()


SAME = {
    "Parquet without an extension": ({"0000_part_00": A, "0001_part_00": pd.concat([B, C]), "_SUCCESS": ""}, {}),
    "text files only": ({"1.txt": csv(A), "2.txt": csv(pd.concat([B, C])), "README.txt": "Orders"}, {}),
    "a stated format": ({"1.csv": csv(A), "2.dat": csv(B), "3": csv(C)}, {"events.format": "csv"}),
    "partitions of any depth": ({"_day=1/x.parquet": A, "_day=2/hour=0/x.parquet": B, "y.parquet": C}, {}),
    "a partition named as a column": ({"at=2024-01-01/price=1/x.parquet": TYPED}, {}),
    "pandas' index": (LOG.to_csv(), {}),
    "epoch seconds in a later file": (
        {
            "1.parquet": A,
            "2.parquet": with_times(lambda times: times.dt.as_unit("s").astype("int64"), pd.concat([B, C])),
        },
        {},
    ),
    "Spark's INT96": ({"log.parquet": int96(TYPED)}, NEW_YORK),
    "Snowflake's Z": (dated("%Y-%m-%d %H:%M:%S.000 Z"), NEW_YORK),
    "BigQuery's UTC": (dated("%Y-%m-%d %H:%M:%S UTC"), NEW_YORK),
    "a literal Z in the format": (dated("%d|%m|%Y %H:%MZ"), NEW_YORK | {"events.time_format": "%d|%m|%Y %H:%MZ"}),
    "CET and CEST": (zoned("Europe/Berlin", "%Y-%m-%d %H:%M:%S %Z"), NEW_YORK),
    "BST in London": (zoned("Europe/London", "%Y-%m-%d %H:%M:%S %Z"), {"events.timezone": "Europe/London"}),
    "an offset after UTC": (zoned("Asia/Kolkata", "%Y-%m-%d %H:%M:%S UTC+5:30"), NEW_YORK),
    "an offset after GMT": (zoned("Etc/GMT+3", "%Y-%m-%d %H:%M:%S GMT-3"), NEW_YORK),
    "a zone inside the format": (
        zoned("Europe/London", "%a %b %d %H:%M:%S %Z %Y"),
        {"events.timezone": "Europe/London", "events.time_format": "%a %b %d %H:%M:%S %Z %Y"},
    ),
    "UTC inside the format": (
        dated("%H:%M:%S UTC %d/%m/%Y"),
        NEW_YORK | {"events.time_format": "%H:%M:%S UTC %d/%m/%Y"},
    ),
    "NumPy's repr": (printed(lambda tags: repr(np.array(tags, dtype=object))), {}),
    "Scala's arrays": (printed(lambda tags: f"WrappedArray({', '.join(tags)})"), {}),
    "Java's zoned time": (zoned("Asia/Tokyo", "%Y-%m-%dT%H:%M:%S+09:00[Asia/Tokyo]"), NEW_YORK),
    "NumPy's arrays": (printed(lambda tags: str(np.array(tags))), {}),
    "lists of NumPy's strings": (printed(lambda tags: str(list(np.array(tags)))), {}),
    "PostgreSQL's arrays": (printed(lambda tags: "{" + ",".join(tags) + "}"), {}),
    "Spark's arrays": (printed(lambda tags: "[" + ", ".join(tags) + "]"), {}),
    "Spark's escaped JSON": (printed(json.dumps).replace('""', '\\"'), {}),
}


@pytest.mark.parametrize("form", SAME)
def test_an_export_reads_as_the_clean_file(clean, tmp_path, form):
    found = read(tmp_path, *SAME[form])
    assert_alike(found, clean)
    assert found.log.warnings == []


@pytest.mark.parametrize(("mark", "keys"), [("\\N", {}), ("\\\\N", {}), ("-", {"events.null": "-"})])
def test_a_null_mark_is_an_empty_cell(tmp_path, mark, keys):
    log = LOG.assign(user=LOG["user"].mask(LOG["id"] % 7 == 0), item=LOG["item"].mask(LOG["id"] % 5 == 0))
    assert_alike(read(tmp_path, csv(log, sep="\t", na_rep=mark), keys), read(tmp_path, csv(log)))


@pytest.mark.parametrize(
    ("cell", "written", "sep", "keys"),
    [
        ('12" a', '12" a', "\t", {}),
        ('"a" b', '"a" b', "\t", {}),
        ("a\tb", "a\\\tb", "\t", {}),
        ("a,b", "a\\,b", ",", {}),
        ('a, "b"', '"a, \\"b\\""', ",", {}),
        ("C:\\", '"C:\\"', ",", {}),
        ("a,b", "'a,b'", ",", {"events.quote": "'"}),
    ],
)
def test_quoting_and_escapes(tmp_path, cell, written, sep, keys):
    text = csv(LOG.assign(item=LOG["item"].replace("a", "@")), sep=sep).replace("@", written)
    assert set(read(tmp_path, text, keys).rows["field_0"]) == {cell, *"bcdef"}


def test_decimals_of_different_scales_keep_their_digits(tmp_path):
    def priced(rows, price, scale):
        return rows.assign(price=pd.array([Decimal(price)] * len(rows), pd.ArrowDtype(pa.decimal128(38, scale))))

    found = read(tmp_path, {"1.parquet": priced(A, "3", 0), "2.parquet": priced(B, "0.45", 2)})
    assert set(found.rows["field_1"]) == {"3.0", "0.45"}


def test_a_partition_above_the_jobs_path_adds_no_column(tmp_path):
    (folder := tmp_path / "item=a").mkdir()
    with pytest.raises(UserError, match="no column 'item'"):
        read(folder, csv(LOG.drop(columns="item")))


@pytest.mark.parametrize("name", ["day-2.txt", "day-2.csv.zst", "day-2.xlsx"])
def test_a_day_in_a_format_that_is_not_read_is_refused(tmp_path, name):
    with pytest.raises(UserError, match=rf"{name} is named as the data files are.*events\.format"):
        read(tmp_path, {"day-1.csv": csv(A), name: csv(B)})


@pytest.mark.parametrize("name", ["notes.txt", "1.zip", "2.csv.part", "_2.csv", "_late/2.csv"])
def test_a_file_that_is_not_read_is_named(tmp_path, name):
    files = {"1.csv": csv(A), name: csv(B), "notes.md": "x", "_temporary/0/3.csv": csv(C)}
    (warning,) = read(tmp_path, files).log.warnings
    assert (name in warning, "3.csv" in warning) == (True, False)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"day=1/0.parquet": A, "_delta_log/00.json": "{}"}, "Delta table .* No table version"),
        ({"t/day=1/0.parquet": A, "t/_delta_log/00.json": "{}"}, "is a Delta table"),
        ({"data/0.parquet": A, "metadata/v1.metadata.json": "{}"}, "is an Iceberg table"),
        ({"item=a/1.parquet": A.drop(columns="item"), "z.parquet": B.drop(columns="item")}, r"z\.parquet has no col"),
        ({"log.csv": zoned("Europe/London", "%Y-%m-%d %H:%M:%S %Z")}, "BST.*abbreviation"),
        ({"log.dat": csv()}, r"cannot tell the format.*events\.format"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_safely_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, files)
