"""A user's VectorEnv as checked environments that step together, in any autoreset mode."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from tfrl.envs import layers
from tfrl.envs.validation import CheckedEnv, EnvFault, Outcome
from tfrl.envs.watchdog import WatchedCall
from tfrl.spaces.interface import Interface
from tfrl.spaces.masks import MASK, allowing_all, in_observation


class _SubEnv(gym.Env):
    """Stands for one environment of the vector, and gives the answer that was fetched for it."""

    answer: Any

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.answer

    def step(self, action: Any) -> Any:
        return self.answer


class VectorAdapter:
    def __init__(
        self, vector: VectorEnv, interface: Interface, name: str, info_keys: Sequence[str]
    ) -> None:
        self._vector, self._interface, self._name = vector, interface, name
        self._sub_envs = [_SubEnv() for _ in range(vector.num_envs)]
        self.envs = [
            CheckedEnv(sub_env, interface, f"environment {index} ({name})", info_keys)
            for index, sub_env in enumerate(self._sub_envs)
        ]
        # The attribute is right where the metadata, which classes share, may not be.
        declared = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", declared))
        self._awaits_reset = np.zeros(vector.num_envs, bool)
        wants_masks = interface.is_masked or interface.awaits_mask
        self._has_mask_method = wants_masks and layers.copies_have(vector, "action_masks")

    def reset(self, seed: int) -> None:
        with self._calling("reset"):
            answers = self._split(*self._vector.reset(seed=seed))
        self._awaits_reset[:] = False
        for index, answer in enumerate(answers):
            self._begin(index, answer)

    def step(self, actions: Sequence[Any]) -> list[Outcome | None]:
        """None for an environment that spent this step on its reset."""
        vector, space = self._vector, self._vector.single_action_space
        with self._calling("step"):
            empty: Any = create_empty_array(space, vector.num_envs)
            joined = concatenate(space, list(actions), empty)
            observations, rewards, terminated, truncated, infos = vector.step(joined)
            answers = self._split(observations, infos)
        outcomes: list[Outcome | None] = []
        for index, answer in enumerate(answers):
            if self._awaits_reset[index]:
                self._begin(index, answer)
                outcomes.append(None)
            else:
                ends = terminated[index], truncated[index]
                outcomes.append(self._take_step(index, answer, rewards[index], *ends))
        ended = np.array([bool(outcome and outcome.episode) for outcome in outcomes])
        if self._mode is AutoresetMode.NEXT_STEP:
            self._awaits_reset = ended
        elif ended.any():
            if self._mode is AutoresetMode.DISABLED:
                with self._calling("reset"):
                    answers = self._split(*vector.reset(options={"reset_mask": ended.copy()}))
            for index in np.flatnonzero(ended).tolist():
                self._begin(index, answers[index])
        return outcomes

    def _take_step(
        self, index: int, answer: tuple[Any, Any], reward: Any, terminated: bool, truncated: bool
    ) -> Outcome:
        observation, info = answer
        if (terminated or truncated) and self._mode is AutoresetMode.SAME_STEP:
            observation, info = info.get("final_obs"), info.get("final_info", {})
            if self._interface.is_masked and in_observation(observation) is None:
                # action_masks() already speaks of the next episode.
                info = {MASK: allowing_all(self._interface.actions)} | info
        self._sub_envs[index].answer = observation, reward, terminated, truncated, info
        return self.envs[index].step(None)

    def _begin(self, index: int, answer: tuple[Any, Any]) -> None:
        self._sub_envs[index].answer = answer
        self.envs[index].reset(None)

    def _split(self, observations: Any, infos: Any) -> list[tuple[Any, Any]]:
        each = list(iterate(self._vector.observation_space, observations))
        if not isinstance(infos, list):  # As DictInfoToList gives them.
            infos = [_info_of(infos, index) for index in range(len(each))]
        if self._has_mask_method and MASK not in infos[0]:
            masks = self._vector.unwrapped.call("action_masks")  # type: ignore[attr-defined]
            infos = [{MASK: mask} | info for info, mask in zip(infos, masks, strict=True)]
        return list(zip(each, infos, strict=True))

    @contextlib.contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        label = f"the VectorEnv ({self._name}), in {method}()"
        try:
            with WatchedCall(label):
                yield
        except Exception as error:
            raise EnvFault(f"{label}: {type(error).__name__}: {error}") from error


def _info_of(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """Beside each key, Gymnasium puts `_key`, which says for whom it holds a value."""
    return {
        key: _info_of(values, index) if isinstance(values, dict) else values[index]
        for key, values in infos.items()
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }
