"""Store a small workspace that the installed fmpipe has made, for `test_releases.py`.

    python -m tests.store_release FOLDER tests/data/release-VERSION.tar.xz

Run it once per release, with that release first on PYTHONPATH, and never replace an archive. An archive has the jobs
that `RELEASES` lists for it, which use what that release added. FOLDER must not exist, and its path is recorded.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from fmpipe.cli.app import app
from tests.logs import ITEMS, START, shop
from tests.purchases import PRODUCTS, purchases
from tests.related import tables

SHARED = """
split = { valid_from = "2024-04-01", test_from = "2024-04-10" }
train = { epochs = 2, ensemble = %d }
promotion = { min_rows = 20 }
schedule = { score = "0 0 29 2 *", retrain = "" }

[model]
name = "%s"
window = 6
embedding_size = 4
deep_sizes = [8]
"""
SEQUENCE = "combination_size = 8\nattention_size = 8\n"
LOG = 'path = "log.parquet", entity = "user", time = "at", id = "id", known_at = "known"'
FEATURES = 'categorical = ["item"], numeric = ["price", "dwell"], multi_valued = ["tags"], outcomes = ["dwell"]'
JOBS = {
    "clicks": f"""
events = {{ {LOG}, sql = "tiers.sql", tables = {{ tiers = "tiers.parquet" }}, timezone = "Europe/Berlin" }}
features = {{ {FEATURES.replace('["item"]', '["item", "tier"]')} }}
target = {{ kind = "binary", column = "clicked" }}
output = {{ reasons = 2 }}
{SHARED % (2, "fm_lstm")}{SEQUENCE}lstm_size = 8
""",
    "moods": f"""
events = {{ {LOG} }}
features = {{ {FEATURES} }}
target = {{ kind = "multiclass", column = "mood", as_of = "event" }}
{SHARED % (1, "fm_llama")}{SEQUENCE}
""",
    "spend": f"""
events = {{ {LOG} }}
features = {{ {FEATURES} }}
target = {{ kind = "regression", aggregate = "sum(price)", horizon = "2 days", active_within = "10 days" }}
{SHARED % (1, "deepfm")}
""",
    "offers": f"""
events = {{ {LOG} }}
features = {{ {FEATURES} }}
target = {{ kind = "binary", column = "clicked" }}
candidates = {{ path = "items.parquet", id = "item", top_k = 2, active_within = "10 days" }}
{SHARED % (1, "flen")}
""",
    "dated": f"""
events = {{ path = "table.csv", time = "at", id = "id" }}
features = {{ categorical = ["item"], numeric = ["price"] }}
target = {{ kind = "regression", column = "dwell" }}
{SHARED % (1, "fm_lstm_reference")}{SEQUENCE}lstm_size = 8
""",
    "plain": f"""
events = {{ path = "table.csv" }}
features = {{ categorical = ["item", "user"], numeric = ["price"] }}
target = {{ kind = "regression", column = "dwell" }}
{(SHARED % (1, "finalmlp")).replace(SHARED.splitlines()[1], "")}
""",
}
TABLES = """
[related.tickets]
path = "tickets.parquet"
on = { user = "client" }
time = "opened"
known_at = "logged"
id = "ticket"
categorical = ["topic"]
numeric = ["minutes"]

[related.plans]
path = "plans.parquet"
on = "user"
since = "since"
categorical = ["plan"]
"""
JOBS |= {
    "amounts": f"""
events = {{ {LOG} }}
features = {{ {FEATURES} }}
target = {{ kind = "regression", aggregate = "sum(price)", horizon = "2 days", quantiles = [0.1, 0.9] }}
rules = {{ lately = {{ value = "avg(price)", over = "10 days" }} }}
output = {{ reasons = 1, publish = "bi.duckdb" }}
{(SHARED % (1, "fm_lstm")).replace("epochs = 2", 'epochs = 2, loss = "tweedie"')}{SEQUENCE}lstm_size = 8
trees = 20
{TABLES}""",
    "cases": f"""
events = {{ {LOG} }}
features = {{ {FEATURES} }}
target = {{ kind = "binary", path = "labels.parquet", time = "cutoff", column = "lapsed", horizon = "2 days" }}
{SHARED % (1, "lightgbm")}trees = 20
""",
    "lists": f"""
events = {{ path = "purchases.parquet", entity = "user", time = "at", id = "id", known_at = "known" }}
features = {{ numeric = ["units"] }}
target = {{ kind = "ranking", item = "product", top_k = 3, horizon = "1 day" }}
related.products = {{ path = "products.parquet", on = "product", categorical = ["aisle"] }}
{SHARED % (1, "fm_llama")}{SEQUENCE}
""",
}
MEMBERS = """
events = {{ path = "log.parquet", entity = "user", time = "at", id = "id", known_at = "known" }}
features = {{ categorical = ["item"], numeric = ["price"], text = ["mood"] }}
population = {{ path = "members.parquet", since = "since", until = "until", fixed = true }}
derived = {{ week = "date_diff('day', population.since, cutoff) % 7" }}
output = {{ percentile = true, holdout = 0.2, guards = "warn", publish = "{0}.duckdb" }}
"""
JOBS |= {
    "exits": f"""{MEMBERS.format("exits")}
