"""Arrays on disk: one `.npy` file per array, mapped and never loaded whole."""

import os
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]

PAGE = 4_096
"""An array's data begins on a page of this many bytes. So hosts that write runs of as many rows share no page."""


def create_mapped(folder: Path, name: str, dtype: type, *shape: int) -> Any:
    """Return a zeroed, writable array."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}.npy"
    file.unlink(missing_ok=True)  # an earlier day's arrays may still be mapped
    header = repr({"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(map(int, shape))})
    start, size = np.lib.format.magic(1, 0) + (PAGE - 10).to_bytes(2, "little"), np.dtype(dtype).itemsize * prod(shape)
    with file.open("wb") as opened:
        opened.write((start + header.encode()).ljust(PAGE - 1) + b"\n")
        if hasattr(os, "posix_fallocate"):  # or a full disk would end the process with SIGBUS
            os.posix_fallocate(opened.fileno(), 0, PAGE + size)
        opened.truncate(PAGE + size)
    return open_mapped(folder, name, writable=True)


def open_mapped(folder: Path, name: str, writable: bool = False) -> Any:
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r+" if writable else "r"))


def spans(start: Indices, length: Indices) -> Indices:
    """Concatenate the ranges from each start to start + length."""
    return np.repeat(start - np.cumsum(length) + length, length) + np.arange(length.sum())
