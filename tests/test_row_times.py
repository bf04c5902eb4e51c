"""When a query sees a row: dates, ends, the snapshots of common tools, and fmpipe's own record of a table."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from fmpipe.job.data_spec import DataSpec
from fmpipe.pipeline.check import check
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.forget import forget
from fmpipe.pipeline.record import record
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.score_table import scored_days
from fmpipe.storage.workspace import Workspace
from tests.exports import LOG as EXPORT
from tests.exports import TYPED, csv, read, with_times
from tests.jobs import day_inputs, differing, untrained
from tests.logs import DAY, DAYS, START, job_over, shop
from tests.related import SMALL, periods
from tests.stages import load, prepare
from tests.trained import NEXT

LOG, ZONE, ONE_DAY = shop(rows=900, messy=False), "America/New_York", pd.Timedelta(days=1)
AT_EVENTS = SMALL | {"target.as_of": "event", "features.summaries": False}


def job_with(folder, table, keys, changes=None, name="plans.parquet"):
    if table is not None:
        table.to_csv(folder / name, index=False) if name.endswith("csv") else table.to_parquet(folder / name)
    related = {"plans": {"path": folder / name, "on": "user", "numeric": ["level"], **keys}}
    return job_over(folder, LOG, AT_EVENTS | {"related": related} | (changes or {}))


def seen(job, feature="plans.level"):
    """Each query's user and local cutoff, with the level that it sees or else -1."""
    prepared = prepare(job)
    column = next(field.column for field in prepared.encoding.fields if field.name == feature)
    cells = f"keys.key_1 AS user, cutoff::TIMESTAMP AS cutoff, coalesce({column}, -1) AS level"
    return prepared.table(f"SELECT {cells} FROM queries ORDER BY id")


def assert_sees(found, rows):
    """`rows` have when their start and their end become known. Of those that hold, the one that began last counts."""
    expected = [
        own["level"].iloc[-1] if len(own) else -1
        for query in found.itertuples()
        for own in [
            rows[(rows["user"] == query.user) & (rows["since"] < query.cutoff) & ~(rows["until"] < query.cutoff)]
        ]
    ]
    assert found["level"].tolist() == expected
    assert found["level"].nunique() > 20


def at_day_end(rows):
    return rows.assign(**{name: rows[name] + ONE_DAY - pd.Timedelta(1, "us") for name in ("since", "until")})


DATES = {
    "typed": lambda days: days.dt.date,
    "midnights": lambda days: days,
    "midnights in UTC": lambda days: days.dt.tz_localize("UTC"),
    "text": lambda days: days.dt.strftime("%Y-%m-%d"),
    "text in UTC": lambda days: days.dt.strftime("%Y-%m-%dT00:00:00Z"),
    "epoch": lambda days: (days - pd.Timestamp("1970")) / pd.Timedelta(milliseconds=1),
}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("form", DATES)
def test_a_row_that_begins_or_ends_on_a_date_does_so_at_the_end_of_that_day(tmp_path, form):
    rows = periods(whole_days=True)
    written = rows.assign(since=DATES[form](rows["since"]), until=DATES[form](rows["until"]))
    job = job_with(tmp_path, written, {"since": "since", "until": "until"}, {"events.timezone": ZONE})
    assert_sees(seen(job), at_day_end(rows))


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("keys", [{"time": "since"}, {"time": "early", "known_at": "since"}], ids=["time", "known_at"])
def test_related_events_of_a_date_are_hidden_from_that_days_queries(tmp_path, keys):
    rows = periods(whole_days=True).assign(until=pd.NaT)
    found = seen(job_with(tmp_path, rows.assign(early=rows["since"] + pd.Timedelta(hours=9)), keys))
    assert_sees(found, at_day_end(rows))


def test_a_few_dates_among_times_are_dates_and_a_real_midnight_is_a_time(tmp_path):
    rows = periods().assign(until=pd.NaT).drop_duplicates(["user", "since"])
    rows = rows[~rows.assign(since=rows["since"].dt.date).duplicated(["user", "since"])]
    is_date = rows["level"] % 25 == 1
    assert (rows["since"][~is_date].dt.hour == 0).any()
    text = rows["since"].astype(str).mask(is_date, rows["since"].dt.strftime("%Y-%m-%d"))
    found = seen(job_with(tmp_path, rows.assign(since=text), {"time": "since"}, name="plans.csv"))
    known = at_day_end(rows.assign(since=rows["since"].dt.floor("D")))["since"]
    assert_sees(found, rows.assign(since=rows["since"].mask(is_date, known)))


