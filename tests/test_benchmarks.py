"""No test runs the benchmarks, so this one keeps a renamed function from breaking them unnoticed."""

import ast
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest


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


def exists(module, name):
    with suppress(ImportError):
        return hasattr(import_module(module), name) or bool(import_module(f"{module}.{name}"))
    return False
