import json
import os
import shutil
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fmpipe.runtime.process import tune_memory
from fmpipe.storage.workspace import Workspace

tune_memory()

_DRAWN = {}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked `drill_after(n)`, the cases after the first n are drills."""
    cases = Counter()
    for item in items:
        if (mark := item.get_closest_marker("drill_after")) and not item.get_closest_marker("drill"):
            cases[item.function] += 1
            if cases[item.function] > mark.args[0]:
                item.add_marker("drill")


@pytest.fixture(autouse=True)
def _charts(request, monkeypatch):
    """A chart takes a quarter of a second, so each is drawn once, and again only by the tests marked `charts`."""
    from fmpipe.reports import page

    def once(chart, draw=page._drawn):
        if chart.title not in _DRAWN:
            _DRAWN[chart.title] = draw(chart)
        return _DRAWN[chart.title]

    if not (request.node.get_closest_marker("charts") or request.path.parent.name == "drills"):
        monkeypatch.setattr(page, "_drawn", once)


@pytest.fixture(scope="session", autouse=True)
def _own_servers(tmp_path_factory):
    """No test may reach a server, or read settings, that belong to whoever runs it."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "MLFLOW_", "FMPIPE_"))]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    from fmpipe.runtime import process

    process.switch_off_telemetry()
    yield
    if stages := sys.modules.get("tests.stages"):
        stages.OPEN.close()


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """One for all tests that run flows, since each new one starts a Prefect server. Jobs differ by name."""
    return tmp_path_factory.mktemp("work space")


@pytest.fixture(scope="session")
def space(workspace):
    """The same workspace, for the pipeline's own functions, which need no Prefect server."""
    return Workspace(workspace)


@pytest.fixture
def hook():
    """A webhook on loopback. Set its `status` to make it fail."""

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.messages += [message] * (server.status == 200)
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.status = 200
        server.messages, server.url = [], f"http://127.0.0.1:{server.server_port}/secret"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def operated(tmp_path_factory):
    from tests.trained import copy_of_trained

    return copy_of_trained(tmp_path_factory)


@pytest.fixture(scope="session")
def postgres():
    from tests.databases import postgresql

    with postgresql() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_DB_PASSWORD", server.password)
        yield server


@pytest.fixture(scope="session", autouse=True)
def _one_new_store(tmp_path_factory):
    """MLflow takes seconds to create its tables, so each new workspace after the first gets a copy of those."""
    from fmpipe.registry import embedded, store

    empty = Workspace(tmp_path_factory.mktemp("store"))

    def prepare(workspace):
        if not (workspace.root / embedded.DATABASE).exists():
            embedded.prepare_embedded(empty)
            shutil.copy(empty.root / embedded.DATABASE, workspace.root)
        embedded.prepare_embedded(workspace)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "prepare_embedded", prepare)
        yield
