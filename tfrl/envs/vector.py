"""Training environments, stepped together and restorable to where they were."""

import collections
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import RunError
from tfrl.common.seeding import derive_seed
from tfrl.envs import layers
from tfrl.envs.copies import Copies
from tfrl.envs.factory import EnvFactory
from tfrl.envs.steps import Step
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector_adapter import VectorAdapter
from tfrl.envs.wrappers import Borrowed
from tfrl.spaces.actions import for_a_vector
from tfrl.spaces.interface import Interface

# Beyond this an endless episode's log would only grow, and take too long to play back.
_LONGEST_LOG = 100_000
# Seeding reloads the ROM, which costs as much as 200 steps.
_ATARI_STEPS_PER_SEED = 2_000


class Restored(NamedTuple):
    closed: dict[str, float] | None  # The episode that could not go on.
    lost: Sequence[str] = ()  # Attributes that came back with other values.


class Envs(Protocol):
    def begin(self) -> Arrays:
        """Starts an episode wherever none is in progress, and gives what to act on."""

    def step(self, actions: np.ndarray) -> Step: ...
    def state(self) -> list[dict[str, Any]]: ...
    def restore(self, states: list[dict[str, Any]]) -> list[dict[str, float] | None]:
        """For each environment: None if it goes on exactly, else the episode that was closed."""

    def close(self) -> None: ...


class Rounds(Protocol):
    """The same copies, for whoever chooses the episodes that they play."""

    def start(self, seeds: Sequence[int | None]) -> Arrays:
        """New episodes, except where the seed is None. A VectorEnv takes the first seed alone."""

    def play_on(self, actions: np.ndarray, is_playing: np.ndarray) -> Step:
        """Raises any fault. Its rows are the playing copies', but `observations` has them all."""


@dataclasses.dataclass(frozen=True)
class EnvsSpec:
    factory: EnvFactory
    interface: Interface
    seed: int
    info_keys: tuple[str, ...] = ()
    terminal_on_life_loss: bool = False
    may_replay: bool = False  # On anything but a repeatable simulator, old actions could do harm.
    share_arrays: bool = False
    is_graph: bool = False


def between_episodes(seeds_used: int) -> dict[str, Any]:
    """The state of an environment whose next episode takes a new seed."""
    return {"seeds_used": seeds_used, "observation": None}


def closed_episodes(restored: Sequence[Restored]) -> list[dict[str, float] | None]:
    """Also reports the state that was seen to be lost."""
    if lost := sorted({name for one in restored for name in one.lost}):
        warnings.warn(
            f"The resume did not bring back {', '.join(lost[:5])}{' and more' * (len(lost) > 5)}. "
            "If the environment keeps state from one episode to the next, such as a curriculum, "
            "give it the methods state_dict() and load_state_dict(state).",
            stacklevel=1,
        )
    return [one.closed for one in restored]


def _load(state_dicts: layers.StateDicts, saved: list[Any], label: str) -> None:
    try:
        state_dicts.load(saved)
    except Exception as error:
        raise EnvFault(f"{label}, in load_state_dict(): {type(error).__name__}: {error}") from error


