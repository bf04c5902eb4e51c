"""Opening a Delta table, through deltalake."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from fmpipe.runtime.errors import Fault, UserError
from fmpipe.runtime.extras import import_extra
from fmpipe.storage import files, s3
from fmpipe.storage.locations import Location

_ODD_NAME = re.compile(r"[\[\]|\\]|%[0-9A-Fa-f]{2}")


def is_delta_table(path: Location) -> bool:
    return files.exists(path / "_delta_log")


def library(path: Location) -> Any:
    return import_extra("deltalake", "delta", path)


def address(path: Location) -> dict[str, Any]:
    """Return the arguments by which deltalake finds a table.

    It follows AWS's profiles only as long as there is no endpoint, so with one it is given all settings.
    """
    if isinstance(path, Path):
        return {"table_uri": path.as_uri()}
    options = None
    if endpoint := s3.endpoint():
        options = {"aws_endpoint": endpoint, "aws_region": s3.region(), **s3.credentials(path)}
        options["allow_http"] = str(endpoint.startswith("http://")).lower()
    return {"table_uri": quote(path, safe=":/"), "storage_options": options}


def open_table(path: Location) -> Any:
    """Return a table that exists, to read or to write.

    deltalake panics or loses its way under some local names, and resolves a link when it opens a table. So such a
    table is opened in a plain folder that links to its log, and that folder is then replaced by a link to the table.
    """
    if not (isinstance(path, Path) and _ODD_NAME.search(str(path.resolve()))):
        return library(path).DeltaTable(**address(path))
    scratch = tempfile.TemporaryDirectory(prefix="fmpipe-delta-")
    (alias := Path(scratch.name, "table")).mkdir()
    (alias / "_delta_log").symlink_to(path / "_delta_log")
    table = library(path).DeltaTable(**address(alias))
    shutil.rmtree(alias)
    alias.symlink_to(path)
    weakref.finalize(table, scratch.cleanup)
    return table


@contextmanager
def explaining_errors(path: Location) -> Iterator[None]:
    """Turn the library's errors and panics into one message. Some errors are plain `Exception`s, with colours."""
    try:
        yield
    except (Fault, UserError):
        raise
    except BaseException as error:
        if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        text = " ".join(re.sub(r"\x1b\[[\d;]*m|↳|(?<=://)\S*@", "", str(error)).split()).rstrip(".")
        passing = isinstance(error, OSError | library(path).exceptions.CommitFailedError)
        kind = Fault if passing and not isinstance(error, pa.ArrowInvalid) else UserError
        raise kind(f"The Delta table {path}: {text}.") from None
