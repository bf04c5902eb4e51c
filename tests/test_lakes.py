"""Delta and Iceberg tables as other engines leave them, in odd folders and behind another S3 store."""

from datetime import datetime
from urllib.parse import quote

import deltalake
import pandas as pd
import pyarrow as pa
import pytest
from pyiceberg import catalog

from fmpipe.pipeline.check import check
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.published_table import publish_scores
from fmpipe.starter.command import init
from tests.buckets import KEY, SECRET, environment, pointed_at, s3_server
from tests.databases import arrow, in_catalog, in_delta, in_duckdb, in_iceberg, in_postgresql
from tests.delta_logs import data_file, write_table
from tests.exports import TYPED, assert_alike, read
from tests.logs import PLAIN, job_over, shop
from tests.trained import WEEK

ROWS = arrow(TYPED)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(tmp_path_factory.mktemp("clean"), {"log.parquet": TYPED})


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


def through_sql(folder, keys, sql):
    (folder / "a.sql").write_text(sql)
    return read(folder, {}, keys | {"events.sql": folder / "a.sql"})


@pytest.mark.parametrize("deleted", [[], [0, 1]])
def test_a_delta_column_is_found_in_a_file_that_spells_it_in_another_case(tmp_path, clean, deleted):
    rows = arrow(pd.concat([TYPED[: len(deleted)].assign(id=-1), TYPED]))
    rows = rows.append_column("doc", pa.StructArray.from_arrays([rows["item"].combine_chunks()], ["Name"]))
    schema = ROWS.schema.append(pa.field("doc", pa.struct({"name": pa.string()})))
    file = tmp_path / "t [%20]/1 %20.parquet"
    add = data_file(file, rows.rename_columns([*map(str.upper, rows.column_names)]), deleted)
    keys = write_table(file.parent, schema, [add], ["timestampNtz", *(["deletionVectors"] if deleted else [])])
    found = through_sql(tmp_path, keys, "SELECT * REPLACE (doc.name AS item) FROM source")
    assert_alike(found, clean)


def test_delta_reads_int96_times_of_the_year_9999(tmp_path, clean):
    rows = ROWS.append_column("until", pa.repeat(pa.scalar(datetime(9999, 12, 31)), len(ROWS)))
    add = data_file(tmp_path / "t/1.parquet", rows, use_deprecated_int96_timestamps=True)
    keys = write_table(tmp_path / "t", rows.schema, [add], ["timestampNtz"])
    assert_alike(through_sql(tmp_path, keys, "FROM source WHERE until = '9999-12-31'"), clean)


@pytest.mark.parametrize("start", ["file://", "file:", ""])
def test_delta_reads_the_files_of_a_shallow_clone_where_they_lie(tmp_path, clean, start):
    add = data_file(file := tmp_path / "the original/1 %20.parquet", ROWS) | {"path": start + quote(str(file))}
    (tmp_path / "t").mkdir()
    assert_alike(read(tmp_path, {}, write_table(tmp_path / "t", ROWS.schema, [add], ["timestampNtz"])), clean)


def test_delta_widens_the_types_of_older_files(tmp_path, clean):
    narrow = ROWS[:50].cast(ROWS.schema.set(ROWS.column_names.index("id"), pa.field("id", pa.int32())))
    adds = [data_file(tmp_path / "t/1.parquet", narrow), data_file(tmp_path / "t/2.parquet", ROWS[50:])]
    keys = write_table(tmp_path / "t", ROWS.schema, adds, ["timestampNtz", "typeWidening", "deletionVectors"])
    assert_alike(read(tmp_path, {}, keys), clean)


def test_delta_with_column_mapping_reads_nested_and_partition_columns(tmp_path, clean):
    rows = TYPED.assign(doc=[{"all": [{"price": price}]} for price in TYPED["price"]])
    keys = in_delta(tmp_path, rows, partition_by=["item"], configuration={"delta.columnMapping.mode": "name"})
    assert_alike(through_sql(tmp_path, keys, "SELECT * REPLACE (doc.all[1].price AS price) FROM source"), clean)


def published(path, **options):
    return deltalake.DeltaTable(path, **options).to_pyarrow_table()["score_date"].unique().to_pylist()


