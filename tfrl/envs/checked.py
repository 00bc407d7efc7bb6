"""One environment whose every answer is checked, and whose faults are named."""

import contextlib
import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.errors import RunError
from tfrl.envs import headless
from tfrl.envs.waiting import Call
from tfrl.spaces.observations import BadValue, Observations

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EnvFault(RunError):
    """An environment raised, or gave a value that makes no sense. The run loop adds the step."""


class CheckedEnv:
    """Keeps `raw`, the latest observation as it came, and `observation`, a copy of its leaves."""

    def __init__(
        self, env: gym.Env, observations: Observations, label: str, info_keys: Sequence[str] = ()
    ) -> None:
        self.env = env
        self._observations, self._label, self._info_keys = observations, label, info_keys
        self._resetting, self._stepping = (Call(f"{label}, in {m}()") for m in ("reset", "step"))
        self.raw: Any = None
        self.observation: Arrays = {}
        self.info: Mapping[Any, Any] = {}
        self.info_keys_seen: set[Any] = set()
        self._last_info_values: dict[str, Any] = {}
        self.episode_return = 0.0
        self.episode_length = 0

    def reset(self, seed: int | None) -> None:
        try:
            with self._resetting:
                answer = self.env.reset(seed=seed)
            is_pair = isinstance(answer, tuple) and len(answer) == 2
            if not (is_pair and isinstance(answer[1], Mapping | None)):
                raise BadValue("reset() must return (observation, info), as in Gymnasium")
            self.raw, self.info = answer[0], answer[1] or {}
            self.observation = self._observations.read(self.raw)
        except Exception as error:
            raise self._fault("reset", error) from _users_own(error)
        self.episode_return, self.episode_length, self._last_info_values = 0.0, 0, {}

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """Returns the reward, and whether the episode terminated or was truncated."""
        try:
            with self._stepping:
                answer = self.env.step(action)
            if len(answer) != 5:
                raise BadValue(_old_step(len(answer)))
            self.raw, reward, terminated, truncated, self.info = answer
            self.observation = self._observations.read(self.raw)
            outcome = checked_reward(reward), bool(terminated), bool(truncated)
            if self._info_keys and self.info is not None:
                self._note_info()
        except Exception as error:
            raise self._fault("step", error) from _users_own(error)
        self.episode_return += outcome[0]
        self.episode_length += 1
        return outcome

    def episode(self) -> dict[str, float]:
        """The episode so far. An info key with no value in it, or with None, is NaN."""
        record = {"return": self.episode_return, "length": self.episode_length}
        for key in self._info_keys:
            value = self._last_info_values.get(key)
            number = math.nan if value is None else _one_number(value)
            if number is None:
                shown = reprlib.repr(value)
                raise EnvFault(f"{self._label}: info['{key}'] is {shown}, not a number.")
            record[key] = number
        return record

    def frame(self) -> np.ndarray:
        try:
            return rendered_frame(self.env)
        except Exception as error:
            raise self._fault("render", error) from _users_own(error)

    def close(self) -> None:
        with Call(f"{self._label}, in close()"):
            self.env.close()

    def _note_info(self) -> None:
        if not isinstance(self.info, Mapping):
            raise BadValue(f"info is {reprlib.repr(self.info)}, not a dict")
        self.info_keys_seen.update(self.info)
        for key in self._info_keys:
            if key in self.info:
                self._last_info_values[key] = self.info[key]

    def _fault(self, method: str, error: Exception) -> EnvFault:
        if isinstance(error, BadValue):
            return EnvFault(f"{self._label}, in {method}(): {error}.")
        if "expected 5, got 4" in str(error):  # One of Gymnasium's wrappers met it first.
            return EnvFault(f"{self._label}, in {method}(): {_old_step(4)}.")
        return EnvFault(f"{self._label}, in {method}(): {type(error).__name__}: {error}")


def checked_reward(reward: Any) -> float:
    number = reward if type(reward) is float else _one_number(reward)
    if number is None:
        raise BadValue(f"reward is {reprlib.repr(reward)}, not one number")
    if not abs(number) <= _FLOAT32_MAX:
        raise BadValue(f"reward is {number}, not a finite float32")
    return number


def time_limit(env: gym.Env) -> int | None:
    """The steps after which an episode is truncated, if the environment's spec says."""
    return env.spec.max_episode_steps if env.spec else None


def rendered_frame(env: gym.Env) -> np.ndarray:
    with headless.drawing():
        frame: Any = env.render()
    if np.ndim(frame) not in (2, 3):
        raise BadValue(f"render() gave {reprlib.repr(frame)}, not an array of RGB pixels")
    return np.asarray(frame)


def _one_number(value: Any) -> float | None:
    if isinstance(value, numbers.Real):
        return float(value)
    with contextlib.suppress(ValueError):  # It is ragged, or has several elements.
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return float(array.item())
    return None


def _users_own(error: Exception) -> Exception | None:
    return None if isinstance(error, BadValue) else error


def _old_step(count: int) -> str:
    return (
        f"it returned {count} values. Gymnasium's step() returns five: "
        "observation, reward, terminated, truncated, info"
    )
