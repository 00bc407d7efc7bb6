"""Environments that benchmark.py names on tfrl's command line."""

from typing import Any

import gymnasium as gym
import numpy as np


class Idle(gym.Env):
    """Does next to nothing, so that the time of a step is tfrl's. Episodes average 100 steps."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)
    _OBSERVATION = np.zeros(4, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps_left = 20 + (seed or 0) % 161
        return self._OBSERVATION, {}

    def step(self, action: Any) -> Any:
        self._steps_left -= 1
        return self._OBSERVATION, 1.0, not self._steps_left, False, {}


def __getattr__(name: str) -> gym.vector.VectorEnv:
    """`carts_1024` is Gymnasium's NumPy VectorEnv of so many CartPoles."""
    if not name.startswith("carts_"):
        raise AttributeError(name)
    return gym.make_vec("CartPole-v1", int(name.removeprefix("carts_")), "vector_entry_point")
