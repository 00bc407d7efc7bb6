"""TensorFlow: its import, its devices, and every private name of it or of Keras that tfrl uses.

Importing `tf` or `keras` from here takes seconds, so whatever can fail on bad input runs first.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfrl.backend.libraries import distributions, keras, tf

__all__ = ["distributions", "keras", "tf"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tfrl.backend' has no attribute '{name}'")
    return getattr(importlib.import_module("tfrl.backend.libraries"), name)
