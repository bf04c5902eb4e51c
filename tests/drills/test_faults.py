"""Kills, races and faults of the machine, with commands in processes of their own."""

import json
import resource
import shutil
import socket
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from fmpipe.features.arrays import Arrays
from fmpipe.registry import champion_history
from fmpipe.registry.store import Registry
from tests.kills import SCORE, Victim
from tests.processes import FORKS, Site, needs_small_disks, one_server, set_environment, small_disk
from tests.trained import publishing_nothing

pytestmark = pytest.mark.drill


@pytest.fixture(scope="module")
def victim(workspace, tmp_path_factory):
    with one_server(workspace) as prefect:
        yield Victim(Site.new(tmp_path_factory.mktemp("site"), prefect))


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


def _limit_file_size(kilobytes):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024 * kilobytes,) * 2)


@pytest.mark.parametrize("command", ["train", "promote --force --reason x --version 1"])
def test_a_write_that_fails_is_one_message(victim, tmp_path, command):
    site = Site(shutil.copytree(victim.site.folder, tmp_path / "site"), victim.site.prefect)
    Registry(site.workspace, "shop").point("champion", 2)
    with publishing_nothing(site.workspace):
        status, output = site.run(f"{command} --json", partial(_limit_file_size, 64))
    assert (status, len(output.splitlines()), "ulimit -f" in output) == (1, 1, True), output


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