target = {{ kind = "survival", of = "population", horizons = ["2 days", "4 days"], lead = "1 day" }}
{SHARED % (1, "fm_lstm")}{SEQUENCE}lstm_size = 8
trees = 20
""",
    "wide": f"""{MEMBERS.format("wide")}
treatment = {{ path = "coupons.parquet", time = "at", control = "control" }}
targets.spend = {{ kind = "regression", aggregate = "coalesce(sum(price), 0)", horizon = "2 days", quantiles = [0.9] }}
targets.buys = {{ kind = "binary", aggregate = "count(*) > 0", horizon = "1 day", for_each = "item", values = 2 }}
{SHARED % (1, "fm_lstm")}{SEQUENCE}lstm_size = 8
trees = 20
""",
}
RELEASES = {
    "0.1.0": ["clicks", "moods", "spend", "offers", "dated", "plain"],
    "0.2.0": ["amounts", "cases", "lists"],
    "0.3.0": ["exits", "wide"],
}
TIERS = """
SELECT source.*, tier FROM source ASOF LEFT JOIN tiers ON source.user = tiers.user AND source."at" > tiers.since
"""


def fmpipe(*arguments):
    done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def write_inputs(jobs):
    random, table = np.random.default_rng(0), shop(users=70, rows=3_000, messy=False).drop(columns="tags")
    shop(users=70, rows=3_000).to_parquet("log.parquet")
    table.to_csv("table.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    since = START + pd.to_timedelta(random.choice(50 * 24, 300, replace=False), unit="h")
    tiers = {"user": random.integers(70, size=300), "since": since, "tier": random.integers(3, size=300)}
    pd.DataFrame(tiers).to_parquet("tiers.parquet")
    ITEMS.to_parquet("items.parquet")
    Path("tiers.sql").write_text(TIERS)
    members = pd.DataFrame({"user": range(400), "since": START + pd.to_timedelta(np.arange(400) - 200, unit="h")})
    members["until"] = START + pd.to_timedelta(random.integers(300, 2_000, 400), unit="h")
    others = {"purchases": purchases(), "products": PRODUCTS, "members": members}
    others["coupons"] = table[["user", "at"]][::50].assign(control=lambda rows: rows["user"] % 2 == 0)
    for name, frame in (tables(users=70) | others).items():
        if any(f'"{name}.parquet"' in JOBS[job] for job in jobs) and not Path(f"{name}.parquet").exists():
            frame.to_parquet(f"{name}.parquet")
    for name in jobs:
        Path(f"{name}.toml").write_text(f'name = "{name}"{JOBS[name]}')


def deploy(job):
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "fmpipe", "serve", f"{job}.toml"], stdout=subprocess.PIPE
    ) as serve:
        assert any(line.startswith(b"Serving") for line in serve.stdout)
        serve.terminate()


def use_workspace(jobs):
    """Returns each command's JSON, by job."""
    results = {}
    if "wide" in jobs:
        fmpipe("forget", "wide.toml", "--entity", "7")
    for name in jobs:
        job, days = f"{name}.toml", ["--date", "2024-04-14", "--until", "2024-04-15"] * (name != "plain")
        results[name] = {"train": fmpipe("train", job), "promote": fmpipe("promote", job, "--force", "--reason", "v1")}
        results[name]["score"] = fmpipe("score", job, *days)
        if days:
            results[name]["monitor"] = fmpipe("monitor", job)
        results[name] |= {"status": fmpipe("status", job), "check": fmpipe("check", job)}
    last = f"{jobs[-1]}.toml"
    results[jobs[-1]]["tune"] = fmpipe("tune", last, "--trials", "2")
    fmpipe("train", last, "--set", "train.seed=1")
    fmpipe("promote", last, "--force", "--reason", "v2")
    fmpipe("rollback", last)
    return results


def record_next_days(jobs):
    """Keep what two more mornings write, which every later release must write too."""
    shutil.copytree("workspace", "continued", ignore=shutil.ignore_patterns("prefect"))
    for name in jobs:
        apart = ["--set", f"output.publish=continued/{name}.duckdb"] * ("publish" in JOBS[name])
        fmpipe("daily", f"{name}.toml", "--date", "2024-04-17", "--workspace", "continued", *apart)
    for part in ("scores", "monitoring"):
        shutil.copytree(f"continued/{part}", f"expected/{part}")


def main(folder, archive):
    folder.mkdir()
    os.chdir(folder)
    jobs = RELEASES[archive.name.removeprefix("release-").removesuffix(".tar.xz")]
    write_inputs(jobs)
    deploy(jobs[0])
    Path("results.json").write_text(json.dumps(use_workspace(jobs)))
    record_next_days(jobs)
    left_out = (
        "./continued",
        "./workspace/prefect/ui",
        "./workspace/logs",
        "./workspace/cache",
        "./workspace/password",
    )
    with tarfile.open(archive, "x:xz", preset=9) as tar:
        tar.add(".", filter=lambda entry: None if entry.name in left_out or "__pycache__" in entry.name else entry)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
