"""Logs whose every cell can be read, and which would still teach a model something wrong."""

import pandas as pd
import pytest

from fmpipe import UserError
from fmpipe.pipeline.check import check
from fmpipe.pipeline.train import train
from tests.logs import FORECAST, PLAIN, job_over, pending, shop
from tests.stages import prepare

LOG = shop(messy=False).assign(known=lambda log: log["at"])
QUICK = {"features.summaries": False, "model.name": "lr"}
GAP = LOG["at"].between("2024-03-15", "2024-03-21", "left")


def prepared(folder, log, changes=None):
    return prepare(job_over(folder, log, QUICK | (changes or {})))


def warnings(folder, log, changes=None):
    return " ".join(prepared(folder, log, changes).dataset.warnings)


@pytest.mark.drill_after(2)
@pytest.mark.parametrize("changes", [{}, FORECAST], ids=["event", "forecast"])
@pytest.mark.parametrize(
    ("day", "rows"), [("1970-01-01", 1), ("2014-03-10", 1), ("2023-04-01", 1), ("2025-03-10", 5), ("2034-03-10", 1)]
)
def test_a_stray_date_moves_no_split_and_makes_no_label(tmp_path, changes, day, rows):
    stray, changes = (
        LOG[:rows].assign(id=range(-rows, 0), at=pd.Timestamp(day), known=pd.Timestamp(day)),
        changes | {"split": {}},
    )
    clean, found = (prepared(tmp_path, log, changes).dataset for log in (LOG, pd.concat([LOG, stray])))
    assert (found.spec.split, found.rows, clean.warnings) == (clean.spec.split, clean.rows, [])
    assert f"dated {day} lie far" in found.warnings[0]


def test_a_stretch_without_events_is_named_and_as_an_outage_makes_no_label(tmp_path):
    assert "no events from 2024-03-15 to 2024-03-20" in warnings(tmp_path, LOG[~GAP], FORECAST)
    declared = prepared(tmp_path, LOG[~GAP], FORECAST | {"events.outages": [["2024-03-15", "2024-03-20"]]})
    days = set(declared.table("SELECT day::VARCHAR AS day FROM queries")["day"])
    assert sorted(day[5:] for day in days if "2024-03-12" <= day <= "2024-03-21") == ["03-12", "03-21"]
    assert "no events" not in " ".join(declared.dataset.warnings)


def test_a_split_with_one_class_is_named(tmp_path):
    assert "The test split has only one class" in warnings(
        tmp_path, LOG.assign(clicked=LOG["clicked"] & (LOG["at"] < "2024-04-10"))
    )


def test_old_pending_rows_are_named_and_recent_ones_are_not(tmp_path):
    def with_pending(rows):
        return warnings(tmp_path, pd.concat([LOG[~rows], pending(LOG[rows])]))

    assert f"{GAP.sum()} old rows" in with_pending(GAP)
    assert with_pending(LOG["at"] >= "2024-04-18") == ""


def test_an_aggregate_that_compares_numbers_as_text_is_refused(tmp_path):
    log, changes = LOG.assign(size=(LOG["id"] % 20).astype(str)), FORECAST | {"target.when_null": "fill"}
    with pytest.raises(UserError, match="compares 'size' as text"):
        prepared(tmp_path, log, changes | {"target.aggregate": "max(size) > '5'"})
    assert warnings(tmp_path, log, changes | {"target.aggregate": "max(size::INT) > 9"}) == ""


def test_an_average_of_no_events_is_not_taken_for_zero(tmp_path):
    changes = FORECAST | {"target.kind": "regression", "target.aggregate": "avg(price)"}
    with pytest.raises(UserError, match=r"has no value for \d+ horizons.*when_null"):
        prepared(tmp_path, LOG, changes)
    assert prepared(tmp_path, LOG, changes | {"target.when_null": "skip"}).arrays.label.min() >= LOG["price"].min()


def test_a_related_table_that_reads_the_log_must_say_when_its_rows_are_known(tmp_path):
    again = {"path": tmp_path / "log.parquet", "on": "item", "time": "at", "numeric": ["dwell"]}
    with pytest.raises(UserError, match="reads the events again without their known_at"):
        prepared(tmp_path, LOG, {"related": {"peers": again}})
    assert prepared(tmp_path, LOG, {"related": {"peers": again | {"known_at": "at"}}}).dataset.rows.train > 0


@pytest.mark.parametrize(
    "sql",
    [
        "FROM source JOIN totals USING (user)",
        "WITH t AS (SELECT user, total AS n FROM totals) SELECT s.*, n * 2 AS total FROM source s JOIN t USING (user)",
        "SELECT *, (SELECT total FROM totals WHERE totals.user = source.user) AS total FROM source",
    ],
)
def test_a_feature_from_a_side_table_is_named_as_unchecked(space, tmp_path, sql):
    assert check(job_with_totals(tmp_path, sql), space).unchecked == ["total"]


def test_training_and_its_report_warn_if_an_unchecked_feature_is_important(space, tmp_path):
    result = train(job_with_totals(tmp_path, "FROM source JOIN totals USING (user)"), space)
    for text in (" ".join(result.warnings), result.report.read_text().replace("&#39;", "'")):
        assert "Among the most important features is 'total'" in text


def test_every_feature_of_an_undated_table_is_unchecked(space, tmp_path):
    assert check(job_over(tmp_path, LOG, PLAIN), space).unchecked == ["item", "price", "tags"]


def job_with_totals(folder, sql):
    LOG.groupby("user")["clicked"].mean().astype(float).reset_index(name="total").to_parquet(folder / "totals.parquet")
    (folder / "join.sql").write_text(sql)
    side = {"events.sql": folder / "join.sql", "events.tables": {"totals": folder / "totals.parquet"}}
    features = {"categorical": "item", "numeric": "total", "summaries": False}
    return job_over(folder, LOG, QUICK | side | {"name": "totals", "features": features})
