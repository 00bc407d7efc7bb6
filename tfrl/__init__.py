"""Deep reinforcement learning on TensorFlow and Keras 2.

The names in `__all__` are the whole Python interface; every module is private. They load on
first use, so that `--help` or a mistyped flag does not wait for TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfrl.envs import deep_sea
from tfrl.errors import RunError, UsageError

if TYPE_CHECKING:
    from tfrl.agent import Agent
    from tfrl.evaluation import Evaluation
    from tfrl.experiment import Progress
    from tfrl.fitting import Run, fit
    from tfrl.policy import Policy, load

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Evaluation",
    "Policy",
    "Progress",
    "Run",
    "RunError",
    "UsageError",
    "fit",
    "load",
]

_HOMES = {
    "Agent": "agent",
    "Evaluation": "evaluation",
    "Policy": "policy",
    "Progress": "experiment",
    "Run": "fitting",
    "fit": "fitting",
    "load": "policy",
}

deep_sea.register()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfrl' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tfrl.{_HOMES[name]}"), name)
