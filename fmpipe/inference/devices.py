"""Choosing a device, and managing its threads and memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import joblib
import torch

from fmpipe.job import Train
from fmpipe.runtime.errors import UserError


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"train.device is '{name}', but torch finds no such GPU here. Set it to 'auto' or 'cpu'.")
    return device


def check_devices(train: Train) -> None:
    if choose_device(train.device).type == "cuda" and train.processes > (gpus := torch.cuda.device_count()):
        raise UserError(f"train.processes is {train.processes}, and torch finds {gpus} GPUs here. Each needs its own.")


@cache
def limit_threads() -> None:
    """Keep torch within a container's CPU limit. By itself it starts a thread for each core of the host."""
    if not {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys():
        torch.set_num_threads(min(torch.get_num_threads(), joblib.cpu_count()))


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep products in float32, whatever the caller has set. With TF32 or bf16, a score would depend on its batch.

    It uses only `fp32_precision`, since torch refuses to read its older flags once a caller has set that.
    """
    backends: Any = torch.backends
    kernels = (backends.cuda.matmul, backends.cudnn.rnn, backends.mkldnn.matmul, backends.mkldnn.rnn)
    rounded = [(kernel, kernel.fp32_precision) for kernel in kernels if kernel.fp32_precision in ("tf32", "bf16")]
    for kernel, _ in rounded:
        kernel.fp32_precision = "ieee"
    try:
        yield
    finally:
        for kernel, precision in rounded:
            kernel.fp32_precision = "none"  # so that one which followed a wider setting follows it again
            if kernel.fp32_precision != precision:
                kernel.fp32_precision = precision


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise UserError(
            "The GPU ran out of memory. Lower train.batch_size, model.window or model.embedding_size, stop other "
            "programs on the card, or set train.device = 'cpu'."
        ) from None
