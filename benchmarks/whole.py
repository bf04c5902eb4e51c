"""The last row of the speed table: `fmpipe train` as a whole process, on a new workspace."""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fmpipe import demo
from fmpipe.storage.workspace import Workspace

AS_FLIGHTS_LATE = ["--set", "train={}", "--set", "events.timezone=UTC"]


def seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="by default flights_late")
    parser.add_argument("--rival", help="a command to time beside it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        job = [arguments.job] if arguments.job else [str(demo.write_files(Workspace.at(folder))), *AS_FLIGHTS_LATE]
        ours = seconds([sys.executable, "-m", "fmpipe", "train", *job, "--workspace", folder])
    theirs = arguments.rival and seconds(shlex.split(arguments.rival))
    against = f"rival {theirs:.0f} s | {theirs / ours:.2f}" if theirs else "|"
    print(f"| `fmpipe train` on `{Path(arguments.job or 'flights_late').stem}` | {ours:.0f} s | {against} | |")


if __name__ == "__main__":
    main()
