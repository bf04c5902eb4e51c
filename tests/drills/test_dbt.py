"""The manual's recipe for dbt and Airflow, with the real ones. Each is installed in an environment of its own."""

import os
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from tests.logs import DAYS, START, shop
from tests.test_manual import blocks

pytestmark = pytest.mark.drill

TOOLS = {
    "dbt": ["dbt-duckdb==1.12.0", "dbt-core==1.11.17"],  # later ones download a parser while they install
    "airflow": ["apache-airflow-core==3.3.2"],
}
SETTINGS = {"DO_NOT_TRACK": "true", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
PROJECT = {
    "dbt_project.yml": "{name: shop, profile: shop}",
    "profiles.yml": "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}",
    "models/orders.sql": "{{ config(materialized='table') }} select * from 'orders.parquet'",
    "models/at_risk.sql": "{{ config(materialized='table') }} select * from {{ source('ml', 'lapse_latest') }}",
    "snapshots/plans.sql": """{% snapshot plans %}
        {{ config(unique_key='customer', strategy='timestamp', updated_at='updated_at') }}
        select * from 'plans.parquet' {% endsnapshot %}""",
}


@pytest.fixture
def run(tmp_path):
    """Runs a command in the project's folder, with the tools on the PATH."""
    for name, packages in TOOLS.items():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / name], check=True)
        pip = [sys.executable, "-m", "pip", "--python", tmp_path / name / "bin/python"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", *packages], check=True)
    path = [*(tmp_path / name / "bin" for name in TOOLS), Path(sys.executable).parent, os.environ["PATH"]]
    variables = (
        os.environ | SETTINGS | {"PATH": os.pathsep.join(map(str, path)), "AIRFLOW_HOME": str(tmp_path / "shop")}
    )

    def run(command, status=0):
        options = {"cwd": tmp_path / "shop", "env": variables, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command.split(), text=True, check=False, timeout=240, **options)
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


def test_airflow_scores_between_two_dbt_builds_and_does_not_retry_a_bad_job(tmp_path, run):
    folder, day = tmp_path / "shop", START.date() + timedelta(DAYS)
    named = ((re.match(r"# (\S+\.\w+)\n", text), text) for _, text in blocks("docs/warehouses.md"))
    for name, text in (PROJECT | {name[1]: text for name, text in named if name}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("/srv/shop", str(folder)))
    orders = shop(users=150, messy=False).rename(columns={"user": "customer", "at": "ordered_at", "price": "amount"})
    orders[["customer", "ordered_at", "amount"]].to_parquet(folder / "orders.parquet")
    plans = pd.DataFrame({"customer": range(150), "plan": "basic", "updated_at": START})
    for changed in (0, 50):
        plans.loc[plans["customer"] < changed, ["plan", "updated_at"]] = ["plus", START + timedelta(10)]
        plans.to_parquet(folder / "plans.parquet")
        run("dbt build --exclude source:ml+")
    quick = "--set model.name=lr --set train.epochs=2 --set promotion.margin=-0.9 --set promotion.confidence=0"
    run(f"fmpipe run lapse.toml --date {day - timedelta(1)} {quick}")

    run("airflow db migrate")
    run(f"airflow dags test lapse {day}")
    with duckdb.connect(folder / "shop.duckdb") as db:
        assert db.execute("SELECT DISTINCT score_date FROM at_risk WHERE score > 0").fetchall() == [(day,)]
        assert db.execute("SELECT count(dbt_valid_to) FROM plans").fetchall() == [(50,)]

    run(f"fmpipe daily lapse.toml --date {day + timedelta(5)} --set schedule.retries=0", status=1)
    (folder / "lapse.toml").write_text("name = 1")
    assert "AirflowFailException" in run(f"airflow dags test lapse {day}", status=1)  # a retry would time out
