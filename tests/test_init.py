"""`fmpipe init`, as a shell runs it."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fmpipe.cli.app import app
from fmpipe.runtime.errors import UserError
from fmpipe.starter.command import init
from tests.exports import LOG, csv, dated
from tests.logs import shop
from tests.related import periods, tables


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def fmpipe(*arguments):
    return CliRunner().invoke(app, arguments)


def proposed(*arguments):
    done = fmpipe("init", *arguments, "--json")
    assert done.exit_code == 0, done.output
    result = json.loads(done.stdout)
    with Path(result["path"]).open("rb") as file:
        return tomllib.load(file), result


def test_a_log_with_versions_gets_a_commented_job_that_check_accepts(folder):
    log = shop()
    log.assign(refund=log["clicked"].map({True: "kept", False: "sent back"}), shop="web").to_parquet("shop.parquet")
    job, result = proposed("shop.parquet")
    keys = {"path": "shop.parquet", "entity": "user", "time": "at", "timezone": "UTC", "known_at": "known", "id": "id"}
    assert (job["events"], job["target"]) == (keys, {"column": "clicked", "kind": "binary", "as_of": "day"})
    assert {key: set(names) for key, names in job["features"].items()} == {
        "categorical": {"item", "mood", "refund"},
        "numeric": {"price", "dwell"},
        "multi_valued": {"tags"},
        "outcomes": {"dwell", "mood", "refund"},
    }
    assert '# Left out: "shop", which has one value.' in result["toml"]
    assert json.loads(fmpipe("check", "shop.toml", "--json").stdout)["rows"] == result["rows"]
    assert not (folder / "workspace" / "prefect").exists()


def test_a_column_that_gives_the_label_away_becomes_an_outcome():
    log = shop(messy=False)
    log.assign(paid=log["clicked"] * log["price"]).to_parquet("shop.parquet")
    assert "paid" in proposed("shop.parquet")[0]["features"]["outcomes"]


def test_a_log_without_a_label_gets_a_forecast(folder):
    (folder / "daily").mkdir()
    log = shop(users=300, messy=False)[["item", "user", "at", "price"]].rename(columns={"user": "CustomerID"})
    for month, rows in log.groupby(log["at"].dt.month):
        rows.to_csv(f"daily/{month}.csv.gz", sep=";", decimal=",", index=False, date_format="%d.%m.%Y %H:%M")
    job, _ = proposed("daily/*.gz")
    assert (job["name"], job["events"]["entity"], job["events"]["time"]) == ("daily", "CustomerID", "at")
    assert job["target"] == {"aggregate": "count(*) > 0", "horizon": "1 day", "kind": "binary"}
    assert job["features"] == {"categorical": ["item"], "numeric": ["price"]}


def test_a_plain_table_keeps_odd_names_as_text(folder):
    random, odd = np.random.default_rng(0), 'a "b"\n[target] \\ 价格'
    table = {
        "zip": random.choice(["01234", "99999"], 200),
        odd: random.normal(size=200),
        f"note {odd}": [f"row {n}" for n in range(200)],
        "rent": random.normal(size=200),
    }
    pd.DataFrame(table).to_csv("it's [1].csv", index=False)
    (folder / "jobs").mkdir()
    job, _ = proposed("it's [1].csv", "--output", "jobs/rent.toml")
    assert job["events"] == {"path": "../it's [1].csv"}
    assert job["features"] == {"categorical": ["zip"], "numeric": [odd]}
    assert job["target"] == {"column": "rent", "kind": "regression"}


def test_flags_and_set_override_the_proposal(folder):
    (folder / "log.csv").write_text(csv(LOG.assign(tags="é")), encoding="cp1252")
    flags = "--entity user --entity item --target DWELL --categorical price --outcome clicked --ignore known"
    keys = "--set events.encoding=cp1252 --set split.valid_from=2024-04-01 --set split.test_from=2024-04-10"
    job, _ = proposed("log.csv", *flags.split(), *keys.split(), "--set", "name=mine")
    assert (job["events"]["entity"], job["events"]["encoding"]) == (["user", "item"], "cp1252")
    assert ("known_at" in job["events"], job["target"]["kind"]) == (False, "regression")
    assert job["features"] == {"categorical": ["clicked", "price"], "outcomes": ["clicked"]}
    assert (folder / "mine.toml").exists()


def test_a_file_is_replaced_only_when_asked(folder):
    (folder / "log.csv").write_text(csv())
    (folder / "log.toml").write_text("mine")
    done = fmpipe("init", "log.csv")
    assert (done.exit_code, "--overwrite" in done.stderr, (folder / "log.toml").read_text()) == (2, True, "mine")
    assert set(proposed("log.csv", "--overwrite", "--entity", "", "--time", "")[0]["events"]) == {"path", "id"}


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (csv(), "--target clickd", "Did you mean 'clicked'?"),
        (csv(), "--set events.decimal=x", "events.decimal"),
        (dated("%m/%d/%y %H:%M", LOG.rename(columns={"user": "user_id"})), "", "events.time_format"),
        (csv(LOG.head(0)), "", "no rows"),
    ],
    ids=range(4),
)
def test_what_cannot_be_proposed_is_one_message_and_no_file(folder, text, flags, message):
    (folder / "log.csv").write_text(text)
    done = fmpipe("init", "log.csv", *flags.split())
    assert (done.exit_code, message in done.stderr, list(folder.glob("*.toml"))) == (2, True, []), done.output


@pytest.mark.drill
def test_a_folder_of_several_tables_gets_related_sections_with_reasons(folder):
    (folder / "shop").mkdir()
    frames, random = tables(), np.random.default_rng(0)
    baskets = shop(rows=500, messy=False)[["id", "user", "at"]].set_axis(["basket_id", "household_id", "at"], axis=1)
    lines = baskets.loc[baskets.index.repeat(4)].assign(item=random.choice(list("abcde"), 2_000))
    lines["store_id"], lines["paid"] = lines["basket_id"] % 12, random.random(2_000)
    for month, rows in lines.groupby(lines["at"].dt.month):
        rows.to_csv(folder / "shop" / f"lines-{month}.csv", index=False)
    frames["plans"] = frames["plans"].rename(columns={"user": "household_id"}).drop(columns="entered")
    frames["shelves"] = pd.DataFrame({"item": list("aabbc"), "shelf": list("vwxyz")})
    for name in ("plans", "items", "news", "shelves"):
        frames[name].to_parquet(folder / "shop" / f"{name}.parquet")
    job, result = proposed("shop")
    assert (job["events"]["path"], job["events"]["entity"]) == ("shop/lines-[0-9]*.csv", "household_id")
    assert {name: [keys.get(key) for key in ("on", "since", "time")] for name, keys in job["related"].items()} == {
        "plans": ["household_id", "since", None],
        "items": ["item", None, None],
        "news": [{"items.maker": "maker"}, None, "at"],
    }
    assert "basket_id" not in job["features"]["categorical"]
    assert 'about 4 share each "basket_id"' in result["toml"]
    assert '# Left out: the table "shelves", in which "item" repeats' in result["toml"]


def test_a_table_named_as_labels_becomes_the_target_and_never_a_feature(folder):
    shop(messy=False)[["user", "at", "price"]].to_parquet("orders.parquet")
    tables()["labels"].to_parquet("labels.parquet")
    job, _ = proposed(".")
    assert "related" not in job
    assert job["target"] == {
        "path": "labels.parquet",
        "time": "cutoff",
        "column": "lapsed",
        "kind": "binary",
        "horizon": "1 days",
    }


def test_a_file_that_is_read_as_one_column_is_refused_with_the_likely_cause(tmp_path, space):
    (tmp_path / "sales.txt").write_text(" id  date value\n 01 19970101  11.77\n 02 19970112 112.00\n")
    with pytest.raises(UserError, match=r"read as one column.*lined up with spaces"):
        init(str(tmp_path / "sales.txt"), tmp_path / "job.toml", False, {}, {}, space)


@pytest.mark.parametrize(("planned", "schedule"), [(False, {"day": "yesterday"}), (True, None)])
def test_the_schedule_scores_today_only_if_the_log_has_a_days_rows_before_their_labels(planned, schedule):
    log = shop(rows=600, messy=False)[["user", "at", "item", "clicked"]]
    is_last_day = log["at"].dt.date == log["at"].max().date()
    log.assign(clicked=log["clicked"].mask(is_last_day & planned)).to_parquet("shop.parquet")
    assert proposed("shop.parquet")[0].get("schedule") == schedule


def drafted_beside_a_log(folder, **tables):
    (folder / "data").mkdir()
    for name, rows in {"log": shop(messy=False), **tables}.items():
        rows.to_parquet(folder / "data" / f"{name}.parquet")
    job, result = proposed("data")
    return job["related"], result["toml"]


def test_a_billing_export_gets_its_end_and_loses_what_only_hindsight_knows(folder):
    rows = periods().drop_duplicates("user", keep="last").rename(columns={"since": "started_at", "until": "ended_at"})
    rows["status"] = np.where(rows["ended_at"].isna(), "active", "cancelled")
    rows["started_at"] -= pd.Timedelta(days=40)
    crm = pd.DataFrame({"user": rows["user"], "updated_at": rows["started_at"], "age": rows["user"] % 9})
    related, text = drafted_beside_a_log(folder, billing=rows[rows.columns[::-1]], crm=crm)
    assert related["billing"] | {"path": ""} == {
        "path": "",
        "on": "user",
        "since": "started_at",
        "until": "ended_at",
        "numeric": ["level"],
    }
    assert '"status", which shows whether a row has ended since' in text
    assert "since" not in related["crm"]


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("start", "end"), [("dbt_valid_from", "dbt_valid_to"), ("_fivetran_start", "_fivetran_end"), ("valid_a", "valid_b")]
)
def test_a_snapshots_start_is_told_from_its_end_and_its_flag_is_left_out(folder, start, end):
    rows = periods()
    rows = rows.assign(is_current=rows["until"].isna(), until=rows["until"].fillna(pd.Timestamp("2200-01-01")))
    rows = rows.rename(columns={"since": start, "until": end})
    plans = drafted_beside_a_log(folder, plans=rows[rows.columns[::-1]])[0]["plans"]
    assert (plans["since"], plans["until"], plans["numeric"], plans.get("categorical")) == (start, end, ["level"], None)


def test_a_loaders_columns_and_numbers_with_units_get_no_role():
    log = shop(messy=False).drop(columns=["known", "clicked"])
    synced = log["at"].dt.ceil("7D")
    own = {"_fivetran_synced": synced, "_loaded_at": synced, "_fivetran_deleted": log["id"] % 9 == 0}
    units = {"total": (log["price"] * 100).map("${:,.2f}".format), "rate": (log["id"] % 7).map("{}%".format)}
    pd.DataFrame(own).join(log).assign(**units).to_parquet("shop.parquet")
    job, result = proposed("shop.parquet")
    assert not any(name in json.dumps(job) for name in (*own, *units))
    assert (job["events"]["time"], result["toml"].count("numbers with a unit")) == ("at", 2)


def test_a_column_of_sentences_is_proposed_as_text():
    log = shop(messy=False)
    log.assign(title="item " + log["item"] + " broke on day " + log["id"].astype(str)).to_parquet("shop.parquet")
    assert proposed("shop.parquet")[0]["features"]["text"] == ["title"]
