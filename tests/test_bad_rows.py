"""Rows that cannot be read: refused with their line, or set aside under `events.max_bad_rows`."""

import pandas as pd
import pytest

from fmpipe.pipeline.check import check
from fmpipe.runtime.errors import UserError
from tests.exports import LOG, assert_alike, csv, job_for, read, thirds

A, B, C = thirds()
SPOILED = B.astype({"price": object, "at": object})
SPOILED.loc[110, "price"], SPOILED.loc[120, "at"] = "12..5", "soon"
FILES = {"1.csv": csv(A), "2.csv": "Title\n\n" + csv(SPOILED), "3.csv": csv(C) + "Total: 100 rows\n"}


def test_a_refusal_gives_the_line_and_the_way_on(tmp_path):
    with pytest.raises(UserError, match=r"'soon' in \S+2\.csv, line 24\..*events\.max_bad_rows from 2"):
        read(tmp_path, FILES, {"events.max_bad_rows": 2})
    with pytest.raises(UserError, match=r"'soon' in \S+2\.parquet, row 21\..*events\.max_bad_rows from 0"):
        read(tmp_path, {"1.parquet": A, "2.parquet": SPOILED.astype({"price": str, "at": str})})


def test_allowed_rows_are_left_out_counted_and_listed_until_they_are_mended(space, tmp_path):
    changes = {"events.max_bad_rows": 3, "name": "bad-rows"}
    assert_alike(read(tmp_path, FILES, changes), read(tmp_path, csv(LOG.drop([110, 120]))))
    warnings, file = check(job_for(tmp_path, FILES, changes), space).warnings, space.root / "bad_rows/bad-rows.csv"
    assert ("events.max_bad_rows: 3." in " ".join(warnings), str(file) in warnings[-1]) == (True, True)
    listed = {place.rpartition("/")[2]: cause for place, cause in pd.read_csv(file).to_numpy()}
    assert listed == {
        "2.csv, line 14": "'price' is not a number: '12..5'",
        "2.csv, line 24": "'at' is not a time of a usual form: 'soon'",
        "3.csv, line 102": "the line does not have 9 cells: 'Total: 100 rows'",
    }
    check(job_for(tmp_path, csv(LOG), changes), space)
    assert not file.exists()


def test_an_impossible_time_is_a_bad_row_too(tmp_path):
    early = LOG.assign(known=LOG["known"].mask(LOG["id"] == 5, LOG["at"] - pd.Timedelta(days=1)))
    found = read(tmp_path, csv(early), {"events.max_bad_rows": 1})
    assert_alike(found, read(tmp_path, csv(LOG.drop(5))))
    assert found.log.bad_rows[0].cause == "'known' is before 'at'"


def test_an_open_quote_is_never_set_aside_since_it_swallows_other_rows(tmp_path):
    with pytest.raises(UserError, match="quote that is not closed"):
        read(tmp_path, csv(LOG).replace(",True", ',"True', 1), {"events.max_bad_rows": 100})
