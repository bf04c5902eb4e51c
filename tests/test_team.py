"""A team's jobs: environments, variables, several jobs in one command, trials and runs without Prefect."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import fmpipe
from fmpipe.cli.app import app
from fmpipe.pipeline.shared_read import shared_read
from fmpipe.storage.workspace import Workspace
from tests.logs import shop

JOB = """
name = "{name}"
events = {{ path = "${{DATA}}/log.csv", entity = "user", time = "at", id = "id", known_at = "known" }}
features = {{ categorical = ["item"], numeric = ["price"] }}
target = {{ kind = "binary", column = "clicked" }}
model = {{ name = "lightgbm" }}

[env.production]
events.path = "lake/log.csv"
output = {{ publish = "postgresql://me:${{SECRET}}@localhost/db", table = "${{SCHEMA}}.scores" }}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    shop(users=100).to_csv(tmp_path / "data/log.csv", index=False)
    for name in ("one", "two"):
        (tmp_path / f"{name}.toml").write_text(JOB.format(name=name))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATA", "data")
    return tmp_path


def command(line):
    done = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout or "null"), done.stderr


def test_an_environment_changes_only_its_keys_and_a_password_stays_a_variable(folder, monkeypatch):
    assert fmpipe.load_job("one.toml").events.path == folder / "data/log.csv"
    for name, value in {"FMPIPE_ENV": "production", "SCHEMA": "ml", "SECRET": "hush"}.items():
        monkeypatch.setenv(name, value)
    job = fmpipe.load_job("one.toml", {"train.seed": 3})
    assert (job.events.path, job.events.entity, job.output.table) == (folder / "lake/log.csv", ["user"], "ml.scores")
    assert "hush" not in job.model_dump_json()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check one.toml --env prod", "Choose from: production"),
        ("check one.toml --env production", "output.table: the environment variable SCHEMA is not set"),
        ("check one.toml --no-data --set derived.x=1+", "derived.x"),
        ("train one.toml --no-prefect --set resources.dask=2", "resources.dask needs Prefect"),
    ],
)
def test_a_mistake_is_named(line, message):
    status, _, printed = command(line)
    assert status == 2
    assert message in printed


def test_a_check_without_data_needs_no_file_and_no_variable_and_covers_every_environment(folder, monkeypatch):
    monkeypatch.delenv("DATA")
    (folder / "two.toml").write_text(JOB.format(name="two") + "train.epoch = 1\n")
    status, found, _ = command("check one.toml two.toml --no-data")
    assert status == 2
    assert found["jobs"]["one"]["environments"] == ["production"]
    assert "In [env.production]" in found["jobs"]["two"]["error"]
    assert not (folder / "workspace").exists()


@pytest.mark.drill
def test_a_failing_job_stops_no_other_and_no_prefect_starts_no_server(folder):
    assert command("run two.toml --no-prefect --date 2024-04-15")[0] == 0
    status, found, _ = command("daily one.toml gone.toml two.toml --no-prefect --date 2024-04-16")
    assert status == 2
    assert list(found["jobs"]) == ["one", "gone.toml", "two"]
    assert "no champion" in found["jobs"]["one"]["error"]
    assert found["jobs"]["two"]["dates"] == ["2024-04-16"]
    assert not (folder / "workspace/prefect").exists()
    assert command("status one.toml two.toml --check")[0] == 1


def test_a_trial_has_a_share_of_the_entities_and_registers_nothing():
    whole, part = (command(f"check one.toml {flag}")[1]["rows"] for flag in ("", "--sample 0.5"))
    status, trial, _ = command("train one.toml --sample 0.5 --no-prefect")
    assert (status, trial["version"], trial["rows"]) == (0, None, part)
    assert 0.25 < part["train"] / whole["train"] < 0.75
    assert command("status one.toml")[1]["challenger"] is None


def test_a_mistyped_day_is_refused_once_for_all_jobs():
    status, found, errors = command("daily one.toml two.toml --no-prefect --date 2024-13-01")
    assert (status, found, errors.count("2024-13-01")) == (2, None, 1)


@pytest.mark.drill
def test_a_time_budget_ends_training_and_keeps_a_model():
    keys = {"model.name": "fm_lstm", "train": {"epochs": 500, "patience": 500, "minutes": 1e-6}}
    model = fmpipe.fit(fmpipe.load_job("one.toml", keys))
    assert model.predict()["score"].between(0, 1).all()
    assert model._bundle.manifest.best_epoch < 1


@pytest.mark.drill
def test_jobs_share_one_read_of_a_table_and_score_as_they_do_alone(folder, postgres):
    log = shop(users=100, messy=False)
    postgres.store("shared_log", log.assign(cost=log["price"] * 2))
    for name, number in (("one", "price"), ("two", "cost")):
        text = JOB.format(name=name).replace('"${DATA}/log.csv"', f'"{postgres.url()}", table = "shared_log"')
        (folder / f"{name}.toml").write_text(text.replace('"price"', f'"{number}"'))
        assert command(f"run {name}.toml --no-prefect --date 2024-04-15")[0] == 0

    def scans(jobs, workspace):
        before = postgres.log.stat().st_size
        assert command(f"daily {jobs} --no-prefect --date 2024-04-16 --workspace {workspace}")[0] == 0
        return postgres.log.read_bytes()[before:].count(b'FROM "shared_log" GROUP BY')

    shutil.copytree("workspace", "apart")
    alone = scans("one.toml", "apart")
    assert scans("one.toml two.toml", "workspace") == scans("two.toml", "apart") == alone > 0
    for name in ("one", "two"):
        day = f"scores/{name}/score_date=2024-04-16/scores.parquet"
        assert pq.read_table(f"workspace/{day}").equals(pq.read_table(f"apart/{day}"))

    one, two = fmpipe.load_job("one.toml"), fmpipe.load_job("two.toml", {"schedule.full_read_days": 2})
    with shared_read([one, two], Workspace.at("workspace")) as stores:
        assert stores["one"].snapshot.copies.full_read_days == 2

    assert list(folder.glob("workspace/cache/.shared/**/*.parquet"))
    assert command(f"forget two.toml --entity {log['user'][0]}")[0] == 0
    assert not list(folder.glob("workspace/cache/**/*.parquet"))

    postgres.sql("ALTER TABLE shared_log DROP COLUMN cost")
    _, found, _ = command("daily two.toml one.toml --no-prefect --date 2024-04-17")
    assert "needs the column 'cost'" in found["jobs"]["two"]["error"]
    assert found["jobs"]["one"]["dates"] == ["2024-04-17"]
