"""The files of a bundle: their format version and their checksums."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmpipe.runtime.errors import Damaged, UserError

FORMAT_VERSION = 3
VERSION_FILE = "version.txt"
"""Added to a bundle once the registry has given it a number."""


WEIGHTS_FILE, _CHECKSUMS = "weights.safetensors", "SHA256SUMS"


def tree_file(name: str) -> str:
    return f"{name}.lightgbm.txt"


def seal(folder: Path) -> None:
    """Write the checksums of a bundle's files."""
    (folder / _CHECKSUMS).write_bytes(b"".join(_checksum(folder / name) for name in _files(folder)))


def verify(folder: Path, name: str) -> None:
    """Refuse a bundle whose files are missing, changed, or of a newer format. `name` is for the message."""
    names = ["bundle.json"]
    with suppress(OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        names = _files(folder)
    sums = folder / _CHECKSUMS
    for file in (folder / each for each in names):
        if not file.is_file() or (sums.exists() and _checksum(file) not in sums.read_bytes()):
            raise Damaged(
                f"{name} is damaged: {file.name} is {'not as it was registered' if file.exists() else 'missing'}. "
                "Restore its artifacts from a backup, or use another version: `fmpipe rollback` goes back to an "
                "earlier one, and `fmpipe train` with `fmpipe promote --force` makes a new one."
            )


def stored_manifest(folder: Path) -> dict[str, Any]:
    stored = json.loads((folder / "bundle.json").read_bytes())
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"The model has format {stored['format_version']}, and this fmpipe reads up to {FORMAT_VERSION}. "
            "Upgrade fmpipe."
        )
    return stored


def _files(folder: Path) -> list[str]:
    stored = stored_manifest(folder)
    weights = [WEIGHTS_FILE] * ("network" in stored.get("weights", ["network"]))
    return ["bundle.json", *weights, "profile.json", *map(tree_file, stored.get("tree_rounds", []))]


def _checksum(file: Path) -> bytes:
    """Return the file's line as `sha256sum` writes it."""
    with file.open("rb") as content:
        return f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {file.name}\n".encode()
