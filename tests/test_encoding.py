"""Reading cells and turning them into rows of the embedding table."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import pytest

from fmpipe.features.coding import encode
from fmpipe.features.encoding import NULL, RESERVED, UNSEEN, Categories
from fmpipe.runtime.errors import UserError
from tests.logs import DAY, PLAIN, job_over, shop
from tests.stages import assert_same, prepare, scores

LOG = shop(messy=False)
QUICK = {"features.summaries": False}
ROLE = {"name": "x", "column": "x", "in_query": True, "in_history": True}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return prepare(job_over(tmp_path_factory.mktemp("log"), LOG, QUICK)).train()


def test_null_unseen_and_known_categories_have_different_rows():
    position, _ = encode(Categories(values=["a", "NULL"], **ROLE), pa.array(["NULL", None, "b", "a"]))
    assert position[:, 0].tolist() == [RESERVED + 1, NULL, UNSEEN, RESERVED]


def test_a_set_is_the_mean_of_its_most_frequent_items():
    field = Categories(values=["a", "b", "c"], kind="multi_valued", slots=2, **ROLE)
    position, value = encode(field, pa.array([["c", "new", "a"], [], ["new"]]))
    assert position.tolist() == [[RESERVED, RESERVED + 2], [NULL, -1], [UNSEEN, -1]]
    assert value.tolist() == [[0.5, 0.5], [1, 0], [1, 0]]


FORMS = {
    "csv": ("log.csv", lambda log, path: log.assign(tags=log["tags"].str.join("|")).to_csv(path, index=False), {}),
    "printed lists": ("log.csv.gz", lambda log, path: log.to_csv(path, index=False), {}),
    "floats for ids, items reversed and repeated": (
        "log.tsv",
        lambda log, path: log.assign(user=log["user"] * 1.0, tags=[", ".join(t[::-1] * 2) for t in log["tags"]]).to_csv(
            path, sep="\t", index=False
        ),
        {},
    ),
    "european": (
        "log.csv",
        lambda log, path: log.rename(columns=str.upper).to_csv(path, sep=";", decimal=",", encoding="utf-16"),
        {"events.decimal": ",", "events.encoding": "utf-16"},
    ),
    "json lines": (
        "log.jsonl",
        lambda log, path: log.to_json(path, orient="records", lines=True, date_format="iso"),
        {},
    ),
    "epoch times, yes and no": (
        "log.csv",
        lambda log, path: log.assign(
            clicked=np.where(log["clicked"], "Yes", "no"),
            tags=log["tags"].map(json.dumps),
            **{name: log[name].dt.as_unit("ms").astype("int64") for name in ("at", "known")},
        ).to_csv(path, index=False),
        {"events.time_format": "epoch_ms"},
    ),
}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("form", FORMS)
def test_text_files_score_as_parquet_does(bundle, tmp_path, form):
    name, save, keys = FORMS[form]
    save(LOG, tmp_path / name)
    found = scores(bundle, job_over(tmp_path, None, {"events.path": tmp_path / name} | keys), DAY)
    found = found.astype({"id": int}).sort_values("id", ignore_index=True)
    assert_same(found[["id", "score"]], scores(bundle, job_over(tmp_path, LOG), DAY)[["id", "score"]])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-30], "cannot be split into columns"),
        (lambda text: "", "is empty"),
        (lambda text: text.partition("\n")[2], "does not begin with the header"),
    ],
)
def test_one_broken_file_among_daily_files_is_named(tmp_path, damage, message):
    for part in range(3):
        text = LOG[part::3].assign(tags="x").to_csv(index=False)
        (tmp_path / f"{part}.csv").write_text(damage(text) if part == 1 else text)
    with pytest.raises(UserError, match=f"1.csv {message}"):
        prepare(job_over(tmp_path, None, {"events.path": tmp_path}))


def test_wild_numbers_and_constant_columns_train_and_score(tmp_path):
    wild = np.resize([np.nan, np.inf, -np.inf, 1.7e308, -1.7e308, 0.0, 1e-320, 3.0], len(LOG))
    log = LOG.assign(wild=wild, same=1.0, void=np.nan, one="x", none=None)
    changes = {"features.numeric": ["wild", "same", "void", "dwell"], "features.categorical": ["one", "none"]}
    prepared = prepare(job_over(tmp_path, log, changes))
    assert np.abs(prepared.arrays.event_value).max() < 5
    later = log.assign(same=-1e30, void=np.inf, one="new", none="new")
    assert scores(prepared.train(), job_over(tmp_path, later, changes), DAY)["score"].between(0, 1, "neither").all()


def test_a_vocabulary_is_capped_and_its_tail_hashed_the_same_in_every_run(tmp_path):
    log = LOG.assign(item=[f"item {n % 300}" for n in LOG["id"]], tags=[[f"tag {n % 200}"] for n in LOG["id"]])
    changes = PLAIN | {"features.max_values": 20, "features.hash_buckets": 50}
    prepared = prepare(job_over(tmp_path, log, changes))
    assert [field.size for field in prepared.encoding.fields if field.name in ("item", "tags")] == [70, 70]
    found = prepared.table("SELECT field_0 AS item FROM queries ORDER BY query")
    rows = found.assign(
        row=prepared.arrays.query_index[:, 0] - prepared.encoding.starts[0] - RESERVED
    ).drop_duplicates()
    assert (len(rows), (rows["row"] < 20).sum(), rows["row"].nunique() > 60) == (300, 20, True)
    tail = rows[rows["row"] >= 20].iloc[0]
    digest = hashlib.md5(tail["item"].encode()).digest()
    assert tail["row"] == 20 + int.from_bytes(digest[8:], "little") % 50


def test_users_names_stay_text(tmp_path):
    names = {"item": 'it"em; DROP', "price": "价格 (€)", "user": "select", "clicked": "score", "tags": "it's"}
    features = {"categorical": [names["item"]], "numeric": [names["price"]], "multi_valued": [names["tags"]]}
    changes = {"features": features, "events.entity": "select", "target.kind": "multiclass", "target.column": "score"}
    log = LOG.assign(clicked=np.where(LOG["clicked"], "o'clock", "$1 --")).rename(columns=names)
    prepared = prepare(job_over(tmp_path / "it's [1] *", log, changes))
    assert set(scores(prepared.train(), prepared.job, DAY)["prediction"]) <= {"o'clock", "$1 --"}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"price": "cheap"}, "'price' is not a number in 2,000 of its rows, such as 'cheap'"),
        ({"at": "01/02/2024"}, "events.time_format"),
        ({"clicked": "maybe"}, "not binary"),
        ({"clicked": np.resize([1, 0, -1], len(LOG))}, "both 0 and -1"),
        ({"clicked": True}, "only one class"),
        ({"item": LOG["tags"]}, "holds lists"),
    ],
)
def test_a_cell_that_cannot_be_read_is_refused(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        prepare(job_over(tmp_path, LOG.assign(**cells), QUICK))


@pytest.mark.parametrize(
    "sql",
    [
        "FROM source; FROM source",
        "CREATE TABLE t AS FROM source",
        "WITH d AS (COPY source TO '{folder}/copy.csv') FROM source",
        "FROM read_parquet('{folder}/other.parquet')",
    ],
)
def test_users_sql_is_one_select_over_the_declared_sources(tmp_path, sql):
    LOG.to_parquet(tmp_path / "other.parquet")
    (tmp_path / "events.sql").write_text(sql.format(folder=tmp_path))
    with pytest.raises(UserError, match=r"events\.sql"):
        prepare(job_over(tmp_path, LOG, {"events.sql": tmp_path / "events.sql"}))
    assert not (tmp_path / "copy.csv").exists()
