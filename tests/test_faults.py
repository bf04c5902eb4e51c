"""Kills, races and faults of the machine, with commands in processes of their own."""

import json
import resource
import shutil
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

import fmpipe
from fmpipe import api
from fmpipe.features.arrays import Arrays
from fmpipe.registry import champion_history
from fmpipe.registry.store import BUNDLE, Registry
from fmpipe.runtime.errors import Damaged
from fmpipe.scoring.score_table import day_file
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace
from tests.kills import DAYS, SCORE, Victim
from tests.processes import FORKS, Site, needs_small_disks, one_server, set_environment, small_disk
from tests.stages import assert_same


@pytest.fixture(scope="module")
def victim(workspace, tmp_path_factory):
    with one_server(workspace) as prefect:
        yield Victim(Site.new(tmp_path_factory.mktemp("site"), prefect))


@pytest.fixture
def copy(victim, tmp_path):
    return Workspace(shutil.copytree(victim.site.workspace.root, tmp_path / "a copy 100%"))


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@contextmanager
def publishing_nothing(space):
    def published():
        registry = Registry(space, "shop")
        return registry.aliases(), len(registry.client.search_model_versions()), files(space.scores("shop"))

    before = published()
    yield
    assert published() == before


def test_the_first_two_runs_on_a_workspace_each_register_a_version(victim):
    runs = [victim.registry.client.get_run(victim.registry.run_of(version)) for version in (1, 2)]
    assert {(run.info.status, run.data.params["train.seed"]) for run in runs} == {("FINISHED", "1"), ("FINISHED", "2")}
    assert not np.allclose(victim.known[1][0]["score"], victim.known[2][0]["score"])


def test_two_scorers_of_one_day_leave_the_whole_day_of_one(victim):
    victim.site.must(f"{SCORE} --version 1", f"{SCORE} --version 2")
    victim.assert_whole(victim.registry.aliases(), victim.versions())


def test_of_two_promotions_one_moves_the_champion(victim):
    victim.command("promote")
    line, challenger = champion_history.past_champions(victim.registry), victim.registry.challenger()
    results = [json.loads(out[out.index("{") :]) for out in victim.site.must("promote --json", "promote --json")]
    assert sorted((each["promoted"], each["champion"]) for each in results) == [(False, challenger), (True, challenger)]
    assert champion_history.past_champions(victim.registry) == [*line, challenger]


def test_a_training_killed_as_it_registers_is_tidied_up_by_the_next(victim):
    assert victim.kill("train", [{"write": "INSERT INTO model_versions"}]) == 1
    assert len(victim.registry.client.search_runs(["1"], "attributes.status = 'KILLED'")) == 1


def test_scratch_that_is_in_use_or_not_fmpipes_is_not_pruned(tmp_path):
    (tmp_path / "fmpipe-notes").mkdir()
    (tmp_path / "fmpipe-notes.lock").touch()
    with scratch_in(tmp_path) as first, scratch_in(tmp_path):
        assert first.is_dir()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fmpipe-notes", "fmpipe-notes.lock"]


@needs_small_disks
@pytest.mark.parametrize(("folder", "command"), [("workspace/scores/.drafts", SCORE), ("workspace", "train")])
def test_a_full_disk_is_one_message(victim, folder, command):
    with publishing_nothing(victim.site.workspace):
        status, output = victim.site.run(f"{command} --json", partial(small_disk, folder, 0))
    assert (status, len(output.splitlines()), "The disk is full" in output) == (1, 1, True), output


def _fill_arrays(folder):
    small_disk(folder, 256)
    with pytest.raises(OSError, match="No space left"):
        Arrays.create(folder, events=100_000, histories=1, queries=1, slots=4, summaries=0).event_index[:] = 1


@needs_small_disks
def test_arrays_that_do_not_fit_raise_an_error_and_not_a_signal(tmp_path):
    process = FORKS.Process(target=_fill_arrays, args=[tmp_path])
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize("server", ["MLflow", "Prefect"])
def test_a_server_that_does_not_answer_is_one_message_without_its_password(victim, server):
    with socket.socket() as closed, publishing_nothing(victim.site.workspace):
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        url = f"http://me:secret@{address}"
        if server == "MLflow":
            status, output = victim.site.run("train --json", partial(set_environment, MLFLOW_TRACKING_URI=url))
        else:
            status, output = Site(victim.site.folder, f"{url}/api").run("train --json")
    assert (status, len(output.splitlines())) == (1, 1), output
    assert f"The {server} server at http://{address} does not answer" in output


def test_a_diverging_loss_registers_nothing(victim, copy):
    job = fmpipe.load_job(victim.site.job, {"train.learning_rate": 1e30, "model.name": "fm"})
    with publishing_nothing(copy), pytest.raises(fmpipe.UserError, match="diverged"):
        fmpipe.train(job, workspace=copy.root)


