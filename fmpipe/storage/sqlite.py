"""Checking and copying the workspace's SQLite databases, which MLflow and Prefect own."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fmpipe.storage import files

_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


@contextmanager
def connect(file: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(file, timeout=60)) as db, db:
        yield db


def is_damage(error: Exception) -> bool:
    """Whether an error means that the file is damaged, and not that it is busy or cannot be written."""
    return isinstance(error, UnicodeError) or getattr(error, "sqlite_errorname", "").startswith(_DAMAGE)


def is_damaged(file: Path) -> bool:
    try:
        with connect(file) as db:
            return db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
    except (sqlite3.DatabaseError, UnicodeError) as error:
        if not is_damage(error):
            raise
        return True


def copy(source: Path, target: Path) -> None:
    """Replace `target` by a consistent and compact copy of a database that may be in use."""
    with files.replacing(target, target.parent) as draft, connect(source) as db:
        db.execute("VACUUM INTO ?", [str(draft)])
