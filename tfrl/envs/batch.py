"""Training environments, stepped together and restorable to where they were."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed
from tfrl.envs.checked import CheckedEnv, EnvFault
from tfrl.envs.recipes import Recipe
from tfrl.spaces.interface import Interface

# Beyond this an endless episode's log would only grow, and take too long to play back.
MAX_LOGGED_STEPS = 100_000
# Seeding reloads the ROM, which costs as much as 200 steps.
_ATARI_STEPS_PER_SEED = 2_000
_PLACE = ("seeds_used", "actions", "return", "length")


class Step(NamedTuple):
    """One step of every environment. Resets happen within it, and are never steps themselves."""

    next_observations: Arrays  # What each action led to, also at an episode's end.
    rewards: np.ndarray
    terminated: np.ndarray  # No value lies beyond; true also for a lost life, if that counts.
    ended: np.ndarray  # The episode is over, and the environment has been reset.
    observations: Arrays  # What to act on next.
    episodes: list[dict[str, float]]


class Batch(Protocol):
    def reset(self) -> Arrays: ...
    def step(self, actions: np.ndarray) -> Step: ...
    def state(self) -> list[dict[str, Any]]: ...
    def restore(self, states: list[dict[str, Any]]) -> tuple[Arrays, list[Any]]: ...
    def close(self) -> None: ...


@dataclasses.dataclass(frozen=True)
class BatchSpec:
    recipe: Recipe
    interface: Interface
    seed: int
    info_keys: tuple[str, ...] = ()
    terminal_on_life_loss: bool = False


class _Stream:
    """An environment with the seed and the actions that lead to its present state.

    Pickling is silently wrong for MuJoCo and ALE, so a state is restored by playing it again.
    """

    def __init__(self, spec: BatchSpec, index: int) -> None:
        label = f"environment {index} ({spec.recipe.name})"
        self.env = CheckedEnv(
            spec.recipe.make(), spec.interface.observations, label, spec.info_keys
        )
        self._spec, self._index = spec, index
        self._steps_per_seed = _ATARI_STEPS_PER_SEED if spec.recipe.is_atari else 0
        self._counts_lives = spec.recipe.is_atari and spec.terminal_on_life_loss
        self._seeds_used = 0
        self._log: list[Any] = []

    def reseed(self) -> None:
        self._seeds_used += 1
        self._log = []
        self.env.reset(derive_seed(self._spec.seed, "train", self._index, self._seeds_used))

    def step(self, action: Any, logged: Any) -> tuple[Any, ...]:
        env = self.env
        lives = env.info["lives"] if self._counts_lives else 0
        reward, terminated, truncated = env.step(action)
        if len(self._log) <= MAX_LOGGED_STEPS:
            self._log.append(logged)
        next_observation, episode = env.observation, None
        lost_life = self._counts_lives and env.info["lives"] < lives
        if terminated or truncated:
            episode = env.episode()
            if len(self._log) >= self._steps_per_seed:
                self.reseed()
            else:
                env.reset(None)
        return next_observation, reward, terminated or lost_life, env.observation, episode

    def state(self) -> dict[str, Any]:
        return {
            "seeds_used": self._seeds_used,
            "actions": np.array(self._log, self._spec.interface.actions.dtype),
            "observation": self.env.observation,
            "return": self.env.episode_return,
            "length": self.env.episode_length,
        }

    def restore(self, state: dict[str, Any]) -> dict[str, float] | None:
        """Returns None if the episode goes on exactly, else the episode that had to be closed."""
        self._seeds_used = state["seeds_used"] - 1
        self.reseed()
        actions = state["actions"]
        if 0 < len(actions) <= MAX_LOGGED_STEPS:
            env_actions = self._spec.interface.actions.to_env(actions)
            try:
                for action, logged in zip(env_actions, actions.tolist(), strict=True):
                    self.step(action, logged)
            except EnvFault:
                pass  # Actions from another history may be illegal here; the check below fails.
        reached = self.state()
        is_same = all(np.array_equal(reached[key], state[key]) for key in _PLACE)
        if is_same and arrays.equal(reached["observation"], state["observation"]):
            return None
        self._seeds_used = max(self._seeds_used, state["seeds_used"])
        self.reseed()
        missing = dict.fromkeys(self._spec.info_keys, float("nan"))
        return {"return": state["return"], "length": state["length"], **missing}


class LocalBatch:
    """Steps its environments one after another, in this process."""

    def __init__(self, spec: BatchSpec, indices: Sequence[int]) -> None:
        self._actions = spec.interface.actions
        self._streams = [_Stream(spec, index) for index in indices]

    def reset(self) -> Arrays:
        for stream in self._streams:
            stream.reseed()
        return self._observations()

    def step(self, actions: np.ndarray) -> Step:
        """`actions` are the agent's: indices, or vectors in [-1, 1]."""
        moves = zip(self._streams, self._actions.to_env(actions), actions.tolist(), strict=True)
        results = [stream.step(action, logged) for stream, action, logged in moves]
        next_observations, rewards, terminated, observations, episodes = zip(*results, strict=True)
        finished = [episode for episode in episodes if episode is not None]
        reached = arrays.stack(next_observations)
        return Step(
            reached,
            np.array(rewards),
            np.array(terminated),
            np.array([episode is not None for episode in episodes]),
            arrays.stack(observations) if finished else reached,
            finished,
        )

    def state(self) -> list[dict[str, Any]]:
        return [stream.state() for stream in self._streams]

    def restore(self, states: list[dict[str, Any]]) -> tuple[Arrays, list[Any]]:
        """Returns the observations, and for each environment None or its closed episode."""
        closed = [one.restore(state) for one, state in zip(self._streams, states, strict=True)]
        return self._observations(), closed

    def close(self) -> None:
        for stream in self._streams:
            stream.env.close()

    def _observations(self) -> Arrays:
        return arrays.stack([stream.env.observation for stream in self._streams])