def test_a_model_reads_dates_as_it_was_trained_to(tmp_path):
    days = with_times(lambda times: times.dt.floor("D"), TYPED)
    trained, few = read(tmp_path, {"log.parquet": days}), {"log.parquet": pd.concat([days[:1], TYPED[1:]])}
    assert (trained.rows["known"] % 86_400_000_000 == 86_399_999_999).all()
    assert read(tmp_path, few, trained=trained).rows["known"][0] == trained.rows["known"][0]
    assert read(tmp_path, few).rows["known"][0] % 86_400_000_000 == 0
    earlier = trained.spec.model_copy(update={"known_at_day_end": False, "cell_formats": None})
    trained.spec = earlier
    as_text = csv(with_times(lambda times: times.dt.strftime("%Y-%m-%d"), EXPORT))
    assert (read(tmp_path, as_text, trained=trained).rows["known"] % 86_400_000_000 == 0).all()


def test_an_aggregate_has_the_days_that_midnights_in_utc_stand_for(tmp_path):
    log = with_times(lambda times: times.dt.floor("D").dt.tz_localize("UTC"), LOG)
    forecast = {
        "kind": "regression",
        "aggregate": 'max(hour("at")) + count(*) / 1000',
        "horizon": "3 days",
        "when_null": "skip",
    }
    labels = prepare(job_over(tmp_path, log, SMALL | {"target": forecast, "events.timezone": ZONE})).arrays.label
    assert 0 < labels.max() < 1


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("seed", range(3))
def test_of_overlapping_rows_the_latest_that_holds_is_seen(tmp_path, seed):
    rows, random = periods(seed), np.random.default_rng(seed)
    lengths = pd.to_timedelta(random.choice([0, 5, 70, 300, np.nan], len(rows)), unit="h")
    rows["until"] = rows["since"] + lengths
    assert_sees(seen(job_with(tmp_path, rows, {"since": "since", "until": "until"})), rows)


def with_deletions(rows):
    """As a change log has them: a row's end is a further row, which repeats its values."""
    ends = rows[rows["until"].notna() & ~rows.duplicated("user", keep="last")]
    return pd.concat([rows.assign(gone=False), ends.assign(since=ends["until"], gone=True)])


def as_debezium(rows):
    log = with_deletions(rows)
    states = log[["user", "level"]].to_dict("records")
    cells = {
        "before": [json.dumps(state) if gone else None for state, gone in zip(states, log["gone"], strict=True)],
        "after": [None if gone else json.dumps(state) for state, gone in zip(states, log["gone"], strict=True)],
        "op": np.where(log["gone"], "d", "u"),
        "ts_ms": DATES["epoch"](log["since"]).astype(int).to_numpy(),
    }
    return pd.DataFrame(cells), {"on": {"user": "after.user"}, "since": "ts_ms", "numeric": ["after.level"]}


def as_fivetran(rows):
    end = (rows["until"] - pd.Timedelta(milliseconds=1)).astype(str).where(rows["until"].notna())
    own = {"_fivetran_start": rows["since"], "_fivetran_end": end.fillna("9999-12-31 23:59:59.999")}
    return rows[["user", "level"]].assign(**own), {"since": "_fivetran_start"}


SNAPSHOTS = {
    "dbt": lambda rows: (
        rows.rename(columns={"since": "DBT_VALID_FROM", "until": "DBT_VALID_TO"}),
        {"since": "dbt_valid_from"},
    ),
    "Fivetran": as_fivetran,
    "Debezium": as_debezium,
    "Debezium, flattened": lambda rows: (
        with_deletions(rows).drop(columns="until").rename(columns={"gone": "__deleted"}),
        {"since": "since"},
    ),
}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("tool", SNAPSHOTS)
def test_a_tools_snapshot_needs_only_its_start_named(tmp_path, tool):
    table, keys = SNAPSHOTS[tool](rows := periods())
    assert_sees(seen(job_with(tmp_path, table, keys), f"plans.{keys.get('numeric', ['level'])[0]}"), rows)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("before", ["1 day", "1 second"])
def test_an_end_that_is_written_just_before_the_next_start_does_not_announce_it(tmp_path, before):
    rows = periods(whole_days=True)
    job = job_with(
        tmp_path, rows.assign(until=rows["until"] - pd.Timedelta(before)), {"since": "since", "until": "until"}
    )
    assert_sees(seen(job), at_day_end(rows))


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("whole_days", [False, True])
def test_a_day_is_scored_as_from_the_table_of_its_own_morning(tmp_path, whole_days):
    rows, keys, midnight = periods(whole_days=whole_days), {"since": "since", "until": "until"}, pd.Timestamp(DAY)
    changes = {"target.as_of": "day", "features.summaries": True}
    bundle = untrained(prepare(job := job_with(tmp_path, rows, keys, changes)).dataset)
    today = day_inputs(bundle, job)[0]
    then = rows.assign(until=rows["until"].where(rows["until"] < midnight))[rows["since"] < midnight]
    assert not differing(day_inputs(bundle, job_with(tmp_path, then, keys, changes))[0], today)
    assert differing(day_inputs(bundle, job_with(tmp_path, then.assign(until=pd.NaT), keys, changes))[0], today)


