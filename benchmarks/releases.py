"""Installing this checkout beside an earlier commit, so that a benchmark can run both."""

import compileall
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def install(checkout: Path, folder: Path) -> Path:
    """Copy a checkout's code into `folder` as an installation has it."""
    shutil.copytree(checkout / "fmpipe", folder / "fmpipe")
    for part in ("flows", "sql"):
        shutil.copytree(checkout / part, folder / "fmpipe" / part)
    compileall.compile_dir(folder, quiet=1)
    return folder


def install_both(folder: Path, commit: str) -> tuple[Path, Path]:
    """Return installations of this checkout and of `commit`."""
    subprocess.run(["git", "archive", "--output", folder / "old.tar", commit], cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "old.tar", folder / "checkout", filter="data")
    return install(ROOT, folder / "new"), install(folder / "checkout", folder / "old")
