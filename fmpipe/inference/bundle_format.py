"""The files of a bundle: their format version, upgrading older ones, and their checksums."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.terms import command

FORMAT_VERSION = 4
VERSION_FILE = "version.txt"
"""Added to a bundle once the registry has given it a number."""


WEIGHTS_FILE, _CHECKSUMS = "weights.safetensors", "SHA256SUMS"


VALIDATED = "validated"


def validated_in(folder: Path) -> Path:
    """Return the folder of a bundle's model that has not learned from the valid and test splits."""
    return folder / VALIDATED if (folder / VALIDATED).is_dir() else folder


def tree_file(name: str) -> str:
    return f"{name}.lightgbm.txt"


def seal(folder: Path) -> None:
    """Write the checksums of a bundle's files."""
    (folder / _CHECKSUMS).write_bytes(b"".join(_checksum(folder, name) for name in _files(folder)))


def verify(folder: Path, name: str) -> None:
    """Refuse a bundle whose files are missing, changed, or of a newer format. `name` is for the message."""
    names = ["bundle.json"]
    with suppress(OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        names = _files(folder)
    sums = folder / _CHECKSUMS
    for own, file in ((own, folder / own) for own in names):
        if not file.is_file() or (sums.exists() and _checksum(folder, own) not in sums.read_bytes()):
            raise Damaged(
                f"{name} is damaged: {file.name} is {'not as it was registered' if file.exists() else 'missing'}. "
                f"Restore its artifacts from a backup, or use another version: {command('rollback')} goes back to an "
                f"earlier one, and {command('train')}, then {command('promote', force=True)}, makes a new one."
            )


def stored_manifest(folder: Path) -> dict[str, Any]:
    stored = json.loads((folder / "bundle.json").read_bytes())
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"The model has format {stored['format_version']}, and this fmpipe reads up to {FORMAT_VERSION}. "
            "Upgrade fmpipe."
        )
    return upgrade(stored)


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest of any format in today's. A key that an older format lacks has its default in `Manifest`."""
    if stored["format_version"] < 4:
        stored["reasons_in_words"] = stored["format_version"] == 3
        stored["spec"], stored["objective"] = stored.pop("definition"), stored.pop("task")
        stored["spec"]["cell_formats"] = stored["spec"].pop("habits", None)
        stored["spec"]["events"]["exact_keys"] = True
        for table in (stored["spec"]["events"], *stored["spec"].get("related", {}).values()):
            table["durations"] = "stored"
        if stored["objective"].get("ceiling") is not None:
            stored["objective"]["kind"] = "tweedie"
        for rule in stored.get("rules", {}).values():
            rule |= rule.pop("objective", {})
    return stored | {"format_version": FORMAT_VERSION}


def _files(folder: Path) -> list[str]:
    stored = stored_manifest(folder)
    weights = [WEIGHTS_FILE] if "network" in stored.get("weights", ["network"]) else []
    model = ["bundle.json", *weights, *map(tree_file, stored.get("tree_rounds", []))]
    validated = [f"{VALIDATED}/{name}" for name in model] if stored.get("learned", {}).get("refit") else []
    return [*model, "profile.json", *validated]


def _checksum(folder: Path, name: str) -> bytes:
    """Return the file's line as `sha256sum` writes it."""
    with (folder / name).open("rb") as content:
        return f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {name}\n".encode()
