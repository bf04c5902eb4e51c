"""The compose file's own commands, settings and health checks, run natively against a real PostgreSQL."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import duckdb
import httpx
import pandas as pd
import pytest

from fmpipe.scoring.score_table import scored_days
from tests.databases import postgresql
from tests.drills.servers import TODAY, Prefect, free_port, running, until, write_files

DOCKER = Path(__file__).parents[2] / "docker"
SECRET = 'a$b "c" #d'

pytestmark = [
    pytest.mark.drill,
    pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose 2"),
]


def config(**variables):
    variables |= {"PREFECT_PASSWORD": "for-prefect", "FMPIPE_GID": "1234"}
    command = ["docker-compose", "--file", DOCKER / "compose.yaml", "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(
        command, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, text=True, check=False
    )


def test_compose_needs_a_password_publishes_on_loopback_and_checks_every_service():
    variables = {"FMPIPE_JOBS": "/srv/jobs", "FMPIPE_JOB": "job.toml"}
    assert "choose a password" in config(**variables).stderr
    services = json.loads(config(**variables, POSTGRES_PASSWORD="x").stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(service["healthcheck"]["test"] for service in services.values())
    for service in (services["runner"], services["gpu-worker"]):  # rights that the native run below cannot show
        (jobs,) = (volume for volume in service["volumes"] if volume["target"] == "/jobs")
        assert (jobs.get("read_only", False), service["group_add"]) == (False, ["1234"])
    assert services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_services_read_a_database_with_its_secret_train_and_publish(tmp_path, monkeypatch):
    password, job = secrets.token_hex(8) + "@/", write_files(tmp_path)
    job.write_text(job.read_text().replace('retrain = ""', 'retrain = "", train_pool = "gpu"'))
    ports = {usual: str(free_port()) for usual in ("4200", "5000", "5432")}
    source = f'"postgresql://reader:${{SHOP_PASSWORD}}@127.0.0.1:{ports["5432"]}/postgres", table = "log"'
    job.write_text(job.read_text().replace('"log.parquet"', source) + 'output = { publish = "bi.duckdb" }')
    (tmp_path / "secrets.env").write_text(f"SHOP_PASSWORD={SECRET}\n")
    places = {"FMPIPE_JOBS": str(tmp_path), "FMPIPE_JOB": job.name, "FMPIPE_SECRETS": str(tmp_path / "secrets.env")}
    services = json.loads(config(POSTGRES_PASSWORD=password, **places).stdout.replace("$$", "$"))["services"]
    monkeypatch.setenv("TEST_DB_PASSWORD", password)
    with ExitStack() as stack:
        database = stack.enter_context(postgresql(password, int(ports["5432"])))
        for statement in filter(str.strip, (DOCKER / "databases.sql").read_text().split(";")):
            database.sql(statement)
        database.store("log", pd.read_parquet(tmp_path / "log.parquet"))
        database.sql(f"CREATE ROLE reader LOGIN PASSWORD '{SECRET}'; GRANT SELECT ON log TO reader")
        for name in ("prefect", "mlflow", "runner", "gpu-worker"):
            text, own = json.dumps(services[name]).replace(password, "PASSWORD!"), ports | {"8080": str(free_port())}
            text = re.sub(r"0\.0\.0\.0|\b(prefect|mlflow|postgres)(?=:\d)", "127.0.0.1", text)
            text = re.sub(r"\b(4200|5000|5432|8080)\b", lambda port, own=own: own[port[0]], text)
            text = text.replace('"/jobs/', f'"{tmp_path}/').replace("/home/mambauser", str(tmp_path))
            service = json.loads(text.replace("PASSWORD!", password))
            variables = os.environ | service["environment"] | {"PATH": str(Path(sys.executable).parent)}
            stack.enter_context(running(service["command"], tmp_path / f"{name}.log", cwd=tmp_path, env=variables))
            check = {"args": service["healthcheck"]["test"][1:], "env": variables, "capture_output": True}
            until(lambda check=check: not subprocess.run(**check, check=False).returncode)
        prefect = Prefect(ports["4200"], "fmpipe:for-prefect")
        assert httpx.get(f"{prefect.url}/api/admin/version").status_code == 401
        assert "is now the champion" in prefect.artifacts(prefect.run("retrain"))["markdown"]
        prefect.run("daily")
    assert scored_days(tmp_path / "workspace" / "scores" / "shop") == [TODAY]
    with duckdb.connect(tmp_path / "bi.duckdb") as db:
        assert db.execute("SELECT DISTINCT score_date FROM shop_latest").fetchall() == [(TODAY,)]
    assert not (tmp_path / "workspace" / "mlflow.db").exists()
