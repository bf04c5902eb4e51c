"""Settings of the whole process: telemetry and the garbage collector."""

import atexit
import gc
import os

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


def collect_less_often() -> None:
    """Collect garbage rarely, and not at exit.

    Importing torch, MLflow and Prefect creates about a million objects that never become garbage. By default they are
    scanned again and again, which takes seconds.
    """
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
