"""Training environments, stepped together and restorable to where they were."""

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
from tfrl.envs.factory import EnvFactory
from tfrl.envs.validation import CheckedEnv, EnvFault, Outcome
from tfrl.envs.vector_adapter import VectorAdapter
from tfrl.envs.wrappers import Borrowed
from tfrl.spaces.interface import Interface

# Beyond this an endless episode's log would only grow, and take too long to play back.
_LONGEST_LOG = 100_000
# Seeding reloads the ROM, which costs as much as 200 steps.
_ATARI_STEPS_PER_SEED = 2_000
_PLACE = ("seeds_used", "actions", "return", "length")


class Step(NamedTuple):
    """One step of every environment. Resets happen within it, and are never steps themselves."""

    next_observations: Arrays  # What each action led to, also at an episode's end.
    rewards: np.ndarray
    terminated: np.ndarray  # No value lies beyond; true also for a lost life, if that counts.
    ended: np.ndarray  # The episode is over.
    observations: Arrays | None  # What to act on next. If None, ask the batch to `begin`.
    episodes: list[dict[str, float]]
    # Which environments took a step, unless all did. The others count as ended.
    stepped: np.ndarray | None = None
    fault: Any = None  # An EnvFault, for the caller to raise once it has stored the rest.
    # Numbers beside the reward, by the name of their sum in an episode's record.
    channels: Arrays = {}  # noqa: RUF012

    def only(self, which: np.ndarray) -> "Step":
        outcomes = self.rewards[which], self.terminated[which], self.ended[which]
        reached, channels = (arrays.rows(x, which) for x in (self.next_observations, self.channels))
        return Step(reached, *outcomes, None, self.episodes, channels=channels)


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


@dataclasses.dataclass(frozen=True)
class EnvsSpec:
    factory: EnvFactory
    interface: Interface
    seed: int
    info_keys: tuple[str, ...] = ()
    terminal_on_life_loss: bool = False
    may_replay: bool = False  # On anything but a repeatable simulator, old actions could do harm.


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


def _stacked(
    outcomes: Sequence[Outcome | None], envs: Sequence[CheckedEnv], are_all_playing: bool = True
) -> Step:
    """An outcome is None for an environment that took no step."""
    stepped, names = None, envs[0].channel_sums
    if None in outcomes:
        stepped = np.array([outcome is not None for outcome in outcomes])
        pairs = zip(outcomes, envs, strict=True)
        outcomes = [one or Outcome(env.observation, 0.0, False, {}) for one, env in pairs]
    next_observations, rewards, terminated, episodes, channels = zip(*outcomes, strict=True)
    reached = observations = arrays.stack(next_observations)
    ended = [episode is not None for episode in episodes]
    if any(ended):
        observations = arrays.stack([env.observation for env in envs])
    return Step(
        reached,
        np.array(rewards),
        np.array(terminated),
        np.array(ended),
        observations if are_all_playing else None,
        list(filter(None, episodes)),
        stepped,
        None,
        {name: np.array([row.get(name, 0.0) for row in channels]) for name in names},
    )


class _RestorableEnv:
    """An environment with the seed and the actions that lead to its present state.

    Pickling is silently wrong for MuJoCo and ALE, so a state is restored by playing it again.
    """

    def __init__(self, spec: EnvsSpec, index: int, env: gym.Env) -> None:
        label = f"environment {index} ({spec.factory.name})"
        self.env = CheckedEnv(env, spec.interface, label, spec.info_keys)
        self.is_playing = False
        self._spec, self._index = spec, index
        self._steps_per_seed = _ATARI_STEPS_PER_SEED if spec.factory.is_atari else 0
        self._counts_lives = spec.factory.is_atari and spec.terminal_on_life_loss
        self._seeds_used = 0
        self._log: list[Any] = []
        self._state_dicts = layers.StateDicts(env)
        self._state_dicts_at_seed: list[Any] = []

    def begin(self) -> None:
        if 0 < len(self._log) < self._steps_per_seed:
            self.env.reset(None)
        else:
            self._seeds_used += 1
            self._log, self._state_dicts_at_seed = [], self._saved_state_dicts()
            self.env.reset(derive_seed(self._spec.seed, "train", self._index, self._seeds_used))
        self.is_playing = True

    def step(self, action: Any, logged: Any) -> Outcome:
        env, self.is_playing = self.env, False  # As it stays if the environment raises.
        lives = env.info["lives"] if self._counts_lives else 0
        outcome = env.step(action)
        self.is_playing = outcome.episode is None
        if len(self._log) <= _LONGEST_LOG:
            self._log.append(logged)
        if self._counts_lives and env.info["lives"] < lives:
            return outcome._replace(terminated=True)
        return outcome

    def state(self) -> dict[str, Any]:
        state = between_episodes(self._seeds_used) | {"state_dicts": self._saved_state_dicts()}
        if not self.is_playing:
            return state
        return state | {
            "actions": np.array(self._log, self._spec.interface.actions.dtype),
            "observation": self.env.observation,
            "return": self.env.episode_return,
            "length": self.env.episode_length,
            "state_dicts_at_seed": self._state_dicts_at_seed,
            "counters": layers.counters(self.env.env),
        }

    def restore(self, state: dict[str, Any]) -> Restored:
        was_playing = state["observation"] is not None
        replays = was_playing and self._spec.may_replay and len(state["actions"]) <= _LONGEST_LOG
        is_back = replays and self._replay(state)
        _load(self._state_dicts, state.get("state_dicts", []), self.env.label)
        then, now = state.get("counters", {}) if replays else {}, layers.counters(self.env.env)
        lost = [name for name in then if now.get(name) != then[name]]
        if is_back:
            return Restored(None, lost)
        self._seeds_used = max(self._seeds_used, state["seeds_used"])
        self.is_playing, self._log = False, []
        if not was_playing:
            return Restored(None)
        missing = dict.fromkeys((*self.env.channel_sums, *self._spec.info_keys), float("nan"))
        return Restored({"return": state["return"], "length": state["length"], **missing}, lost)

    def _replay(self, state: dict[str, Any]) -> bool:
        """Whether playing the logged actions again led to the same place."""
        self._seeds_used, actions = state["seeds_used"] - 1, state["actions"]
        _load(self._state_dicts, state.get("state_dicts_at_seed", []), self.env.label)
        try:
            self.begin()
            env_actions = self._spec.interface.actions.to_env(actions) if len(actions) else ()
            for action, logged in zip(env_actions, actions.tolist(), strict=True):
                if self.step(action, logged).episode:
                    self.begin()
        except EnvFault:  # Actions from another history may be illegal here.
            return False
        reached = self.state()
        is_same = all(np.array_equal(reached[key], state[key]) for key in _PLACE)
        return is_same and arrays.equal(reached["observation"], state["observation"])

    def _saved_state_dicts(self) -> list[Any]:
        return self._state_dicts.save(has_been_reset=bool(self.env.observation))


