"""One environment whose every answer is checked, and whose faults are named."""

import contextlib
import functools
import math
import numbers
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.errors import RunError
from tfrl.envs import headless
from tfrl.envs.waiting import Call
from tfrl.spaces import masks
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.masks import MASK

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EnvFault(RunError):
    """An environment raised, or gave a value that makes no sense. The run loop adds the step."""

    env: "CheckedEnv | None" = None  # The one at fault, if that is known.


class Outcome(NamedTuple):
    next_observation: Arrays
    reward: float
    terminated: bool
    episode: dict[str, float] | None  # If this step ended it.


class CheckedEnv:
    """Keeps `raw`, the latest observation as it came, and `observation`, a copy of its leaves."""

    def __init__(
        self, env: gym.Env, interface: Interface, label: str, info_keys: Sequence[str] = ()
    ) -> None:
        self.env = env
        self._interface, self._label, self._info_keys = interface, label, info_keys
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
            self.observation = self._read(terminated=False)
        except Exception as error:
            raise self._fault("reset", error) from _users_own(error)
        self.episode_return, self.episode_length, self._last_info_values = 0.0, 0, {}

    def step(self, action: Any) -> Outcome:
        try:
            with self._stepping:
                answer = self.env.step(action)
            if len(answer) != 5:
                raise BadValue(_old_step(len(answer)))
            self.raw, reward, terminated, truncated, self.info = answer
            reward, terminated, truncated = (
                checked_reward(reward),
                bool(terminated),
                bool(truncated),
            )
            if self.raw is not None:
                self.observation = self._read(terminated)
            elif not terminated:  # After a termination no loss reads it, so the last one stands in.
                raise BadValue(
                    "the observation is None, which only a terminal step may give. After a "
                    "truncation the next observation is still needed for its value"
                )
            if self._info_keys and self.info is not None:
                self._note_info()
        except Exception as error:
            raise self._fault("step", error) from _users_own(error)
        self.episode_return += reward
        self.episode_length += 1
        episode = self.episode() if terminated or truncated else None
        return Outcome(self.observation, reward, terminated, episode)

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

    def offered_mask(self) -> Any:
        """The action mask for the latest observation, as it came, or None."""
        mask = self.info.get(MASK) if isinstance(self.info, Mapping) else None
        if mask is None and self._mask_method:
            mask = self._mask_method()
        return masks.in_observation(self.raw) if mask is None else mask

    def frame(self) -> np.ndarray:
        try:
            return rendered_frame(self.env)
        except Exception as error:
            raise self._fault("render", error) from _users_own(error)

    def close(self) -> None:
        with Call(f"{self._label}, in close()"):
            self.env.close()

    @functools.cached_property
    def _mask_method(self) -> Callable[[], Any] | None:
        has_it = self.env.has_wrapper_attr("action_masks")
        return self.env.get_wrapper_attr("action_masks") if has_it else None

    def _read(self, terminated: bool) -> Arrays:
        interface = self._interface
        leaves = interface.observations.read(self.raw)
        if not interface.is_masked:
            return leaves
        if terminated:
            return leaves | {MASK: masks.allowing_all(interface.actions)}
        if (mask := self.offered_mask()) is None:
            raise BadValue(
                "action_mask is on, but there is no info['action_mask'], no method "
                "action_masks() and no key action_mask in the observation"
            )
        return leaves | {MASK: masks.checked(interface.actions, mask)}

    def _note_info(self) -> None:
        if not isinstance(self.info, Mapping):
            raise BadValue(f"info is {reprlib.repr(self.info)}, not a dict")
        self.info_keys_seen.update(self.info)
        for key in self._info_keys:
            if key in self.info:
                self._last_info_values[key] = self.info[key]

    def _fault(self, method: str, error: Exception) -> EnvFault:
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, BadValue):
            cause = f"{error}."
        elif "expected 5, got 4" in str(error):  # One of Gymnasium's wrappers met it first.
            cause = f"{_old_step(4)}."
        fault = EnvFault(f"{self._label}, in {method}(): {cause}")
        fault.env = self
        return fault


def checked_reward(reward: Any) -> float:
    number = reward if type(reward) is float else _one_number(reward)
    if number is None:
        raise BadValue(f"reward is {reprlib.repr(reward)}, not one number")
    if not abs(number) <= _FLOAT32_MAX:
        raise BadValue(f"reward is {number}, not a finite float32")
    return number


def time_limit(env: gym.Env | gym.vector.VectorEnv) -> int | None:
    """The steps after which an episode is truncated, if a TimeLimit or the spec says."""
    env = getattr(env.unwrapped, "envs", [env])[0] if isinstance(env, gym.vector.VectorEnv) else env
    while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.TimeLimit):
        env = env.env
    if isinstance(env, gym.wrappers.TimeLimit):
        return env._max_episode_steps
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
