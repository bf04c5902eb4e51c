"""Which libraries a command imports, and when. `benchmarks/answers.py` measures the time that this saves."""

import json
import subprocess
import sys

import pytest

import fmpipe
from fmpipe.pipeline.train import train
from tests.processes import Site

RUN_COMMANDS = """
import json, sys
from typer.testing import CliRunner
from fmpipe.cli.app import app

print(json.dumps([[CliRunner().invoke(app, line.split()).exit_code for line in sys.argv[1:]], list(sys.modules)]))
"""
SCORE_TWICE = """
import json, os, sys
import fmpipe
from fmpipe.runtime.process import tune_memory

def note_server(event, arguments):
    if event == "subprocess.Popen" and "fmpipe.flows.server.embedded" in arguments[1]:
        before_server.extend(sys.modules)

tune_memory()
before_server = []
sys.addaudithook(note_server)
fmpipe.score("job.toml", version=1)
print("ASKED", file=sys.stderr)
os.environ["PREFECT_LOGGING_LEVEL"] = "INFO"
fmpipe.score("job.toml", version=1)
print(json.dumps([before_server, list(sys.modules)]))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site.new(tmp_path_factory.mktemp("site"), None)
    train(fmpipe.load_job(site.job), site.workspace)
    return site


def python(site, code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=site.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_status_check_init_and_refusals_import_no_torch_and_no_server_library(site):
    commands = {"status job.toml": 0, "check job.toml": 0, "init log.parquet": 0}
    mistakes = ["train.epoch=1", "model.name=fm_lsmt", "model.fm_llama.attention_size=7", "features.numeric=prize"]
    commands |= {f"{verb} job.toml --set {key}": 2 for verb in ("train", "run", "compare", "tune") for key in mistakes}
    verbs = ("score", "promote", "daily", "monitor", "rollback", "serve", "join", "status", "check")
    commands |= {f"{verb} job.toml --set {mistakes[0]}": 2 for verb in verbs}
    (statuses, modules), _ = python(site, RUN_COMMANDS, *commands)
    assert statuses == list(commands.values())
    assert not {"torch", "mlflow", "prefect"} & set(modules)


@pytest.mark.drill
def test_scoring_starts_its_server_first_imports_only_what_it_needs_and_logs_only_when_asked(site):
    (before_server, modules), printed = python(site, SCORE_TWICE)
    assert ("fmpipe.api" in before_server, {"torch", "prefect"} & set(before_server)) == (True, set())
    assert ("torch" in modules, {"torchmetrics", "matplotlib", "optuna", "mlflow"} & set(modules)) == (True, set())
    quiet, asked = printed.split("ASKED")
    (warning,) = quiet.splitlines()  # the refit has learned from the log's last day
    assert ("too good to judge" in warning, "| INFO" in asked) == (True, True)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("fmpipe.cli.app", "torch pydantic duckdb prefect mlflow"), ("fmpipe.training.launch", "duckdb prefect mlflow")],
)
def test_a_module_imports_no_library_that_it_can_do_without(site, module, unwanted):
    modules, _ = python(site, f"import json, sys, {module}; print(json.dumps(list(sys.modules)))")
    assert not set(unwanted.split()) & set(modules)
