"""Wall time of whole commands on examples/click.toml, beside those of an earlier commit.

    python benchmarks/startup.py [COMMIT]

Both use this environment's libraries, and each has a workspace in which it has trained and scored once.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT, FIRST_RELEASE = Path(__file__).parents[1], "1243013"
COMMANDS, ROUNDS = ("status", "check", "score"), 5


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


def seconds(site: Path, command: str, job: Path) -> float:
    began = time.perf_counter()
    arguments = [sys.executable, "-m", "fmpipe", command, str(job)]
    subprocess.run(arguments, cwd=site, env=os.environ | {"PYTHONPATH": str(site)}, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit", nargs="?", default=FIRST_RELEASE, help="default: the first release")
    commit = parser.parse_args().commit
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sites = install_both(folder, commit)
        job = shutil.copytree(ROOT / "examples", folder / "examples") / "click.toml"
        subprocess.run([sys.executable, job.with_name("make_data.py")], check=True, capture_output=True)
        for site in sites:
            seconds(site, "run", job)
        print(f"| Command | Now | At {commit} | Ratio |\n|---|---|---|---|")
        for command in COMMANDS:
            # They take turns, so that a busy moment meets both. The first round warms up.
            rounds = [[seconds(site, command, job) for site in sites] for _ in range(ROUNDS + 1)]
            new, old = (statistics.median(own) for own in zip(*rounds[1:], strict=True))
            print(f"| `{command}` | {new:.1f} s | {old:.1f} s | {new / old:.2f} |", flush=True)


if __name__ == "__main__":
    main()
