"""Cells as users write them: each reads as the clean one does, or is refused with the key that settles it."""

import unicodedata
from datetime import date

import numpy as np
import pandas as pd
import pytest

from fmpipe.job.days import check_request
from fmpipe.runtime.errors import UserError
from tests.exports import LOG, TYPED, assert_alike, csv, dated, job_for, read, with_times
from tests.logs import PLAIN

EARLY = LOG[(LOG["at"].dt.day < 11) & (LOG["known"].dt.day < 13)]
"""No date in these rows shows whether day or month comes first."""


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(tmp_path_factory.mktemp("clean"), {"log.parquet": TYPED})


def epoch(unit):
    return with_times(lambda times: times.dt.as_unit(unit).astype("int64"))


def with_offsets(times):
    zones = np.resize(["UTC", "Asia/Kolkata", "America/New_York"], len(times))
    return [time.tz_localize("UTC").tz_convert(zone).isoformat() for time, zone in zip(times, zones, strict=True)]


def labels(true, false):
    return csv(LOG.assign(clicked=np.where(LOG["clicked"], true, false)))


def prices(tmp_path, cells, changes=None, trained=None, sep=","):
    log = LOG.head(len(cells)).assign(price=cells, dwell=1)
    return read(tmp_path, csv(log, sep=sep), changes, trained)


SAME = {
    "mixed offsets": csv(with_times(with_offsets)),
    "epoch seconds": csv(epoch("s")),
    "epoch milliseconds": csv(epoch("ms")),
    "epoch nanoseconds as integers": {"log.parquet": epoch("ns")},
    "month first": dated("%-m/%-d/%Y %-H:%M"),
    "month first with PM": dated("%m/%d/%Y, %I:%M:%S %p"),
    "day first": dated("%d.%m.%Y %H:%M:%S"),
    "year first with slashes": dated("%Y/%m/%d %H:%M:%S +0000"),
    "a month by name": dated("%-d-%b-%Y %H:%M"),
    "a month by name, first": dated("%B %-d, %Y, %I:%M %p"),
    "digits alone": dated("%Y%m%d%H%M%S"),
    "yes and no": labels("Yes", "no"),
    "0 and 1": labels("1", "0"),
    "0.0 and 1.0": labels("1.0", "0.0"),
    "-1 and 1": {"log.parquet": LOG.assign(clicked=np.where(LOG["clicked"], 1, -1))},
}


@pytest.mark.parametrize("form", SAME)
def test_times_and_labels_read_as_the_clean_ones(clean, tmp_path, form):
    assert_alike(read(tmp_path, SAME[form]), clean)


def test_a_date_alone_is_midnight_in_the_jobs_zone_and_an_epoch_time_is_in_none(clean, tmp_path):
    zone = {"events.timezone": "Asia/Tokyo"}
    midnights = with_times(lambda times: times.dt.floor("D").dt.tz_localize("Asia/Tokyo"))
    assert_alike(read(tmp_path, dated("%d/%m/%Y"), zone), read(tmp_path, {"log.parquet": midnights}, zone))
    assert_alike(read(tmp_path, csv(epoch("s")), zone), clean)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            dated("%m/%d/%Y %H:%M", EARLY),
            r"'at' may have the day or the month first.*'03/01/2024.*log\.csv.*time_format",
        ),
        ({"1.csv": dated("%m/%d/%Y"), "2.csv": dated("%d/%m/%Y")}, "day or the month first"),
        (dated("%m/%d/%y %H:%M"), r"'at' is not a time.*time_format"),
        (dated("%d-%b-%y %H:%M"), r"'at' is not a time.*time_format"),
        (dated("%Y%m%d%H"), r"epoch seconds or dates.*time_format"),
        (csv(LOG.assign(at=LOG["id"])), r"'at' is not a time.*time_format"),
        (csv(LOG.assign(known="9999-12-31")), "'known' is outside the years 1900 to 2199"),
        (csv(LOG.assign(at="0001-01-01")), "'at' is outside the years"),
        (csv(LOG.assign(clicked=np.resize([0, 1, 2], 300))), r"'clicked' is not binary in 100.*'2' in \S+log\.csv"),
        (csv(LOG.assign(clicked=np.resize(["yes", "no", "-1"], 300))), "false and -1"),
        ({"log.parquet": LOG.assign(user=2.0**60)}, "'user' is a floating-point number too large"),
    ],
    ids=range(11),
)
def test_an_ambiguous_or_impossible_cell_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("form", ["%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M"])
def test_the_order_of_day_and_month_comes_from_the_key_or_from_training(tmp_path, form):
    right, trained = read(tmp_path, csv(EARLY)), read(tmp_path, dated(form))
    assert_alike(read(tmp_path, dated(form, EARLY), {"events.time_format": form}), right)
    assert_alike(read(tmp_path, dated(form, EARLY), trained=trained), right)


