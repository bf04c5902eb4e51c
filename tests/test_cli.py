"""The commands, as a shell runs them."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from fmpipe.cli.app import app
from fmpipe.models.catalog import CATALOG
from tests.logs import shop
from tests.processes import one_server

JOB = """
name = "shop"
events = { path = "log.csv", entity = "user", time = "at", id = "id", known_at = "known" }
features = { categorical = ["item"], numeric = ["price"] }
target = { kind = "binary", column = "clicked" }
train = { epochs = 3, ensemble = 1 }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shop().assign(always="yes").to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "job.toml").write_text(JOB)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def in_a_process(*arguments):
    return subprocess.run([sys.executable, "-m", "fmpipe", *arguments], capture_output=True, text=True, check=False)


def test_run_prints_one_json_object_and_the_other_commands_see_its_work(folder):
    done = in_a_process("run", "job.toml", "--date", "2024-04-15", "--until", "2024-04-16", "--json")
    assert (done.returncode, done.stderr.count("Warning"), "too good to judge" in done.stderr) == (0, 1, True), (
        done.stderr
    )
    result = json.loads(done.stdout)
    assert set(result["train"]) >= {"version", "model", "rows", "metrics", "epochs", "seconds"}
    assert (result["promote"]["champion"], result["score"]["dates"]) == (1, ["2024-04-15", "2024-04-16"])
    assert "2024-04-16" in CliRunner().invoke(app, ["status", "job.toml"]).stdout
    assert CliRunner().invoke(app, ["status", "job.toml", "--check"]).exit_code == 1
    assert "earlier champions that still exist are: none" in CliRunner().invoke(app, ["rollback", "job.toml"]).stderr
    assert "no version 7" in CliRunner().invoke(app, ["score", "job.toml", "--version", "7"]).stderr
    assert sorted(path.name for path in folder.iterdir()) == ["job.toml", "log.csv", "workspace"]


@pytest.mark.drill
def test_a_mistake_found_inside_a_flow_is_one_plain_message(workspace, monkeypatch):
    with one_server(workspace) as prefect:
        monkeypatch.setenv("PREFECT_API_URL", prefect)
        done = in_a_process("train", "job.toml", "--set", "target.column=always")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert "only one class" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nothing.toml", "Cannot read the job file nothing.toml"),
        ("train job.toml --set events.path=gone.csv", "no data file at"),
        ("run job.toml --set train.epoch=1", "Did you mean 'epochs'?"),
        ("train job.toml --set features.numeric=prize", "Did you mean 'price'?"),
        ("check job.toml --set target.column=always", "only one class"),
        ("score job.toml --date 2024-04-15", "has no champion"),
        ("score job.toml --date 15.4.2024", "YYYY-MM-DD"),
        ("compare job.toml --models lr,fm dcnv3", "Did you mean 'dcn"),
        ("daily job.toml", "has no champion"),
        ("serve job.toml --set schedule.score=daily", "not a cron line"),
        ("promote job.toml", "has no challenger"),
        ("promote job.toml --force", "--force and --reason go together"),
    ],
)
def test_a_mistake_exits_2_with_one_message_before_prefect_starts(folder, arguments, message):
    done = CliRunner().invoke(app, arguments.split())
    assert (done.exit_code, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert not (folder / "workspace" / "prefect").exists()


def test_a_workspace_is_stamped_and_a_newer_one_is_refused(folder):
    assert CliRunner().invoke(app, ["check", "job.toml", "--set", "features.summaries=false"]).exit_code == 0
    (folder / "workspace" / "fmpipe-format.1").rename(folder / "workspace" / "fmpipe-format.2")
    assert "newer fmpipe" in CliRunner().invoke(app, ["status", "job.toml"]).stderr


def test_check_shows_fields_and_splits_and_warns_of_leaks():
    leaky = ["--set", "target.kind=multiclass", "--set", "target.column=mood", "--set", "features.numeric=dwell"]
    done = CliRunner().invoke(app, ["check", "job.toml", *leaky])
    assert (done.exit_code, "query and history" in done.stdout, " train, " in done.stdout) == (0, True, True)
    assert "'dwell' alone predicts the label" in done.stderr


def test_models_lists_the_catalog_with_its_settings():
    listed = json.loads(CliRunner().invoke(app, ["models", "--json"]).stdout)["models"]
    assert [entry["name"] for entry in listed if entry["about"]] == [*CATALOG, "lightgbm"]
    assert "cin_sizes=[16,16]" in CliRunner().invoke(app, ["models"]).stdout