class InProcessEnvs:
    """Keeps the seed and the actions that lead to each copy's present state.

    Pickling is silently wrong for MuJoCo and ALE, so a state is restored by playing it again.
    """

    def __init__(self, spec: EnvsSpec, indices: Sequence[int], lone: gym.Env | None = None) -> None:
        self._spec, self._indices, count = spec, indices, len(indices)
        envs = [Borrowed(lone)] if lone is not None else _make(spec.factory, count)
        self._copies = Copies(envs, spec.interface, self._label, spec.info_keys, spec.share_arrays)
        # A lone environment waits between episodes, where an evaluation may borrow it.
        self._is_lone = lone is not None
        self._steps_per_seed = _ATARI_STEPS_PER_SEED if spec.factory.is_atari else 0
        self._counts_lives = spec.factory.is_atari and spec.terminal_on_life_loss
        self._seeds_used = [0] * count
        self._state_dicts = list(map(layers.StateDicts, envs))
        self._state_dicts_at_seed: list[list[Any]] = [[]] * count
        # The newest actions of all copies. Each copy's own begin at the step of its last seed.
        self._log: collections.deque[np.ndarray] = collections.deque(maxlen=_LONGEST_LOG + 1)
        self._steps, self._seeded_at = 0, [0] * count

    def begin(self) -> Arrays:
        if waiting := np.flatnonzero(~self._copies.is_playing).tolist():
            self._reset(waiting)
        return self._copies.observations

    def step(self, actions: np.ndarray) -> Step:
        """`actions` are the agent's: indices, or vectors in [-1, 1]."""
        copies = self._copies
        lives = self._lives() if self._counts_lives else None
        step = copies.step(self._spec.interface.actions.to_env(actions))
        self._log.append(actions.copy())
        self._steps += 1
        if lives is not None and not step.fault:
            step = step._replace(terminated=step.terminated | (self._lives() < lives))
        if not step.episodes or step.fault:
            return step
        for _ in range(len(self._log) - (self._steps - min(self._seeded_at))):
            self._log.popleft()
        try:
            return step._replace(observations=None if self._is_lone else self.begin())
        except EnvFault as fault:
            return step._replace(observations=None, fault=fault)

    def start(self, seeds: Sequence[int | None]) -> Arrays:
        if which := [i for i, seed in enumerate(seeds) if seed is not None]:
            try:
                self._copies.reset(which, [seeds[i] for i in which])
            finally:
                self._copies.is_playing[:] = False  # No checkpoint goes on with such an episode.
        return self._copies.observations

    def play_on(self, actions: np.ndarray, is_playing: np.ndarray) -> Step:
        copies, which = self._copies, np.flatnonzero(is_playing).tolist()
        if not which:
            nothing, flags = arrays.rows(copies.observations, is_playing), is_playing[:0]
            channels = dict.fromkeys(copies.channels, np.zeros(0))
            return Step(
                nothing, np.zeros(0), flags, flags, copies.observations, {}, None, None, channels
            )
        chosen = self._spec.interface.actions.to_env(actions[is_playing])
        step = copies.step(chosen, None if len(which) == len(actions) else which)
        if step.fault:
            raise step.fault
        return step._replace(observations=copies.observations)

    def state(self) -> list[dict[str, Any]]:
        actions = self._spec.interface.actions
        log: np.ndarray = np.array(self._log, actions.dtype)
        log = log.reshape(-1, len(self._indices), *actions.shape)
        states = []
        for i, env in enumerate(self._copies.envs):
            state = between_episodes(self._seeds_used[i]) | {"state_dicts": self._saved(i)}
            if self._copies.is_playing[i]:
                state |= self._place(i) | {
                    "actions": log[max(0, len(log) - (self._steps - self._seeded_at[i])) :, i],
                    "state_dicts_at_seed": self._state_dicts_at_seed[i],
                    "counters": layers.counters(env),
                }
            states.append(state)
        return states

    def restore(self, states: list[dict[str, Any]]) -> list[dict[str, float] | None]:
        return closed_episodes(self.restore_each(states))

    def restore_each(self, states: list[dict[str, Any]]) -> list[Restored]:
        restored = [self._restore(i, state) for i, state in enumerate(states)]
        logs = {i: states[i]["actions"] for i in np.flatnonzero(self._copies.is_playing).tolist()}
        self._steps, actions = max(map(len, logs.values()), default=0), self._spec.interface.actions
        log: np.ndarray = np.zeros((self._steps, len(states), *actions.shape), actions.dtype)
        self._seeded_at = [self._steps - len(logs.get(i, ())) for i in range(len(states))]
        for i, own in logs.items():
            log[self._seeded_at[i] :, i] = np.reshape(own, (-1, *actions.shape))
        self._log.clear()
        self._log.extend(log)
        return restored

    def close(self) -> None:
        self._copies.close()

    def _label(self, i: int) -> str:
        return f"environment {self._indices[i]} ({self._spec.factory.name})"

    def _lives(self) -> np.ndarray:
        return np.array([info["lives"] for info in self._copies.infos])

    def _reset(self, which: list[int]) -> None:
        seeds: list[int | None] = []
        for i in which:
            if 0 < self._steps - self._seeded_at[i] < self._steps_per_seed:
                seeds.append(None)
                continue
            self._seeds_used[i] += 1
            self._seeded_at[i], self._state_dicts_at_seed[i] = self._steps, self._saved(i)
            seeds.append(
                derive_seed(self._spec.seed, "train", self._indices[i], self._seeds_used[i])
            )
        self._copies.reset(which, seeds)

    def _place(self, i: int) -> dict[str, Any]:
        tally, observations = self._copies.tally, self._copies.observations
        return {
            "observation": {name: np.asarray(values[i]) for name, values in observations.items()},
            "return": tally.returns[i].item(),
            "length": tally.lengths[i].item(),
        }

    def _restore(self, i: int, state: dict[str, Any]) -> Restored:
        was_playing = state["observation"] is not None
        replays = was_playing and self._spec.may_replay and len(state["actions"]) <= _LONGEST_LOG
        self._copies.is_playing[i] = is_back = replays and self._replay(i, state)
        _load(self._state_dicts[i], state.get("state_dicts", []), self._label(i))
        then = state.get("counters", {}) if replays else {}
        now = layers.counters(self._copies.envs[i])
        lost = [name for name in then if now.get(name) != then[name]]
        self._seeds_used[i] = max(self._seeds_used[i] * (not is_back), state["seeds_used"])
        if is_back or not was_playing:
            return Restored(None, lost)
        missing = dict.fromkeys(self._copies.channels, float("nan"))
        return Restored({"return": state["return"], "length": state["length"], **missing}, lost)

    def _replay(self, i: int, state: dict[str, Any]) -> bool:
        """Whether playing the logged actions again led to the same place."""
        self._seeds_used[i], actions = state["seeds_used"] - 1, state["actions"]
        self._steps = self._seeded_at[i] = 0
        _load(self._state_dicts[i], state.get("state_dicts_at_seed", []), self._label(i))
        try:
            self._reset([i])
            for action in self._spec.interface.actions.to_env(actions) if len(actions) else ():
                step, self._steps = self._copies.step([action], [i]), self._steps + 1
                if step.fault:
                    return False
                if step.episodes:
                    self._reset([i])
        except EnvFault:  # Actions from another history may be illegal here.
            return False
        reached: dict[str, Any] = self._place(i) | {"seeds_used": self._seeds_used[i]}
        is_same = all(reached[key] == state[key] for key in ("seeds_used", "return", "length"))
        return is_same and arrays.equal(reached["observation"], state["observation"])

    def _saved(self, i: int) -> list[Any]:
        return self._state_dicts[i].save(has_been_reset=self._copies.raw[i] is not None)


def _make(factory: EnvFactory, count: int) -> list[gym.Env]:
    envs: list[gym.Env] = []
    try:
        while len(envs) < count:
            envs.append(factory.make())
    except RunError as error:
        for env in envs:
            env.close()
        hint = f" That was after {len(envs)} copies; a lower num_envs may help."
        raise RunError(f"{error}{hint * bool(envs)}") from error.__cause__
    return envs


class UsersVectorEnvs:
    """The user's VectorEnv. It cannot be put back, so a resume starts new episodes."""

    def __init__(self, spec: EnvsSpec, vector: VectorEnv) -> None:
        self._spec = spec
        self._adapter = VectorAdapter(vector, spec.interface, spec.factory.name, spec.info_keys)
        self._vector, self._state_dicts, self._seeds_used = vector, layers.StateDicts(vector), 0

    def begin(self) -> Arrays:
        self._seeds_used += 1
        self._adapter.reset(derive_seed(self._spec.seed, "train", self._seeds_used))
        return self._adapter.observations

    def step(self, actions: np.ndarray) -> Step:
        return self._adapter.step(for_a_vector(self._spec.interface.actions, actions))

    def start(self, seeds: Sequence[int | None]) -> Arrays:
        self._seeds_used += 1
        self._adapter.reset(seeds[0])
        return self._adapter.observations

    def play_on(self, actions: np.ndarray, is_playing: np.ndarray) -> Step:
        return self.step(actions).only(is_playing)._replace(observations=self._adapter.observations)

    def state(self) -> list[dict[str, Any]]:
        """One entry stands for all its environments."""
        state_dicts = self._state_dicts.save(self._seeds_used > 0)
        return [between_episodes(self._seeds_used) | {"state_dicts": state_dicts}]

    def restore(self, states: list[dict[str, Any]]) -> list[dict[str, float] | None]:
        self._seeds_used = states[0]["seeds_used"]
        _load(self._state_dicts, states[0].get("state_dicts", []), self._spec.factory.name)
        inner = self._vector.unwrapped
        is_remote = "state_dicts" in states[0] and isinstance(inner, AsyncVectorEnv)
        if is_remote and layers.copies_have(inner, "state_dict"):
            warnings.warn(
                "The resume did not bring back the state_dict() of the copies in an "
                "AsyncVectorEnv. Pass a function that makes one copy, with env_workers.",
                stacklevel=1,
            )
        return [{"return": 0.0, "length": 0}] * self._vector.num_envs

    def close(self) -> None:
        pass
