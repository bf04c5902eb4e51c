"""Replacing a file so that it is either complete or absent, even after a power cut."""

import os
from pathlib import Path


def flush(file: Path) -> None:
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())


def put_in_place(draft: Path, target: Path) -> None:
    flush(draft)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(target)
