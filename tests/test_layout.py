"""What must follow the folders when code moves."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = {"fmpipe": "fmpipe", "flows": "fmpipe/flows", "sql": "fmpipe/sql"}
"""Where each folder of the checkout lies once it is installed."""


def test_every_folder_with_code_is_a_package_of_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        Path(installed, file.parent.relative_to(ROOT / folder)).as_posix().replace("/", ".")
        for folder, installed in FOLDERS.items()
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".sql")
    }
    assert set(listed) == found


def test_a_change_to_any_folder_of_python_or_sql_changes_the_cache_key(tmp_path):
    for folder, installed in FOLDERS.items():
        shutil.copytree(ROOT / folder, tmp_path / installed, ignore=shutil.ignore_patterns("__pycache__"))

    def key():
        code = "from fmpipe.storage.cache import key_of; print(key_of())"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    keys = [key()]
    assert key() == keys[0]
    for name in ("features/encoder.py", "sql/queries/queries.sql"):
        with (tmp_path / "fmpipe" / name).open("a") as file:
            file.write("\n")
        keys.append(key())
    assert len(set(keys)) == 3