def _load(state_dicts: layers.StateDicts, saved: list[Any], label: str) -> None:
    try:
        state_dicts.load(saved)
    except Exception as error:
        raise EnvFault(f"{label}, in load_state_dict(): {type(error).__name__}: {error}") from error


class InProcessEnvs:
    """Steps its environments one after another, in this process."""

    def __init__(self, spec: EnvsSpec, indices: Sequence[int], lone: gym.Env | None = None) -> None:
        self._actions = spec.interface.actions
        # A lone environment waits between episodes, where an evaluation may borrow it.
        self._is_lone = lone is not None
        self._copies: list[_RestorableEnv] = []
        try:
            for index in indices:
                env = spec.factory.make() if lone is None else Borrowed(lone)
                self._copies.append(_RestorableEnv(spec, index, env))
        except RunError as error:
            self.close()
            hint = f" That was after {len(self._copies)} copies; a lower num_envs may help."
            raise RunError(f"{error}{hint * bool(self._copies)}") from error.__cause__
        self._envs = [copy.env for copy in self._copies]

    def begin(self) -> Arrays:
        for copy in self._copies:
            if not copy.is_playing:
                copy.begin()
        return arrays.stack([env.observation for env in self._envs])

    def step(self, actions: np.ndarray) -> Step:
        """`actions` are the agent's: indices, or vectors in [-1, 1]."""
        moves = zip(self._copies, self._actions.to_env(actions), actions.tolist(), strict=True)
        outcomes: list[Outcome | None] = []
        fault, are_all_playing = None, True
        for copy, action, logged in moves:
            outcome = None
            try:
                outcome = copy.step(action, logged)
                if not copy.is_playing and not self._is_lone:
                    copy.begin()
            except EnvFault as error:
                fault = fault or error
            outcomes.append(outcome)
            are_all_playing &= copy.is_playing
        step = _stacked(outcomes, self._envs, are_all_playing)
        return step._replace(fault=fault) if fault else step

    def state(self) -> list[dict[str, Any]]:
        return [copy.state() for copy in self._copies]

    def restore(self, states: list[dict[str, Any]]) -> list[dict[str, float] | None]:
        return closed_episodes(self.restore_each(states))

    def restore_each(self, states: list[dict[str, Any]]) -> list[Restored]:
        return [copy.restore(state) for copy, state in zip(self._copies, states, strict=True)]

    def close(self) -> None:
        for copy in self._copies:
            copy.env.close()


class UsersVectorEnvs:
    """The user's VectorEnv. It cannot be put back, so a resume starts new episodes."""

    def __init__(self, spec: EnvsSpec, vector: VectorEnv) -> None:
        self._spec = spec
        self._adapter = VectorAdapter(vector, spec.interface, spec.factory.name, spec.info_keys)
        self._vector, self._state_dicts, self._seeds_used = vector, layers.StateDicts(vector), 0

    def begin(self) -> Arrays:
        self._seeds_used += 1
        self._adapter.reset(derive_seed(self._spec.seed, "train", self._seeds_used))
        return arrays.stack([env.observation for env in self._adapter.envs])

    def step(self, actions: np.ndarray) -> Step:
        outcomes = self._adapter.step(list(self._spec.interface.actions.to_env(actions)))
        return _stacked(outcomes, self._adapter.envs)

    def state(self) -> list[dict[str, Any]]:
        first, *others = [between_episodes(self._seeds_used)] * len(self._adapter.envs)
        return [first | {"state_dicts": self._state_dicts.save(self._seeds_used > 0)}, *others]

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
        return [{"return": 0.0, "length": 0}] * len(states)

    def close(self) -> None:
        pass