HINDSIGHT = {
    "is_current": lambda rows: rows["until"].isna(),
    "status": lambda rows: np.where(rows["until"].isna(), "paying", "cancelled"),
    "days": lambda rows: (rows["until"] - rows["since"]).dt.total_seconds(),
}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("column", HINDSIGHT)
def test_a_column_that_shows_which_rows_have_ended_is_no_feature(tmp_path, column):
    rows = periods().drop_duplicates("user", keep="last")
    rows, keys = (
        rows.assign(**{column: HINDSIGHT[column](rows)}),
        {"since": "since", "until": "until", "categorical": [column]},
    )
    with pytest.raises(UserError, match=f"'{column}' shows which rows .* have ended since.* related.plans.fixed"):
        load(job_with(tmp_path, rows, keys | {"fixed": True}))
    assert load(job_with(tmp_path, rows, keys | {"fixed": [column]})).log.related["plans"].events == len(rows)


def test_a_state_that_every_key_has_passed_through_is_a_feature(tmp_path):
    rows = periods().groupby("user").filter(lambda own: len(own) > 1)
    rows["plan"] = np.where(rows.duplicated("user", keep="last"), "trial", "paid")
    assert (
        load(job_with(tmp_path, rows, {"since": "since", "categorical": ["plan"]})).log.related["plans"].records_changes
    )


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("keys", "shift", "cause"),
    [
        ({"since": "since"}, 45, "begins on 2024-04-15, too late for the training queries"),
        ({"time": "since"}, -200, "has ended long before.* related.plans.closures"),
        ({"since": "since", "until": "end"}, -200, "has ended long before"),
    ],
)
def test_a_table_of_another_time_than_the_queries_is_refused(tmp_path, keys, shift, cause):
    rows = periods().assign(since=lambda own: own["since"] + shift * ONE_DAY, end=lambda own: own["since"] + ONE_DAY)
    with pytest.raises(UserError, match=cause):
        prepare(job_with(tmp_path, rows, keys))
    with pytest.raises(UserError, match="there are no rows"):
        prepare(job_with(tmp_path, rows[:0], keys))


def state_at(rows, moment):
    holding = (rows["since"] < moment) & ~(rows["until"] < moment)
    return rows[holding][["user", "level"]].assign(note="a column that no model reads yet")


@pytest.mark.drill
def test_a_record_shows_each_query_what_the_table_had_when_it_was_last_read(tmp_path):
    rows, keys, space = periods(), {"record": tmp_path / "record"}, Workspace(tmp_path / "workspace")
    mornings, states = pd.date_range(START + pd.Timedelta(hours=27), periods=DAYS // 4, freq="4D"), []
    for morning in mornings:
        job = job_with(tmp_path, state := state_at(rows, morning), keys)
        assert record(job, space, now=morning.tz_localize(UTC)).changes["plans"]
        states.append(state.assign(since=morning, until=morning + 4 * ONE_DAY if morning < mornings[-1] else pd.NaT))
    assert record(job, space).changes == {"plans": 0}
    assert_sees(seen(job), pd.concat(states))
    assert check(job, space).unchecked == []
    forget(job, space, ["3"])
    record(job_with(tmp_path, state_at(rows, mornings[5]).assign(level=0.0), keys), space)
    assert set(pd.read_parquet(tmp_path / "record")["user"]) == set(pd.concat(states)["user"]) - {3}


def test_a_record_that_has_just_begun_is_kept_and_not_trained_on(tmp_path):
    table, keys, space = (
        state_at(periods(), pd.Timestamp(DAY)),
        {"record": tmp_path / "record"},
        Workspace(tmp_path / "w"),
    )
    for faulty, cause in [(table[:0], "no rows"), (pd.concat([table, table]), "several rows")]:
        with pytest.raises(UserError, match=f"{cause}.*nothing was recorded"):
            record(job_with(tmp_path, faulty, keys), space)
    record(job := job_with(tmp_path, table, keys), space, now=datetime(2024, 4, 18, tzinfo=UTC))
    with pytest.raises(UserError, match="Until its record is longer, list none of its columns"):
        check(job, space)
    assert DataSpec.of(job_with(tmp_path, table, keys | {"numeric": []})).related == {}


@pytest.mark.drill
def test_daily_records_a_table_that_its_champion_does_not_read(operated):
    state_at(periods(), pd.Timestamp(DAY)).to_parquet(file := operated.folder / "crm.parquet")
    related = {"crm": {"path": file, "on": "user", "record": operated.folder / "record"}}
    assert daily(operated.job({"related": related}), operated.space, NEXT).dates == [NEXT]
    assert len(pd.read_parquet(operated.folder / "record")) == len(pd.read_parquet(file))
    file.unlink()
    with pytest.raises(UserError, match=r"related\.crm\.path"):
        daily(operated.job({"related": related}), operated.space, NEXT + ONE_DAY)
    assert NEXT + ONE_DAY in scored_days(operated.table)
