"""The benchmarks take long, so only a drill runs one. A renamed function must not break the others unnoticed."""

import ast
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest

from tests.orders import LOG


@pytest.mark.parametrize("script", sorted(Path(__file__).parents[1].glob("benchmarks/*.py")), ids=lambda p: p.name)
def test_what_a_benchmark_imports_from_fmpipe_exists(script):
    missing = [
        f"{node.module}.{alias.name}"
        for node in ast.walk(ast.parse(script.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fmpipe")
        for alias in node.names
        if not exists(node.module, alias.name)
    ]
    assert missing == []


@pytest.mark.drill
def test_the_benchmark_of_the_guards_counts_real_days_and_faults(tmp_path):
    LOG.to_parquet(tmp_path / "log.parquet")
    (job := tmp_path / "job.toml").write_text(
        'name = "shop"\nevents = { path = "log.parquet", entity = "user", time = "at" }\nfeatures.numeric = "price"\n'
        'target = { kind = "binary", column = "clicked" }'
    )
    script = Path(__file__).parents[1] / "benchmarks/guards.py"
    printed = subprocess.check_output([sys.executable, script, job, "--days=20", "--faults=8"], text=True)
    assert "0 of 20 real days" in printed
    outcomes = ast.literal_eval(printed.rpartition("shop: ")[2])
    assert sum(outcomes.values()) == 8
    assert outcomes["caught"] > 0


def exists(module, name):
    with suppress(ImportError):
        return hasattr(import_module(module), name) or bool(import_module(f"{module}.{name}"))
    return False
