"""Opening a Delta table, through deltalake."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from fmpipe.runtime.errors import Fault, UserError
from fmpipe.runtime.extras import import_extra
from fmpipe.storage import files
from fmpipe.storage.locations import Location


def is_delta_table(path: Location) -> bool:
    return files.exists(path / "_delta_log")


def library(path: Location) -> Any:
    return import_extra("deltalake", "delta", path)


def address(path: Location) -> dict[str, Any]:
    """Return the arguments by which deltalake finds a table. It reads AWS's variables itself."""
    plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    if isinstance(path, str):
        return {"table_uri": str(path), "storage_options": {"allow_http": "true"} if plain_http else None}
    return {"table_uri": path.as_uri()}


@contextmanager
def explaining_errors(path: Location) -> Iterator[None]:
    """Turn the library's errors into one message. Some of them are plain `Exception`s, with colours."""
    try:
        yield
    except (Fault, UserError):
        raise
    except Exception as error:
        text = " ".join(re.sub(r"\x1b\[[\d;]*m|↳|(?<=://)\S*@", "", str(error)).split()).rstrip(".")
        passing = isinstance(error, OSError | library(path).exceptions.CommitFailedError)
        kind = Fault if passing and not isinstance(error, pa.ArrowInvalid) else UserError
        raise kind(f"The Delta table {path}: {text}.") from None