def test_a_damaged_model_does_not_score_and_does_not_become_the_champion(victim, copy):
    registry, job = Registry(copy, "shop"), fmpipe.load_job(victim.site.job)
    champion_history._set_champions(registry, [1, 2])
    registry.point("challenger", 1)
    weights = next(copy.root.glob(f"artifacts/shop/{registry.run_of(1)}/**/weights.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    for attempt in (
        lambda: fmpipe.score(job, DAYS[0], version=1, workspace=copy.root),
        lambda: fmpipe.promote(job, force=True, reason="a test", workspace=copy.root),
        lambda: api.rollback(job, 1, None, copy),
    ):
        with publishing_nothing(copy), pytest.raises(Damaged, match=r"Version 1 .* weights\.safetensors is not as"):
            attempt()
    shutil.rmtree(copy.root / "artifacts")
    with pytest.raises(Damaged, match=r"bundle\.json is missing"):
        fmpipe.score(job, DAYS[0], workspace=copy.root)


def test_a_score_table_of_a_newer_format_is_not_written_to(victim, copy):
    newest = day_file(copy.scores("shop"), DAYS[-1])
    pq.write_table(pq.ParquetFile(newest).read().replace_schema_metadata({"fmpipe.format_version": "2"}), newest)
    with publishing_nothing(copy), pytest.raises(fmpipe.UserError, match="has format 2, newer than"):
        fmpipe.score(victim.site.job, DAYS[0], workspace=copy.root)


def test_a_copy_of_a_workspace_needs_nothing_of_the_original_and_leaves_it_alone(victim, copy, tmp_path):
    original, job = victim.site.workspace.root, victim.site.job
    victim.registry.download(1, tmp_path / "before")  # MLflow now remembers where the original has it
    original.rename(tmp_path / "away")
    try:
        scored = fmpipe.score(job, DAYS[0], version=1, workspace=copy.root)
        trained = fmpipe.train(job, workspace=copy.root)
        assert not original.exists()
    finally:
        shutil.rmtree(original, ignore_errors=True)
        (tmp_path / "away").rename(original)
    assert_same(pd.read_parquet(day_file(scored.path, DAYS[0])), victim.known[1][0])
    client = MlflowClient(copy.sqlite("mlflow.db"))
    for version in (1, trained.version):
        assert client.get_model_version_download_uri("shop", str(version)).startswith(copy.root.as_uri())


def test_the_embedded_store_is_read_as_mlflow_reads_it_also_after_a_deletion(copy, tmp_path):
    registry = Registry(copy, "shop")
    registry.point("champion", 1)
    registry.point("challenger", 2)
    registry.client.delete_model_version("shop", "2")
    assert registry.aliases() == registry.client.get_registered_model("shop").aliases == {"champion": 1}
    with pytest.raises(fmpipe.UserError, match="has no version 2"):
        registry.resolve(2)
    ours = registry.download(registry.resolve(1), tmp_path / "ours")
    theirs = Path(registry.client.download_artifacts(registry.run_of(1), BUNDLE))
    assert [files(ours)[ours / file.name] for file in files(theirs)] == list(files(theirs).values()) != []
    assert Registry(copy, "Shop").aliases() == {}


def _limit_file_size(kilobytes):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024 * kilobytes,) * 2)


@pytest.mark.parametrize("command", ["train", "promote --force --reason x --version 1"])
def test_a_write_that_fails_is_one_message(victim, tmp_path, command):
    site = Site(shutil.copytree(victim.site.folder, tmp_path / "site"), victim.site.prefect)
    Registry(site.workspace, "shop").point("champion", 2)
    with publishing_nothing(site.workspace):
        status, output = site.run(f"{command} --json", partial(_limit_file_size, 64))
    assert (status, len(output.splitlines()), "ulimit -f" in output) == (1, 1, True), output


@pytest.mark.drill
def test_scoring_goes_on_with_a_damaged_prefect_database_and_behind_a_proxy(victim, tmp_path):
    site = Site(shutil.copytree(victim.site.folder, tmp_path / "site"), None)
    (site.workspace.folder("prefect") / "prefect.db").write_bytes(b"x" * 5_000)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = dict.fromkeys(["HTTP_PROXY", "http_proxy"], f"http://127.0.0.1:{closed.getsockname()[1]}")
        status, output = site.run(SCORE, partial(set_environment, **proxy, NO_PROXY="a.test", no_proxy="a.test"))
    assert (status, "Prefect's database was damaged" in output) == (0, True), output


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)

    do_POST = do_GET


@pytest.mark.parametrize(("server", "key"), [("MLflow", "MLFLOW_TRACKING_TOKEN"), ("Prefect", "PREFECT_API_KEY")])
def test_refused_credentials_are_one_message(victim, server, key):
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as refusing:
        threading.Thread(target=refusing.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{refusing.server_port}"
        if server == "MLflow":
            status, output = victim.site.run("train --json", partial(set_environment, MLFLOW_TRACKING_URI=url))
        else:
            status, output = Site(victim.site.folder, f"{url}/api").run("train --json")
        refusing.shutdown()
    assert (status, len(output.splitlines()), key in output) == (1, 1, True), output
