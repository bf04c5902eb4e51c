"""Settings that Prefect, MLflow, AWS and containers define mean to fmpipe what they mean to them."""

import asyncio
import os
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import mlflow
import pyarrow.parquet as pq
import pytest
from prefect.server.schemas.schedules import CronSchedule

from fmpipe.job.days import last_scheduled_time
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.storage import s3
from fmpipe.storage.workspace import Workspace
from tests.logs import job_over
from tests.processes import needs_small_disks
from tests.trained import NEXT, WEEK

FIELDS = [
    ["0", "30", "5/20", "*/30"],
    ["2", "3", "22-2", "23/2", "*"],
    ["*", "*", "*/2", "1", "L", "LW", "5-5", "?"],
    ["*", "*", "*", "3,10"],
    ["*", "*", "1", "*/2", "1/2", "FRI-SUN", "5L", "L5", "1#2", "7", "R"],
]


@pytest.mark.parametrize("seed", range(3))
def test_a_cron_line_is_accepted_and_read_as_prefects_scheduler_does(tmp_path, seed):
    draw, compared = random.Random(seed), 0
    for line in (" ".join(map(draw.choice, FIELDS)) for _ in range(60)):
        changes = {"schedule": {"score": line, "timezone": "Europe/Berlin"}}
        now = draw.choice([datetime(2024, 3, 31, tzinfo=UTC), datetime(2024, 10, 27, tzinfo=UTC)])
        try:
            schedule = CronSchedule(cron=line, timezone="Europe/Berlin")
            first, second, third = (
                datetime.fromtimestamp(t.timestamp(), UTC) for t in asyncio.run(schedule.get_dates(3, now))
            )
        except ValueError:
            with pytest.raises(ValueError, match="is not a cron line"):
                job_over(tmp_path, None, changes)
            continue
        job, compared = job_over(tmp_path, None, changes), compared + 1
        for earlier, later in [(first, second), (second, third)]:
            assert last_scheduled_time(job, later - timedelta(seconds=1)) == earlier, line
    assert 20 < compared < 60


@pytest.mark.drill
def test_versions_go_to_the_registry_uri_and_a_database_elsewhere_warns_of_local_artifacts(operated, monkeypatch):
    other = Workspace(operated.folder).sqlite("registry.db")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", other)
    trained = train(job := operated.job(), operated.space)
    assert (trained.version, "only this host may see" in " ".join(trained.warnings)) == (1, True)
    promote(job, operated.space, forced_because="a test")
    assert score(job, operated.space, NEXT).version == 1
    assert mlflow.MlflowClient(other, other).get_registered_model("shop").aliases == {"champion": 1, "challenger": 1}


def test_a_models_signature_names_the_columns_of_its_scores(operated):
    folder = operated.space.root / "artifacts" / "shop" / operated.registry.run_of(1) / "artifacts" / "model"
    outputs = mlflow.models.Model.load(folder).signature.outputs
    written = pq.read_schema(operated.table / f"score_date={WEEK[0]}" / "scores.parquet")
    assert outputs.input_names() == written.names
    assert outputs.input_dict()["score"].type.name == str(written.field("score").type)


def test_aws_region_is_used(monkeypatch):
    for name, value in {"REGION": "eu-north-1", "ACCESS_KEY_ID": "x", "SECRET_ACCESS_KEY": "x"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    with s3.connected("s3://bucket") as filesystem:
        assert filesystem.s3.meta.region_name == "eu-north-1"


def python(code, prefix=(), **variables):
    kept = {name: value for name, value in os.environ.items() if name not in ("PREFECT_HOME", "OMP_NUM_THREADS")}
    command = [*prefix, sys.executable, "-c", code]
    return subprocess.check_output(command, env=kept | variables, text=True, cwd=Path(__file__).parents[1]).strip()


def test_the_command_line_keeps_the_users_prefect_profile(tmp_path):
    (tmp_path / ".prefect").mkdir()
    (tmp_path / ".prefect/profiles.toml").write_text(
        'active = "x"\n[profiles.x]\nPREFECT_API_URL = "http://127.0.0.1:1/api"'
    )
    code = f"""from fmpipe.cli import session
session._configure_libraries(session.Workspace.at({str(tmp_path)!r}))
from prefect.settings import get_current_settings
print(get_current_settings().api.url)"""
    assert python(code, HOME=str(tmp_path)) == "http://127.0.0.1:1/api"


@needs_small_disks
def test_torch_keeps_within_a_containers_cpu_limit():
    limit = 'mount -t tmpfs none /sys/fs/cgroup && echo "100000 100000" > /sys/fs/cgroup/cpu.max && exec "$@"'
    code = """import torch
from fmpipe.inference.devices import limit_threads
torch.set_num_threads(8); limit_threads(); print(torch.get_num_threads())"""
    assert python(code, ["unshare", "--map-root-user", "--mount", "sh", "-c", limit, "-"]) == "1"
