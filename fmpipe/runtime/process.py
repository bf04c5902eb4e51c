"""Settings of the whole process: telemetry and memory."""

import atexit
import ctypes
import gc
import os
import platform

TELEMETRY_SWITCHES = {
    "DO_NOT_TRACK": "true",  # MLflow ignores "1"
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


def switch_off_telemetry() -> None:
    """Set the variables. Call this before importing either library, since both read them on import."""
    os.environ.update(TELEMETRY_SWITCHES)


_ALLOCATIONS_PER_COLLECTION = 100_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_memory() -> None:
    """Call this only in a process that fmpipe owns. A program that imports it keeps its own settings."""
    _collect_less_often()
    _keep_freed_memory()


def _collect_less_often() -> None:
    """Collect garbage rarely, and not at exit.

    Importing torch, MLflow and Prefect creates about a million objects that never become garbage. By default they are
    scanned again and again, which takes seconds.
    """
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


def _keep_freed_memory() -> None:
    """Tell glibc to keep freed memory. By default it returns each batch's pages, and the next batch faults them in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
