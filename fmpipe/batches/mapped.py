"""Arrays on disk: one `.npy` file per array, mapped and never loaded whole."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]


def create_mapped(folder: Path, name: str, dtype: type, *shape: int) -> Any:
    """Return a zeroed, writable array."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}.npy"
    file.unlink(missing_ok=True)  # an earlier day's arrays may still be mapped
    array = np.lib.format.open_memmap(file, mode="w+", dtype=dtype, shape=shape)
    if hasattr(os, "posix_fallocate"):  # or a full disk would end the process with SIGBUS
        with file.open("rb+") as opened:
            os.posix_fallocate(opened.fileno(), 0, array.offset + array.nbytes)
    return array


def open_mapped(folder: Path, name: str) -> Any:
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))


def spans(start: Indices, length: Indices) -> Indices:
    """Concatenate the ranges from each start to start + length."""
    return np.repeat(start - np.cumsum(length) + length, length) + np.arange(length.sum())