def test_scoring_does_not_take_another_order_than_training_did(tmp_path):
    with pytest.raises(UserError, match="day or the month first"):
        read(tmp_path, dated("%d/%m/%Y %H:%M"), trained=read(tmp_path, dated("%m/%d/%Y %H:%M")))


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["1.234", "2e3", "n/a"], {}, [1.234, 2000, np.nan]),
        (["1,234.5", "1,234,567", "1.234", "-2"], {}, [1234.5, 1234567, 1.234, -2]),
        (["2,5", "1,234", "1.234,5", "1\xa0234,5"], {"sep": ";"}, [2.5, 1.234, 1234.5, 1234.5]),
        (["\u22122.5", "\u22121,234.5"], {}, [-2.5, -1234.5]),
        (["2.5", "1.234"], {"sep": ";"}, [2.5, 1.234]),
        (["1.234", "1,234"], {"changes": {"events.decimal": ","}}, [1234, 1.234]),
        (["1.234", "1,234"], {"changes": {"events.decimal": "."}}, [1.234, 1234]),
    ],
)
def test_numbers_are_read_where_the_marks_are_clear(tmp_path, cells, options, numbers):
    np.testing.assert_array_equal(prices(tmp_path, cells, **options).rows["field_1"].astype(float), numbers)


@pytest.mark.parametrize(
    ("cells", "sep"),
    [
        (["1,234", "7"], ","),
        (["\u22121,234", "7"], ","),
        (["1,234", "2.5"], ","),
        (["1.234", "7"], ";"),
        (["1.234", "2,5"], "\t"),
    ],
)
def test_a_mark_that_may_be_for_thousands_asks_for_the_key(tmp_path, cells, sep):
    with pytest.raises(UserError, match=rf"'price' may hold.*'{cells[0]}' in \S+log\.csv, line 2. Set events\.decimal"):
        prices(tmp_path, cells, sep=sep)


def test_the_decimal_mark_of_training_settles_a_day_that_shows_none(tmp_path):
    trained = prices(tmp_path, ["2,5"], sep="\t")
    assert prices(tmp_path, ["1,234"], trained=trained, sep="\t").rows["field_1"].tolist() == ["1.234"]
    with pytest.raises(UserError, match=r"events\.decimal"):
        prices(tmp_path, ["1.234"], trained=trained, sep="\t")


def test_a_category_is_the_same_however_it_was_stored(tmp_path):
    def categories(name, cells):
        log = LOG.head(len(cells)).assign(item=cells)
        return read(tmp_path, {name: log if name == "log.parquet" else csv(log)}).rows["field_0"].tolist()

    assert categories("log.parquet", [17850]) == categories("log.parquet", [17850.0]) == ["17850"]
    assert categories("log.parquet", [True]) + categories("log.parquet", [2.5]) == ["true", "2.5"]
    written = ["17850", "17850.0", "17850,0", " 17850 ", "True", "2,5", unicodedata.normalize("NFD", "é")]
    for name in ("log.csv", "log.parquet"):
        assert categories(name, written) == [*["17850"] * 4, "true", "2.5", "é"]


def test_rows_without_entity_or_time_are_counted_and_named(tmp_path):
    log = LOG.assign(user=LOG["user"].mask(LOG["id"] < 2), at=LOG["at"].mask(LOG["id"].isin([1, 9])))
    found = read(tmp_path, csv(log) + "Total,,,,,,,,\n").log
    assert found.events == len(LOG) - 3
    assert [warning.split("data with no ")[1] for warning in found.warnings] == [
        "'user', such as the id '0', are set aside, and neither trained on nor scored: 3.",
        "'at', such as the id '9', are set aside, and neither trained on nor scored: 1.",
    ]


@pytest.mark.parametrize(
    ("extra", "message"),
    [({"price": 0}, r"1 of the values of 'id', such as '0'.*known_at"), ({"known": "2020-01-01"}, "before 'at' in 1 ")],
)
def test_rows_that_contradict_each_other_or_time_are_refused(tmp_path, extra, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, csv(pd.concat([LOG, LOG.head(1).assign(**extra)])))


def test_limits_on_fields_window_and_days_are_refused_before_any_data_is_read(tmp_path):
    with pytest.raises(ValueError, match="1,001 columns are listed, and the limit is 1,000"):
        job_for(tmp_path, {}, PLAIN | {"features": {"numeric": [f"x{n}" for n in range(1_001)]}})
    with pytest.raises(ValueError, match="less than or equal to 1024"):
        job_for(tmp_path, {}, {"model.window": 1_025})
    with pytest.raises(UserError, match="the limit is 3,660"):
        check_request(date(2024, 1, 1), date(2204, 1, 1))
