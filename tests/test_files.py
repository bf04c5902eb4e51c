"""Files as users save them: each reads as the clean one does, or is refused by name."""

import gzip

import pandas as pd
import pytest

from fmpipe.events.source import Source
from fmpipe.pipeline.check import preflight
from fmpipe.runtime.errors import UserError
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Warehouse
from tests.exports import CSV, HEADER, LINES, LOG, TYPED, assert_alike, csv, job_for, read, thirds
from tests.logs import FORECAST, PLAIN, with_candidates

A, B, C = thirds()
JSON = TYPED.to_json(orient="records", lines=True, date_format="iso")
SPACED = "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in CSV.splitlines())


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(tmp_path_factory.mktemp("clean"), {"log.parquet": TYPED})


SAME = {
    "semicolons and decimal commas": csv(LOG.astype({"user": float, "clicked": float}), sep=";", decimal=","),
    "tabs, BOM, CRLF": {"log.TSV": "\ufeff" + csv(sep="\t", lineterminator="\r\n")},
    "pipes and CR": csv(sep="|", lineterminator="\r"),
    "mixed line ends": HEADER + "\n" + "\r\n".join(LINES[:99]) + "\r\n" + "\n".join(LINES[99:]),
    "blank rows": "\n".join(["", HEADER, LINES[0], "", "   ", ",,,,,,,,", '"",""', *LINES[1:], "\t", ",,,", " "]),
    "a title": "Orders, March\n\n" + CSV,
    "a padded title": "Orders,,,,,,,,\n,,,,,,,,\n" + CSV,
    "a separator hint": "sep=;\n" + csv(sep=";"),
    "header case and spaces": "\n".join([" " + HEADER.upper().replace(",", " ,"), *LINES]),
    "spaces after delimiters": CSV.replace(",", ", "),
    "spaces before quotes": SPACED.replace(', "', ',   "', 500),
    "a trailing delimiter": CSV.replace("\n", ",\n"),
    "JSON Lines with BOM and blank lines": {"log.jsonl.gz": gzip.compress(f"\ufeff{JSON}\n  \n".encode())},
    "daily files in other orders and dialects": {
        "1.csv": csv(A),
        "2.csv.gz": gzip.compress(csv(B.iloc[:, ::-1].rename(columns=str.title), sep=";", decimal=",").encode()),
        "3.csv": "Day 3\n" + csv(C.assign(note="new")),
        "4.csv": HEADER,
    },
    "daily files of other types": {
        "1.parquet": A,
        "2.parquet": B.astype({"user": float, "price": "float32", "clicked": int}).iloc[:, ::-1],
        "3.parquet": C.astype({"id": str, "at": str}).assign(note=1).rename(columns={"price": "Price "}),
    },
    "daily JSON in other cases": {
        "1.jsonl": "".join(JSON.splitlines(True)[:100]),
        "2.jsonl": "".join(JSON.splitlines(True)[100:]).replace('"price"', '"PRICE"'),
    },
    "a column in folder names": {
        f"item={item}/x.csv": csv(rows.drop(columns="item")) for item, rows in LOG.groupby("item")
    },
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_users_save_it_reads_as_the_clean_one(clean, tmp_path, form):
    found = read(tmp_path, SAME[form])
    assert_alike(found, clean)
    assert found.log.warnings == []


def test_dialect_keys_override_what_is_found(clean, tmp_path):
    text = "a::b::c::d::e::f::g::h::i\n" + CSV.replace(",", "::")
    assert_alike(read(tmp_path, text, {"events.delimiter": "::", "events.skip_rows": 1}), clean)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_another_encoding_needs_its_key(tmp_path, encoding):
    text = csv(LOG.assign(item="café €" + LOG["item"]))
    with pytest.raises(UserError, match=r"log\.csv is not UTF-8.*events\.encoding"):
        read(tmp_path, {"log.csv": text.encode(encoding)})
    assert_alike(
        read(tmp_path, {"log.csv": text.encode(encoding)}, {"events.encoding": encoding}), read(tmp_path, text)
    )


def test_a_fraction_text_or_quote_after_many_whole_numbers_is_read_or_refused(tmp_path):
    text = "id,item,price,clicked\n" + "".join(f"{n},7,2,{n % 2}\n" for n in range(50_000))
    changes = PLAIN | {"features": {"categorical": "item", "numeric": "price"}}
    last = read(tmp_path, text + '50000,007,2.6,1\n50001,"a,""b""\nc","3",0\n', changes).rows.tail(2)
    assert last[["field_0", "field_1"]].to_numpy().tolist() == [["007", "2.6"], ['a,"b"\nc', "3.0"]]
    with pytest.raises(UserError, match=r"'price' is not a number in 1 of its rows, such as 'two' in \S+log\.csv"):
        read(tmp_path, text + "50000,7,two,1\n", changes)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("2.csv", "", "is empty"),
        ("2.csv", csv(B)[:-30], "cannot be split into columns: line 101"),
        ("2.csv", csv(B) + "Total: 100 rows\n", "cannot be split into columns: line 102"),
        ("2.csv", csv(B).replace(",True", ',"True', 1), "cannot be split.*quote that is not closed"),
        ("2.csv", csv(B, header=False), "does not begin with the header"),
        ("2.csv", csv(B.assign(Price=1)), "has more than one column named"),
        ("2.csv.gz", gzip.compress(csv(B).encode(), mtime=0)[:-200], "is cut off"),
        ("2.parquet", B.to_parquet()[:-200], "cannot be read as Parquet"),
        ("2.parquet", b"", "cannot be read as Parquet"),
        ("2.jsonl", JSON[:-30], ".*cut off"),
        ("2.jsonl", "\n", "is empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_one_broken_file_among_good_ones_is_named(tmp_path, name, content, message):
    suffix = name.split(".")[1]
    good = {"csv": csv(A), "parquet": A, "jsonl": JSON}[suffix]
    with pytest.raises(UserError, match=f"{name} ?{message}"):
        read(tmp_path, {f"1.{suffix}": good, name: content, f"3.{suffix}": good})


def test_a_cell_that_cannot_be_read_is_traced_to_its_file(tmp_path):
    with pytest.raises(UserError, match=r"such as 'cheap' in \S+2\.csv"):
        read(tmp_path, {"1.csv": csv(A), "2.csv": csv(B.assign(price="cheap")), "3.csv": csv(C)})


@pytest.mark.parametrize("lacking", range(3))
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_one_file_lacks_is_refused_at_scoring(clean, tmp_path, lacking, suffix):
    frames = [rows.drop(columns="price") if n == lacking else rows for n, rows in enumerate(thirds())]
    files = {f"{n}.{suffix}": csv(rows) if suffix == "csv" else rows for n, rows in enumerate(frames)}
    with pytest.raises(UserError, match=rf"{lacking}\.{suffix} has no column 'price'"):
        read(tmp_path, files, trained=clean)


def test_a_column_that_only_the_sql_reads_is_needed_too(tmp_path):
    (tmp_path / "events.sql").write_text("SELECT * FROM source WHERE shop = 'web'")
    files = {"1.csv": csv(A.assign(shop="web")), "2.csv": csv(B)}
    with pytest.raises(UserError, match=r"2\.csv has no column 'shop'"):
        preflight(job_for(tmp_path, files, {"events.sql": tmp_path / "events.sql"}))


def test_a_gained_feature_is_null_before_with_a_warning_in_training_and_scoring(tmp_path):
    files = {"day-9.csv": csv(A.drop(columns="price")), "day-10.csv": csv(B), "day-11.csv": csv(C)}
    trained = read(tmp_path, files)
    assert_alike(trained, read(tmp_path, csv(LOG.assign(price=LOG["price"].mask(LOG["id"] < 100)))))
    assert "'price' begins with" in trained.log.warnings[0]
    assert_alike(read(tmp_path, files, trained=trained), trained)
    with pytest.raises(UserError, match="has no column 'user'"):
        read(tmp_path, files | {"day-9.csv": csv(A.drop(columns="user"))})


def test_a_file_of_pending_rows_needs_no_outcome_columns(clean, tmp_path):
    files = {"1.csv": csv(pd.concat([A, B])), "2.csv": csv(C.drop(columns=["known", "clicked", "dwell"]))}
    assert read(tmp_path, files, trained=clean).log.pending == len(C)


def test_a_table_of_candidates_may_have_one_column(tmp_path):
    (tmp_path / "items.csv").write_text('item\r\na\r\n\r\n"b, c"\r\n')
    changes = with_candidates(tmp_path, from_last_event=["price", "tags"]) | {"candidates.path": tmp_path / "items.csv"}
    preflight(job_for(tmp_path, CSV, changes))
    with pytest.raises(UserError, match="has no column 'price'"):
        preflight(job_for(tmp_path, CSV, changes | {"candidates.from_last_event": []}))


@pytest.mark.parametrize(
    "sql",
    [
        "FROM '{folder}/other.csv'",
        "FROM source WHERE EXISTS (FROM read_text('{folder}/other.csv'))",
        "FROM source, glob('{folder}/*')",
        "FROM query('FROM read_csv(''{folder}/other.csv'')')",
    ],
)
def test_sql_cannot_read_a_file_that_is_not_declared(tmp_path, sql):
    (tmp_path / "other.csv").write_text(CSV)
    (tmp_path / "events.sql").write_text(sql.format(folder=tmp_path))
    with pytest.raises(UserError, match=r"events\.sql.*Permission"):
        read(tmp_path, CSV, {"events.sql": tmp_path / "events.sql"})


def test_sql_reads_a_declared_side_table(clean, tmp_path):
    (tmp_path / "prices.csv").write_text("Prices\n" + csv(LOG[["item", "price"]].drop_duplicates(), sep=";"))
    (tmp_path / "events.sql").write_text("FROM source JOIN prices USING (item);")
    changes = {"events.sql": tmp_path / "events.sql", "events.tables": {"prices": tmp_path / "prices.csv"}}
    assert_alike(read(tmp_path, csv(LOG.drop(columns="price")), changes), clean)


@pytest.mark.parametrize(
    "aggregate",
    [
        "count(*) > (SELECT count(*) FROM '{folder}/other.csv')",
        "count(*) > (SELECT count(*) FROM events)",
        "bool_or(item IN (FROM query_table('revisions') SELECT id))",
        "count(*)) FROM revisions --",
    ],
)
def test_an_aggregate_reads_only_its_horizon(tmp_path, aggregate):
    (tmp_path / "other.csv").write_text(CSV)
    with pytest.raises(UserError, match=r"target\.aggregate.*(subquery|Parser)"):
        preflight(job_for(tmp_path, CSV, FORECAST | {"target.aggregate": aggregate.format(folder=tmp_path)}))


@pytest.mark.drill_after(4)
@pytest.mark.parametrize(
    ("name", "text", "in_place"),
    [
        ("log.csv", CSV, True),
        ("log.csv", "\ufeff" + csv(quoting=1), True),
        ("log.CSV.GZ", CSV.replace("\n", "\r\n").rstrip(), True),
        ("log.csv", CSV.replace("\n", "\n\n"), True),
        ("log.csv", csv(quoting=1, lineterminator="\r\n"), False),
        ("log.csv", "Orders\n" + CSV, False),
        ("log.csv", CSV + ",,,,,,,,\n", False),
        ("log.csv", CSV.rstrip() + "\r\n", False),
    ],
    ids=range(8),
)
def test_only_a_csv_file_that_duckdb_would_misread_is_copied(clean, tmp_path, monkeypatch, name, text, in_place):
    monkeypatch.setattr("fmpipe.tables.text._CHARACTERS_AT_ONCE", 5_000)
    content = {name: gzip.compress(text.encode()) if name.endswith("GZ") else text}
    job = job_for(tmp_path, content)
    with Warehouse(tmp_path, "UTC").connect() as db, Source(Snapshot(tmp_path, None), job.events, None).open(db) as raw:
        assert [part.readable == part.file for part in raw.parts] == [in_place]
    assert_alike(read(tmp_path, content), clean)
