"""Prefect and Dask around `fmpipe.pipeline`: the runner, the deployed flows and the servers."""

from fmpipe.runtime import process

process.switch_off_telemetry()
