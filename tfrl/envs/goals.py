"""An environment's rules for any goal, by Gymnasium-Robotics' convention."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from tfrl.common.errors import RunError, UsageError
from tfrl.envs import layers
from tfrl.spaces.observations import Observations

ACHIEVED, DESIRED = "observation_achieved_goal", "observation_desired_goal"
_ROWS_TO_COMPARE = 5


class Goals:
    """Both rules take `[rows, ...]` achieved and desired goals, and give `[rows]`."""

    def __init__(self, env: gym.Env | VectorEnv, observations: Observations, name: str) -> None:
        shapes = {leaf.name: leaf.shape for leaf in observations.leaves}
        if ACHIEVED not in shapes or shapes[ACHIEVED] != shapes.get(DESIRED):
            raise UsageError(
                "hindsight needs a Dict observation with the keys achieved_goal and desired_goal, "
                f"of one shape, but {name} observes {observations.space}."
            )
        if (reward := _rule(env, "compute_reward", name)) is None:
            raise UsageError(
                f"hindsight needs the reward for any goal, but {name} has no compute_reward. Add a "
                "method such as:\n\n"
                "    def compute_reward(self, achieved_goal, desired_goal, info):\n"
                "        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > "
                "0.05)\n\nIf reaching the goal ends an episode, add compute_terminated with the "
                "same arguments."
            )
        self.reward, self.is_reached = reward, _rule(env, "compute_terminated", name)


class _Rule:
    """Calls a method on whole batches if that gives what single calls do."""

    def __init__(self, method: Callable[..., Any], label: str) -> None:
        self._method, self._label = method, label
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self._takes_batches is not False and len(achieved) > 1:
            with contextlib.suppress(Exception):
                values = np.asarray(self._method(achieved, desired, {}), np.float64)
                if values.shape == (len(achieved),) and self._agrees(values, achieved, desired):
                    self._takes_batches = True
                    return values
            self._takes_batches = False
        return self._one_by_one(achieved, desired)

    def _agrees(self, values: np.ndarray, achieved: np.ndarray, desired: np.ndarray) -> bool:
        some = slice(_ROWS_TO_COMPARE)
        return bool(self._takes_batches) or np.allclose(
            values[some], self._one_by_one(achieved[some], desired[some])
        )

    def _one_by_one(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            values = [self._method(*pair, {}) for pair in zip(achieved, desired, strict=True)]
            return np.asarray(values, np.float64).reshape(len(achieved))
        except Exception as error:
            raise RunError(
                f"{self._label} failed: {type(error).__name__}: {error}. It gets an empty info, so "
                "it must work from the two goals alone, and give one number."
            ) from error


def _rule(env: Any, method: str, name: str) -> _Rule | None:
    label = f"{method}() of {name}"
    with contextlib.suppress(AttributeError):
        if not isinstance(env, VectorEnv):
            return _Rule(env.get_wrapper_attr(method), label)
        inner: Any = env.unwrapped
        if hasattr(inner, "envs"):
            return _rule(inner.envs[0], method, name)
        if layers.copies_have(env, method):
            return _Rule(lambda *arguments: inner.call(method, *arguments)[0], label)
    return None
