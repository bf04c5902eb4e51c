"""Thin Prefect flows. Their tasks call plain functions, and hand each other paths in place of data."""

from fmpipe.runtime import telemetry

telemetry.switch_off()
