"""Jobs that read from S3 and write to it, against a server on loopback."""

import gzip
import io
import json
import os
import signal
import socket
import sys
import traceback
import uuid
from datetime import UTC, datetime, timedelta
from functools import partial

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog import load_catalog

import fmpipe
from fmpipe.job import Events
from fmpipe.pipeline.check import preflight
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.shared_scores import claimed_table
from fmpipe.pipeline.status import status
from fmpipe.runtime.errors import Fault, UserError
from fmpipe.scoring.arrival import NotArrived
from fmpipe.scoring.published_table import publish_scores
from fmpipe.scoring.score_table import day_file, scored_days
from fmpipe.starter.command import init
from fmpipe.storage.files import local_file, open_binary, replacing
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.finding import find_files
from tests import exports
from tests.buckets import KEY, SEAWEED, SECRET, breaking_line, environment, pointed_at, s3_server, store
from tests.databases import arrow
from tests.logs import DAY, ITEMS, job_over, pending
from tests.processes import Site, one_server, set_environment
from tests.stages import assert_same


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as started:
        yield started


@pytest.fixture
def folder(server):
    return server[1] / uuid.uuid4().hex


def put(folder, files):
    for name, item in files.items():
        content = item.to_parquet() if isinstance(item, pd.DataFrame) else item
        store().pipe_file(folder / name, content.encode() if isinstance(content, str) else content)
    return folder


def frame(url):
    return pd.read_parquet(io.BytesIO(store().cat_file(url)))


@pytest.fixture(scope="module")
def site(server, workspace, tmp_path_factory):
    """A job from S3 to S3 that has run once."""
    port, bucket = server
    with one_server(workspace) as prefect:
        site = Site.new(tmp_path_factory.mktemp("site"), prefect)
        log = pd.read_parquet(site.folder / "log.parquet")
        put(bucket / "log", {f"part-{n}.parquet": part for n, part in enumerate(exports.thirds(log))})
        text = site.job.read_text().replace("log.parquet", f"{bucket}/log/")
        site.job.write_text(f'{text}output = {{ path = "{bucket}/my scores" }}')
        code, output = site.run(f"run --date {DAY} --json", partial(set_environment, **environment(port)))
        assert (code, json.loads(output[output.index("{") :])["score"]["path"]) == (0, f"{bucket}/my scores/shop")
        yield site


@pytest.mark.drill
def test_a_job_runs_from_s3_to_s3_as_it_does_on_disk_and_keeps_no_credential(site, server):
    assert not site.workspace.scores("shop").exists()
    on_disk = {"events.path": site.folder / "log.parquet", "output.path": site.folder / "elsewhere"}
    local = fmpipe.score(fmpipe.load_job(site.job, on_disk), DAY, workspace=site.workspace.root)
    assert local.path == site.folder / "elsewhere" / "shop"
    assert_same(frame(day_file(server[1] / "my scores/shop", DAY)), pd.read_parquet(day_file(local.path, DAY)))
    written = b"".join(file.read_bytes() for file in site.folder.rglob("*") if file.is_file())
    assert (KEY.encode() in written, SECRET.encode() in written) == (False, False)


@pytest.mark.drill
def test_daily_runs_find_markers_gaps_late_data_and_quality_in_s3(site, folder):
    log, space, last = pd.read_parquet(site.folder / "log.parquet"), site.workspace, DAY + timedelta(2)
    keys = {"events.path": folder / "log", "output.path": folder / "out", "schedule.marker": folder / "{date}.done"}
    job = fmpipe.load_job(site.job, keys | {"schedule.redo_late": True})
    put(folder, {"log/1.parquet": log, f"{DAY}.done": b"", f"{last}.done": b""})
    first = daily(job, space, DAY)
    with pytest.raises(NotArrived, match=f"no marker file {folder}/2024-04-16.done"):
        daily(job, space, last)
    found = status(job, space, datetime(2024, 4, 17, 12, tzinfo=UTC))
    assert (found.last_scored, found.gaps, found.overdue) == (last, [DAY + timedelta(1)], False)
    late = pending(log[log["at"].dt.date == DAY].head(1).assign(id=-1))
    put(folder, {"log/2.parquet": late, "2024-04-16.done": b""})
    filled = daily(job, space, last)
    assert (filled.late, filled.dates) == ([DAY], [DAY, DAY + timedelta(1)])
    assert len(frame(day_file(filled.path, DAY))) == first.rows + 1
    monitoring_table = pd.read_parquet(filled.monitor.path)
    assert sorted(monitoring_table["day"][monitoring_table["measure"] == "log_loss"]) == scored_days(filled.path)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, None])