@pytest.mark.parametrize("name", ["lake [1]", "a|b 100%"])
def test_delta_is_read_and_published_in_a_folder_of_any_name(tmp_path, operated, clean, name):
    in_delta(tmp_path / "lake", TYPED)
    folder = (tmp_path / "lake").rename(tmp_path / name)
    assert_alike(read(tmp_path, {}, {"events.path": folder / "delta table"}), clean)
    publish_scores(operated.job({"output.publish": folder / "scores"}), operated.space, False)
    assert WEEK[0] in published(folder.rename(tmp_path / "lake") / "scores")


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("endpoint", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "the profile"])
def test_delta_uses_the_profile_beside_an_endpoint(tmp_path, operated, clean, s3, monkeypatch, endpoint):
    port, bucket = s3
    url, lake = environment(port)["AWS_ENDPOINT_URL"], bucket / f"{tmp_path.name}[1]"
    opened, options = deltalake.DeltaTable.__init__, {"allow_http": "true"}
    deltalake.write_deltalake(quote(lake / "log", safe=":/"), ROWS, storage_options=options)

    def guarded(self, table_uri, *arguments, storage_options=None, **more):
        """Without these settings, deltalake would turn to AWS or to a metadata address."""
        if not {KEY, SECRET, url} <= {*(storage_options or {}).values()}:
            pytest.fail(f"deltalake was given only {storage_options}")
        opened(self, table_uri, *arguments, storage_options=storage_options, **more)

    profile = f"[profile lake]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    (tmp_path / "config").write_text(profile + (f"endpoint_url = {url}" if endpoint == "the profile" else ""))
    unset = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"])
    changes = unset | {"AWS_PROFILE": "lake", "AWS_CONFIG_FILE": str(tmp_path / "config")}
    changes |= {} if endpoint == "the profile" else {endpoint: url}
    with pointed_at(port, **changes), monkeypatch.context() as patch:
        patch.setattr(deltalake.DeltaTable, "__init__", guarded)
        assert_alike(read(tmp_path, {}, {"events.path": lake / "log"}), clean)
        publish_scores(operated.job({"output.publish": lake / "scores"}), operated.space, False)
    assert WEEK[0] in published(quote(lake / "scores", safe=":/"), storage_options=options)


@pytest.mark.parametrize("endpoint", ["in the environment", "in the catalog"])
def test_an_iceberg_catalog_beside_an_endpoint_does_not_ask_aws_for_the_region(
    tmp_path, clean, s3, monkeypatch, endpoint
):
    port, bucket = s3
    monkeypatch.setattr("pyarrow.fs.resolve_s3_region", lambda bucket: pytest.fail("AWS would be asked."))
    settings = {"type": "sql", "uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": bucket / tmp_path.name}
    own = {"s3.endpoint": environment(port)["AWS_ENDPOINT_URL"]}
    lake = catalog.load_catalog("lake", **settings | own | {"s3.region": "us-east-1"})
    lake.create_namespace("raw")
    lake.create_table("raw.orders", ROWS.schema).append(ROWS)
    keys = in_catalog(tmp_path, settings | (own if endpoint == "in the catalog" else {}), monkeypatch)
    with pointed_at(port, **{"AWS_ENDPOINT_URL": None} if endpoint == "in the catalog" else {}):
        assert_alike(read(tmp_path, {}, keys), clean)


@pytest.mark.parametrize("source", [in_delta, in_iceberg, in_duckdb, in_postgresql])
def test_a_plain_table_whose_rows_have_no_order_needs_an_id(tmp_path, space, postgres, source):
    keys = source(postgres if source is in_postgresql else tmp_path, shop(rows=300, messy=False)) | PLAIN
    with pytest.raises(UserError, match=r"no fixed order.*events\.id"):
        check(job_over(tmp_path, None, keys | {"events.id": None}), space)


def test_score_refuses_to_number_rows_that_have_no_order(tmp_path, space):
    log, keys = shop(rows=300, messy=False), PLAIN | {"name": "numbered", "events.id": None, "model.name": "lr"}
    version = train(job_over(tmp_path, log, keys), space).version
    with pytest.raises(UserError, match=r"no fixed order.*events\.id"):
        score(job_over(tmp_path, None, keys | in_delta(tmp_path, log)), space, version=version)


def test_init_takes_any_unique_column_as_the_id_of_rows_that_have_no_order(tmp_path, space):
    log = shop(rows=300, messy=False)[["price", "item", "clicked"]]

    def drafted(rows):
        data = str(in_delta(tmp_path, rows, schema_mode="overwrite")["events.path"])
        return init(data, tmp_path / "job.toml", True, {"target.column": "clicked"}, {}, space).toml

    assert 'id = "parcel"' in drafted(log.assign(parcel=pd.Series(log.index).map("P{}".format)))
    with pytest.raises(UserError, match=r"events\.id.*Nothing was written"):
        drafted(log)
