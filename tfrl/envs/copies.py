"""Plain environments as one batch: each is called in turn, and all answers are read as arrays."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.envs import layers, validation
from tfrl.envs.games import TURN, Turn, lineup_of
from tfrl.envs.rendering import rendered_frame
from tfrl.envs.steps import TASK_RETURN, InfoKey, Rows, Step, Tally
from tfrl.envs.validation import EnvFault, fault_of
from tfrl.envs.watchdog import WatchedCall
from tfrl.spaces import masks
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import BadValue, zeros
from tfrl.spaces.masks import MASK

_ALL = slice(None)


class Copies:
    """Keeps each copy's latest observation twice: `raw`, as it came, and in `observations`."""

    def __init__(
        self,
        envs: Sequence[gym.Env],
        interface: Interface,
        label: Callable[[int], str],
        info_keys: Sequence[str] = (),
        share_arrays: bool = False,
    ) -> None:
        """`share_arrays` says that one copy's step overwrites what another has just answered."""
        self.envs, self.interface, self.label = list(envs), interface, label
        self._info_keys = {name: InfoKey.of(name) for name in info_keys}
        self._task_rewards = [_TaskReward(env) for env in envs] if channels_of(envs[0]) else []
        self._steps: list[Callable[[Any], Any]] = [x.step for x in self._task_rewards or envs]
        self._mask_methods = list(map(_mask_method, envs))
        self._share_arrays, self._current = share_arrays, 0
        self.lineup = lineup_of(envs[0])
        self._resetting = WatchedCall(lambda: f"{label(self._current)}, in reset()")
        self._stepping = WatchedCall(lambda: f"{label(self._current)}, in step()")
        self._every = list(range(len(envs)))
        self.raw: list[Any] = [None] * len(envs)
        self.infos: list[Any] = [{}] * len(envs)
        self.observations: Arrays = zeros(interface.leaves, len(envs))
        self.channels = (*channels_of(envs[0]), *info_keys)
        self.tally = Tally(len(envs), self.channels)
        self.is_playing = np.zeros(len(envs), bool)
        self.info_keys_seen: set[Any] = set()
        self.map: Callable[..., Any] | None = None  # Steps the copies, if not one after another.

    def reset(self, which: Sequence[int], seeds: Sequence[int | None]) -> None:
        """Raises the first fault, once all the others have been reset."""
        answers: list[Any] = []
        with self._resetting:
            for self._current, seed in zip(which, seeds, strict=True):
                answers.append(self._answer(self.envs[self._current].reset, seed=seed))
        self.is_playing[which] = False
        which, observations, fault = self._read("reset", self._read_resets, which, answers)
        if which:
            self._keep(np.array(which), observations)
            self.tally.clear(np.array(which))
            self.is_playing[which] = True
        if fault:
            raise fault

    def step(self, actions: Any, which: list[int] | None = None) -> Step:
        """Takes the environment's actions, and resets nothing. Its rows are those of `which`."""
        asked, answers = which or self._every, []
        steps = [self._steps[index] for index in which] if which else self._steps
        with self._stepping:
            if self.map or self._share_arrays:
                answers = list((self.map or map)(self._answer, steps, actions))
            else:
                for self._current, step, action in zip(asked, steps, actions, strict=True):
                    try:
                        answers.append(step(action))
                    except Exception as error:
                        answers.append(error)
        sound, read, fault = self._read("step", self._read_steps, asked, answers)
        if fault:
            return self._step_of_the_rest(asked, sound, read, fault)
        return self._take(np.array(which) if which else _ALL, *read)

    def offered_mask(self, index: int) -> tuple[Any, str]:
        """The action mask for a copy's latest observation as it came, or None, and where it was."""
        info, method = self.infos[index], self._mask_methods[index]
        if isinstance(info, Mapping) and (mask := info.get(MASK)) is not None:
            return mask, f"info['{MASK}']"
        if method and (mask := method()) is not None:
            return np.copy(mask) if type(mask) is np.ndarray else mask, "action_masks()"
        return masks.in_observation(self.raw[index]), f"observation['{MASK}']"

    def frame(self, index: int) -> np.ndarray:
        try:
            return rendered_frame(self.envs[index])
        except Exception as error:
            fault = fault_of(self.label(index), "render", error, index)
        raise fault

    def close(self) -> None:
        for index, env in enumerate(self.envs):
            with WatchedCall(f"{self.label(index)}, in close()"):
                env.close()

    def _answer(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            answer = method(*arguments, **keywords)
            return copy.deepcopy(answer) if self._share_arrays else answer
        except Exception as error:
            return error

    def _read(
        self, method: str, read: Callable[..., Any], which: Any, answers: list[Any]
    ) -> tuple[list[int], Any, EnvFault | None]:
        """Only if the batch fails is each answer read alone. Gives the sound ones, and a fault."""
        try:
            return which, read(which, answers), None
        except Exception:
            sound, faults = {}, []
        for index, answer in zip(which, answers, strict=True):
            try:
                if isinstance(answer, Exception):
                    raise answer
                read([index], [answer])
                sound[index] = answer
            except Exception as error:
                faults.append(fault_of(self.label(index), method, error, index))
        rest = read(list(sound), list(sound.values())) if sound else None
        return list(sound), rest, next(iter(faults), None)

    def _read_resets(self, which: list[int], answers: list[Any]) -> Arrays:
        for index, answer in zip(which, answers, strict=True):
            is_pair = isinstance(answer, tuple) and len(answer) == 2
            if not (is_pair and (type(answer[1]) is dict or isinstance(answer[1], Mapping | None))):
                raise BadValue("reset() must return (observation, info), as in Gymnasium")
            self.raw[index], self.infos[index] = answer
        if self.interface.awaits_mask:
            is_offered = self.offered_mask(which[0])[0] is not None
            self.interface = dataclasses.replace(
                self.interface, is_masked=is_offered, awaits_mask=False
            )
            self.observations = zeros(self.interface.leaves, len(self.envs))
        leaves = self.interface.observations.read_rows([answer[0] for answer in answers])
        return self._with_masks(leaves, which, None, None)

    def _read_steps(self, which: list[int], answers: list[Any]) -> tuple[Any, ...]:
        if len(answers[0]) != 5:
            raise validation.old_step(len(answers[0]))
        raw, rewards, terminations, truncations, infos = zip(*answers, strict=True)
        if which is self._every:
            self.raw, self.infos = list(raw), list(infos)
        else:
            for index, one, info in zip(which, raw, infos, strict=True):
                self.raw[index], self.infos[index] = one, info
        paid = validation.checked_rewards(rewards)
        ended = terminated = np.fromiter(map(bool, terminations), bool, len(raw))
        if any(truncations):
            ended = terminated | np.fromiter(map(bool, truncations), bool, len(raw))
        try:
            leaves = self.interface.observations.read_rows(raw)
        except BadValue:
            leaves = arrays.stack(list(map(self._last_if_none, which, terminated)))
        channels = self._channels(which, infos, ended) if self.channels else {}
        leaves = self._with_masks(leaves, which, terminated, ended)
        return leaves, paid, terminated, ended, channels

    def _last_if_none(self, index: int, terminated: bool) -> Arrays:
        """After a termination no loss reads the observation, so the last one may stand in."""
        observations = self.interface.observations
        if self.raw[index] is not None:
            return observations.read(self.raw[index])
        if not terminated:
            raise BadValue(
                "the observation is None, which only a terminal step may give. After a "
                "truncation the next observation is still needed for its value"
            )
        return {leaf.name: self.observations[leaf.name][index] for leaf in observations.leaves}

    def _with_masks(self, leaves: Arrays, which: list[int], terminated: Any, ended: Any) -> Arrays:
        if self.lineup:
            leaves = leaves | {TURN: np.array([self.infos[i][TURN] for i in which], float)}
            turn = Turn.of(leaves[TURN])
            terminated, ended = turn.lacks_mask, turn.ended
        if self.interface.is_masked:
            leaves = leaves | {MASK: self._masks(which, terminated)}
        return masks.with_the_rows(self.interface.actions, leaves, ended is None or ~ended)

    def _masks(self, which: list[int], terminated: Any) -> np.ndarray:
        is_needed = np.ones(len(which), bool) if terminated is None else ~terminated
        pairs = zip(which, is_needed.tolist(), strict=True)
        offered, sources = zip(
            *(self.offered_mask(i) if x else (None, "") for i, x in pairs), strict=True
        )
        return validation.checked_masks(self.interface.actions, offered, is_needed, sources[0])

    def _channels(self, which: list[int], infos: Sequence[Any], ended: np.ndarray) -> Arrays:
        channels = {}
        if self._task_rewards:
            channels[TASK_RETURN] = np.array([self._task_rewards[i].latest for i in which])
        if self._info_keys:
            try:
                infos = [{} if info is None else info for info in infos]
                self.info_keys_seen.update(*(info.keys() for info in infos))
            except AttributeError:
                raise BadValue(f"info is {infos[0]!r:.60}, not a dict") from None
        for name, (key, fold) in self._info_keys.items():
            values = [info.get(key) for info in infos]
            channels[name] = validation.checked_info(key, values, ended | (fold != "last"))
        return channels

    def _take(
        self,
        rows: Rows,
        reached: Arrays,
        rewards: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
        channels: Arrays,
    ) -> Step:
        self._keep(rows, reached)
        self.tally.add(rows, rewards, channels)
        episodes = {}
        if np.count_nonzero(ended):
            over = np.arange(len(self.envs))[rows][ended]
            self.is_playing[over], episodes = False, self.tally.records(over)
        return Step(reached, rewards, terminated, ended, reached, episodes, None, None, channels)

    def _step_of_the_rest(
        self, asked: list[int], sound: list[int], read: Any, fault: EnvFault
    ) -> Step:
        stepped, episodes = np.isin(asked, sound), {}
        self.is_playing[np.array(asked)[~stepped]] = False
        rewards, terminated, ended = np.zeros(len(asked)), np.zeros_like(stepped), ~stepped
        channels = {name: np.zeros(len(asked)) for name in self.channels}
        if sound:
            some = self._take(np.array(sound), *read)
            rewards[stepped], terminated[stepped], ended[stepped] = some[1:4]
            channels, episodes = arrays.put(channels, stepped, some.channels), some.episodes
        reached = arrays.rows(self.observations, np.array(asked))
        return Step(reached, rewards, terminated, ended, None, episodes, stepped, fault, channels)

    def _keep(self, rows: Rows, observations: Arrays) -> None:
        """Never in place, since the agent may hold the earlier arrays."""
        if rows is not _ALL:
            new = {x: observations[x] for x in observations if x not in self.observations}
            blank = arrays.each(lambda x: np.zeros((len(self.envs), *x.shape[1:]), x.dtype), new)
            observations = arrays.put(self.observations | blank, rows, observations)
        self.observations = observations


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
        reward = validation.one_number(
            answer[1]
        )  # A wrapper may be what makes one number of several.
        self.latest += math.nan if reward is None else reward
        return answer


def channels_of(env: gym.Env) -> tuple[str, ...]:
    """The names of the numbers that its steps carry beside the reward."""
    may_shape_rewards = any(
        isinstance(layer, gym.RewardWrapper) or type(layer).step.__module__ != "gymnasium.core"
        for layer in layers.users_wrappers(env, gym.RewardWrapper)
    )
    return (TASK_RETURN,) * may_shape_rewards


def _mask_method(env: gym.Env) -> Callable[[], Any] | None:
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