@pytest.mark.drill
def test_an_interrupted_upload_leaves_the_old_day_or_none(site, server, folder, ending):
    claimed_table(fmpipe.load_job(site.job, {"output.path": folder}), site.workspace)
    old = put(folder, {} if ending == signal.SIGTERM else {f"shop/score_date={DAY}/scores.parquet": ITEMS})
    before = {name: store().cat_file(name) for name in store().find(old)}
    command = f"score --date {DAY} --set output.path={folder}"
    with breaking_line(server[0], after=500) as line:
        started = site.start(command, partial(set_environment, **environment(line.port)))
        line.broken = lambda: ending and os.kill(started.process.pid, ending)
        code, output = started.end()
        assert line.cut.is_set(), output
    assert code == {signal.SIGKILL: -9, signal.SIGTERM: 143, None: 1}[ending], output
    assert ending or "the S3 server does not answer" in output.splitlines()[-1]
    assert {name: store().cat_file(name) for name in store().find(old)} == before
    again = fmpipe.score(fmpipe.load_job(site.job, {"output.path": folder}), DAY, workspace=site.workspace.root)
    assert len(frame(day_file(again.path, DAY))) == again.rows > 0


@pytest.mark.drill
def test_a_day_of_several_parts_appears_only_with_its_last(server, folder, tmp_path):
    # Parts are sent side by side, so each has the mark from which the line counts.
    content = b"".join(b"PAR1" + os.urandom(1_020) for _ in range(20 << 10))
    day = put(folder, {"day": b"old"}) / "day"

    def upload():
        with replacing(day, folder) as draft:
            draft.write_bytes(content)

    with breaking_line(server[0], after=19 << 20) as line, pointed_at(line.port), pytest.raises(Fault):
        upload()
    assert (line.left, store().cat_file(day)) == (0, b"old")
    upload()
    local_file(day, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == content


def test_an_object_that_is_replaced_while_it_is_read_is_not_mixed(folder):
    day = put(folder, {"day": b"old"}) / "day"
    with pytest.raises(Fault, match="was replaced or removed while it was read"), open_binary(day) as file:  # noqa: PT012
        put(folder, {"day": b"new"})
        file.read()


WRITERS = {
    "parquet": lambda part: part,
    "csv": partial(exports.csv, sep=";"),
    "tsv.gz": lambda part: gzip.compress(exports.csv(part, sep="\t").encode()),
    "jsonl": lambda part: part.to_json(orient="records", lines=True, date_format="iso"),
}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_is_read_as_on_disk_and_a_broken_file_is_named(folder, tmp_path, kind):
    parts = exports.LOG.groupby("item")
    files = {f"日志 #1+/item={item}/x.{kind}": WRITERS[kind](part.drop(columns="item")) for item, part in parts}
    there = {"events.path": put(folder, files)}
    preflight(job_over(tmp_path, None, there))
    exports.assert_alike(exports.read(tmp_path, {}, there), exports.read(tmp_path, exports.CSV))
    with pytest.raises(UserError, match=f"^{folder}/empty.{kind} (is empty|cannot be read)"):
        preflight(job_over(tmp_path, None, {"events.path": put(folder, {f"empty.{kind}": b""})}))


def test_a_path_means_the_same_files_as_on_disk(folder, tmp_path):
    names = ["day-9.csv", "day-10.csv", "day-1.csv.bak", "a [1]/x.csv", "a 1/y.csv", "a 1/b/z.csv", "_tmp/day-2.csv"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    put(folder, dict.fromkeys([*names, "a 1/", "none/"], b""))
    for path in ["day-9.csv", "day-*", "*", "**/*.csv", "a [1]", "a [1]/*.csv", "a [0-9]", "a 1", "*/*/z.csv", "_tmp"]:
        local = [
            file.relative_to(tmp_path).as_posix()
            for file in find_files(tmp_path / path, "key", Events(path=folder)).data
        ]
        assert find_files(folder / path, "key", Events(path=folder)).data == [folder / name for name in local], path
    for path, message in {"day": "no data", "none": "no data", "x*": "no data", "day-1.csv.bak": "the format"}.items():
        with pytest.raises(UserError, match=message):
            find_files(folder / path, "key", Events(path=folder))


def test_side_tables_candidates_and_init_read_s3(folder, tmp_path):
    put(folder, {"log.csv": exports.csv(exports.LOG.drop(columns="price")), "items.parquet": ITEMS})
    (tmp_path / "join.sql").write_text("SELECT source.*, price FROM source JOIN items USING (item)")
    keys = {"events.path": folder / "log.csv", "events.sql": tmp_path / "join.sql"}
    keys["events.tables"] = {"items": folder / "items.parquet"}
    exports.assert_alike(exports.read(tmp_path, {}, keys), exports.read(tmp_path, exports.CSV))
    candidates = {"path": folder / "items.parquet", "id": "sku"}
    with pytest.raises(UserError, match=f"no column 'sku' in {folder}/items.parquet"):
        preflight(job_over(tmp_path, None, keys | {"candidates": candidates}))
    written = init(folder / "log.csv", tmp_path / "job.toml", False, {}, {}, Workspace(tmp_path / "workspace"))
    assert fmpipe.load_job(written.path).events.path == folder / "log.csv"


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"AWS_ENDPOINT_URL": f"http://me:{SECRET}@127.0.0.1:CLOSED"}, Fault, "the S3 server does not answer"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:CLOSED"}, UserError, "write AWS_ENDPOINT_URL as"),
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, Fault, "there are no credentials"),
        pytest.param(
            {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-2"},
            Fault,
            r"the S3 server refused \(SignatureDoesNotMatch\)",
            marks=pytest.mark.skipif(not SEAWEED, reason="moto takes any credentials"),
        ),
        ({}, UserError, "there is no such bucket"),
    ],
)
def test_an_output_that_cannot_be_reached_is_one_message_before_training(server, tmp_path, changes, error, message):
    job = job_over(tmp_path, exports.TYPED, {"output.path": "s3://missing/scores"})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        changes = {key: text and text.replace("CLOSED", str(closed.getsockname()[1])) for key, text in changes.items()}
        with pointed_at(server[0], **changes), pytest.raises(error, match=f"^s3://missing/.*{message}") as raised:
            fmpipe.run(job, workspace=tmp_path / "workspace")
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert not (tmp_path / "workspace").exists()


