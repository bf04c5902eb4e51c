"""The steps of each command, in order. Nothing here imports Prefect: steps run through a `Runner`."""
