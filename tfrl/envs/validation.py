"""One environment whose every answer is checked, and whose faults are named."""

import contextlib
import dataclasses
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
from tfrl.envs import layers
from tfrl.envs.rendering import rendered_frame
from tfrl.envs.watchdog import WatchedCall
from tfrl.spaces import masks
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.masks import MASK

# The channel of the rewards that the environment gave before any wrapper changed them.
TASK_RETURN = "task_return"
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EnvFault(RunError):
    """An environment raised, or gave a value that makes no sense. The run loop adds the step."""

    env: "CheckedEnv | None" = None  # The one at fault, if that is known.


class Outcome(NamedTuple):
    next_observation: Arrays
    reward: float
    terminated: bool
    episode: dict[str, float] | None  # If this step ended it.
    channels: Mapping[str, float] = {}  # Numbers beside the reward, named after their sums.


class CheckedEnv:
    """Keeps `raw`, the latest observation as it came, and `observation`, a copy of its leaves."""

    def __init__(
        self, env: gym.Env, interface: Interface, label: str, info_keys: Sequence[str] = ()
    ) -> None:
        self.env, self.interface, self.label, self._info_keys = env, interface, label, info_keys
        self._task_reward = _TaskReward(env) if channels_of(env) else None
        self._resetting, self._stepping = (
            WatchedCall(f"{label}, in {m}()") for m in ("reset", "step")
        )
        self.raw: Any = None
        self.observation: Arrays = {}
        self.info: Mapping[Any, Any] = {}
        self.info_keys_seen: set[Any] = set()
        self._last_info_values: dict[str, Any] = {}
        self.episode_return = 0.0
        self.episode_length = 0
        self.channel_sums = dict.fromkeys(channels_of(env), 0.0)

    def reset(self, seed: int | None) -> None:
        try:
            with self._resetting:
                answer = self.env.reset(seed=seed)
            is_pair = isinstance(answer, tuple) and len(answer) == 2
            if not (is_pair and isinstance(answer[1], Mapping | None)):
                raise BadValue("reset() must return (observation, info), as in Gymnasium")
            self.raw, self.info = answer[0], answer[1] or {}
            if self.interface.awaits_mask:
                is_offered = self.offered_mask()[0] is not None
                self.interface = dataclasses.replace(
                    self.interface, is_masked=is_offered, awaits_mask=False
                )
            self.observation = self._read(terminated=False)
        except Exception as error:
            raise self._fault("reset", error) from _users_own(error)
        self.episode_return, self.episode_length, self._last_info_values = 0.0, 0, {}
        self.channel_sums = dict.fromkeys(self.channel_sums, 0.0)

    def step(self, action: Any) -> Outcome:
        try:
            with self._stepping:
                answer = (self._task_reward or self.env).step(action)
            if len(answer) != 5:
                raise BadValue(_old_step(len(answer)))
            self.raw, reward, terminated, truncated, self.info = answer
            reward, terminated = checked_reward(reward), bool(terminated)
            is_over = terminated or bool(truncated)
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
        channels = {}
        if self._task_reward:
            channels[TASK_RETURN] = self._task_reward.latest
            self.channel_sums[TASK_RETURN] += self._task_reward.latest
        episode = self.episode() if is_over else None
        return Outcome(self.observation, reward, terminated, episode, channels)

    def episode(self) -> dict[str, float]:
        """The episode so far. An info key with no value in it, or with None, is NaN."""
        record = {"return": self.episode_return, "length": self.episode_length, **self.channel_sums}
        for key in self._info_keys:
            value = self._last_info_values.get(key)
            number = math.nan if value is None else _one_number(value)
            if number is None:
                shown = reprlib.repr(value)
                raise EnvFault(f"{self.label}: info['{key}'] is {shown}, not a number.")
            record[key] = number
        return record

    def offered_mask(self) -> tuple[Any, str]:
        """The action mask for the latest observation as it came, or None, and where it was."""
        if isinstance(self.info, Mapping) and (mask := self.info.get(MASK)) is not None:
            return mask, f"info['{MASK}']"
        if self._mask_method and (mask := self._mask_method()) is not None:
            return mask, "action_masks()"
        return masks.in_observation(self.raw), f"observation['{MASK}']"

    def frame(self) -> np.ndarray:
        try:
            return rendered_frame(self.env)
        except Exception as error:
            raise self._fault("render", error) from _users_own(error)

    def close(self) -> None:
        with WatchedCall(f"{self.label}, in close()"):
            self.env.close()

    @functools.cached_property
    def _mask_method(self) -> Callable[[], Any] | None:
        has_it = self.env.has_wrapper_attr("action_masks")
        return self.env.get_wrapper_attr("action_masks") if has_it else None

    def _read(self, terminated: bool) -> Arrays:
        interface = self.interface
        leaves = interface.observations.read(self.raw)
        if not interface.is_masked:
            return leaves
        if terminated:
            return leaves | {MASK: masks.allowing_all(interface.actions)}
        mask, source = self.offered_mask()
        try:
            if mask is None:
                raise BadValue(
                    "action_mask is on, but there is no info['action_mask'], no method "
                    "action_masks() and no key action_mask in the observation"
                )
            return leaves | {MASK: masks.as_bools(interface.actions, mask, source)}
        except BadValue as error:
            raise BadValue(f"{error}. Mend that, or train with action_mask=false") from None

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
        fault = EnvFault(f"{self.label}, in {method}(): {cause}")
        fault.env = self
        return fault


class _TaskReward:
    """Steps a wrapped environment, and notes what the innermost one paid meanwhile.

    A layer of ours beneath the user's wrappers would hide the environment's attributes from them.
    """

    def __init__(self, env: gym.Env) -> None:
        self._env, self._task, self._task_step = env, env.unwrapped, env.unwrapped.step
        self._shadowed = {name: x for name, x in vars(self._task).items() if name == "step"}
        self.latest = 0.0

    def step(self, action: Any) -> Any:
        self.latest, attributes = 0.0, vars(self._task)
        attributes["step"] = self._noting
        try:
            return self._env.step(action)
        finally:
            del attributes["step"]
            attributes |= self._shadowed

    def _noting(self, *arguments: Any, **keywords: Any) -> Any:
        answer = self._task_step(*arguments, **keywords)
        reward = _one_number(answer[1])  # A wrapper may be what makes one number of several.
        self.latest += math.nan if reward is None else reward
        return answer


def channels_of(env: gym.Env) -> tuple[str, ...]:
    """The names of the numbers that its steps carry beside the reward."""
    may_shape_rewards = any(
        isinstance(layer, gym.RewardWrapper) or type(layer).step.__module__ != "gymnasium.core"
        for layer in layers.users_wrappers(env, gym.RewardWrapper)
    )
    return (TASK_RETURN,) * may_shape_rewards


def checked_reward(reward: Any) -> float:
    number = reward if type(reward) is float else _one_number(reward)
    if number is None:
        raise BadValue(f"reward is {reprlib.repr(reward)}, not one number")
    if not abs(number) <= _FLOAT32_MAX:
        raise BadValue(f"reward is {number}, not a finite float32")
    return number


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
