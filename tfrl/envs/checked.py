"""One environment whose every answer is checked, and whose faults are named."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.envs.observations import BadValue, Observations
from tfrl.errors import RunError

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EnvFault(RunError):
    """An environment broke its contract. Whoever knows the run's step adds it."""


class CheckedEnv:
    """Keeps `raw`, the latest observation as it came, and `observation`, its packed copy."""

    def __init__(self, env: gym.Env, observations: Observations, label: str) -> None:
        self.env = env
        self._observations = observations
        self._label = label
        self.raw: Any = None
        self.observation = np.zeros(observations.shape, observations.dtype)
        self.info: dict[str, Any] = {}
        self.episode_return = 0.0
        self.episode_length = 0

    def reset(self, seed: int | None) -> None:
        try:
            answer = self.env.reset(seed=seed)
            if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
                raise BadValue("reset() must return (observation, info), as in Gymnasium")
            self.raw, self.info = answer
            self.observation = self._observations.pack(self.raw)
        except Exception as error:
            raise self._fault("reset", error) from _users_own(error)
        self.episode_return, self.episode_length = 0.0, 0

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """Returns the reward, and whether the episode terminated or was truncated."""
        try:
            answer = self.env.step(action)
            if len(answer) != 5:
                raise BadValue(_old_step(len(answer)))
            self.raw, reward, terminated, truncated, self.info = answer
            self.observation = self._observations.pack(self.raw)
            outcome = checked_reward(reward), bool(terminated), bool(truncated)
        except Exception as error:
            raise self._fault("step", error) from _users_own(error)
        self.episode_return += outcome[0]
        self.episode_length += 1
        return outcome

    def episode(self, info_keys: Sequence[str]) -> dict[str, float]:
        """The episode so far. A key that `info` lacks is NaN."""
        record = {"return": self.episode_return, "length": self.episode_length}
        for key in info_keys:
            value = self.info.get(key, math.nan)
            if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
                raise EnvFault(f"{self._label}: info['{key}'] is {value!r}, not a number.")
            record[key] = float(np.asarray(value).item())
        return record

    def _fault(self, method: str, error: Exception) -> EnvFault:
        if isinstance(error, BadValue):
            return EnvFault(f"{self._label}, in {method}(): {error}.")
        if "expected 5, got 4" in str(error):  # One of Gymnasium's wrappers met it first.
            return EnvFault(f"{self._label}, in {method}(): {_old_step(4)}.")
        return EnvFault(f"{self._label}, in {method}(): {type(error).__name__}: {error}")


def checked_reward(reward: Any) -> float:
    if type(reward) is not float:
        if not isinstance(reward, numbers.Real):
            if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
                raise BadValue(f"reward is {reward!r}, not one number")
            reward = np.asarray(reward).item()
        reward = float(reward)
    if not abs(reward) <= _FLOAT32_MAX:
        raise BadValue(f"reward is {reward}, not a finite float32")
    return reward


def _users_own(error: Exception) -> Exception | None:
    return None if isinstance(error, BadValue) else error


def _old_step(count: int) -> str:
    return (
        f"it returned {count} values. Gymnasium's step() returns five: "
        "observation, reward, terminated, truncated, info"
    )