def test_without_the_extra_it_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UserError, match=r"fmpipe\[s3\]"):
        find_files(folder, "events.path", Events(path=folder))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("events.path", f"s3://{KEY}:{SECRET}@bucket/log", "credentials in the environment"),
        ("events.path", "gs://bucket/log", "only URLs of files are those of S3"),
        ("output.path", "s3:/bucket/scores", "written as s3://bucket/path"),
        ("events.sql", "s3://bucket/events.sql", "must be a local file"),
    ],
)
@pytest.mark.drill
def test_a_url_that_cannot_be_used_is_refused_and_not_repeated(site, key, value, message):
    with pytest.raises(UserError, match=f"{key}: .*{message}") as raised:
        fmpipe.load_job(site.job, {key: value})
    assert value not in str(raised.value)


@pytest.mark.drill
def test_scores_go_neither_among_the_events_nor_to_a_workspace_in_s3(site, server):
    with pytest.raises(UserError, match=r"lies in events\.path"):
        fmpipe.score(fmpipe.load_job(site.job, {"output.path": server[1] / "log"}), workspace=site.workspace.root)
    with pytest.raises(UserError, match=r"set output\.path"):
        fmpipe.score(site.job, workspace=server[1])


def test_delta_and_iceberg_are_read_from_s3_and_delta_is_written_there(tmp_path, folder, monkeypatch):
    monkeypatch.setattr("pyarrow.fs.resolve_s3_region", lambda bucket: pytest.fail("AWS is asked about the bucket."))
    clean, options = exports.read(tmp_path, {"log.parquet": exports.TYPED}), {"allow_http": "true"}
    write_deltalake(folder / "delta", arrow(exports.TYPED), storage_options=options)
    properties = {"uri": "sqlite://", "warehouse": folder / "lake", "s3.endpoint": os.environ["AWS_ENDPOINT_URL"]}
    properties["s3.region"] = os.environ["AWS_DEFAULT_REGION"]
    (catalog := load_catalog("lake", type="sql", **properties)).create_namespace("raw")
    (table := catalog.create_table("raw.orders", arrow(exports.TYPED).schema)).append(arrow(exports.TYPED))
    for path in (folder / "delta", table.metadata_location):
        exports.assert_alike(exports.read(tmp_path, {}, {"events.path": path}), clean)
    space = Workspace(tmp_path / "workspace")
    day_file(space.scores("shop"), DAY).parent.mkdir(parents=True)
    ITEMS.to_parquet(day_file(space.scores("shop"), DAY))
    assert publish_scores(job_over(tmp_path, None, {"output.publish": folder / "out"}), space) == [DAY]
    assert DeltaTable(folder / "out", storage_options=options).count() == len(ITEMS)
