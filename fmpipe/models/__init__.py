"""The networks, and the catalog that names them. The public classes load on first use, since they need torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fmpipe.models.reference import FMLlamaModel, FMLSTMAttentionModel

__all__ = ["FMLSTMAttentionModel", "FMLlamaModel"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fmpipe.models' has no attribute '{name}'")
    return getattr(importlib.import_module("fmpipe.models.reference"), name)
