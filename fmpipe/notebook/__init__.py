"""The Python API for frames: `fit`, `backtest`, `load_model` and `FittedModel`. It starts no server."""
