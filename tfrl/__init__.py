"""Deep reinforcement learning on TensorFlow and Keras 2.

The names in `__all__` are the whole Python interface; every module is private. They load on
first use, so that `--help` or a mistyped flag does not wait for TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfrl.common.errors import RunError, UsageError
from tfrl.envs import deep_sea, graph
from tfrl.envs.graph import GraphEnv

if TYPE_CHECKING:
    from tfrl.api.agent import Agent
    from tfrl.api.callbacks import Progress
    from tfrl.api.explanation import Explanation
    from tfrl.api.fit import Run, fit
    from tfrl.api.policy import Policy, load
    from tfrl.calibration.monitor import Monitor
    from tfrl.evaluation.estimates import Estimate
    from tfrl.evaluation.scores import Evaluation

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "Estimate",
    "Evaluation",
    "Explanation",
    "GraphEnv",
    "Monitor",
    "Policy",
    "Progress",
    "Run",
    "RunError",
    "UsageError",
    "fit",
    "load",
]

_HOMES = {
    "Agent": "api.agent",
    "Estimate": "evaluation.estimates",
    "Evaluation": "evaluation.scores",
    "Explanation": "api.explanation",
    "Monitor": "calibration.monitor",
    "Policy": "api.policy",
    "Progress": "api.callbacks",
    "Run": "api.fit",
    "fit": "api.fit",
    "load": "api.policy",
}

deep_sea.register()
graph.register()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfrl' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tfrl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
