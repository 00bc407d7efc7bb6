"""Short plays of random actions that show whether copies repeat themselves and keep apart."""

import contextlib
import copy
import random
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.common import arrays
from tfrl.common.seeding import derive_seed, generator
from tfrl.envs.copies import Copies
from tfrl.envs.validation import EnvFault
from tfrl.spaces import masks, sets
from tfrl.spaces.interface import Interface, spaces_of
from tfrl.spaces.structure import parts

_MOVES, _FEWEST_MOVES, _SECONDS = 32, 4, 0.25


class Answer(NamedTuple):
    observation: object  # Its hash, or the type of the error that came in its place.
    reward: float = 0.0
    is_playing: bool = False


Trace = list[Answer]


class RandomPlayer:
    """Plays one copy. A move is a reset or a step, and a fault ends the episode."""

    def __init__(self, env: gym.Env, interface: Interface, name: str) -> None:
        self.env, self.batch = env, Copies([env], interface, lambda index: name)
        self._actions = interface.actions
        self.has_started = self.offers_mask = self.shares_arrays = False
        self.fault: EnvFault | None = None
        self.reward, self.steps, self.set_bytes = 0.0, 0, 0
        self.start_over()

    def start_over(self, seed: int = 0) -> "RandomPlayer":
        """The next move is a reset, and seeds and actions are again the first of this `seed`."""
        self._seed, self._episodes, self._rng = seed, 0, generator(seed, "probe")
        self.is_playing = False
        return self

    def next_move(self) -> Answer:
        try:
            if self.is_playing:
                action = masks.random_actions(self._actions, self._rng, 1, self._mask())
                step, self.steps = self.batch.step(self._actions.to_env(action)), self.steps + 1
                if step.fault:
                    raise step.fault
                self.is_playing, self.reward = not step.episodes, float(step.rewards[0])
            else:
                self._episodes += 1
                self.batch.reset([0], [derive_seed(self._seed, "probe", self._episodes)])
                self.is_playing, self.has_started, self.reward = True, True, 0.0
        except EnvFault as fault:
            self.is_playing, self.fault = False, fault
            return Answer(type(fault.__cause__))
        seen, interface = self.batch.observations, self.batch.interface
        held = sum(seen[leaf.name][0].nbytes for leaf in interface.observations.sets)
        self.set_bytes = max(self.set_bytes, held)
        return Answer(hash(tuple(map(sets.content, seen.values()))), self.reward, self.is_playing)

    def note_shared_arrays(self, other: "RandomPlayer") -> None:
        """Whether the other's move has overwritten this one's answer, though not its state."""
        batch, observations = self.batch, self.batch.interface.observations
        with contextlib.suppress(ValueError):  # There was no observation to keep.
            self.shares_arrays |= not arrays.equal(
                observations.read_rows(batch.raw), batch.observations
            )
        self.shares_arrays |= bool(batch.infos[0]) and batch.infos[0] is other.batch.infos[0]

    def _mask(self) -> np.ndarray | None:
        """Obeyed even if the run will not, since an illegal action may raise."""
        rows = self.batch.observations.get(masks.MASK)  # With pick_from: those that exist.
        with contextlib.suppress(Exception):  # The run itself reports a bad mask, if it is used.
            if self._actions.choices and (mask := self.batch.offered_mask(0)[0]) is not None:
                self.offers_mask = True
                return masks.as_bools(self._actions, mask)[None] & (True if rows is None else rows)
        return rows


def first_moves(player: RandomPlayer, most_to_see_an_end: int = 0) -> Trace:
    trace: Trace = []
    deadline, most = time.monotonic() + _SECONDS, max(_MOVES, most_to_see_an_end)
    while len(trace) < most and (len(trace) < _FEWEST_MOVES or time.monotonic() < deadline):
        trace.append(player.next_move())
        most = most if player.is_playing else _MOVES
    return trace


def moves(
    player: RandomPlayer,
    count: int,
    beside: RandomPlayer | None = None,
    seeds_globals: bool = False,
) -> Trace:
    """`beside` moves too, in between. `seeds_globals` seeds the global generators for each move."""
    trace = []
    for index in range(count):
        if seeds_globals:
            seed_global_generators(index)
        trace.append(player.next_move())
        if beside:
            # Sharing only random numbers does no harm to a score.
            with global_generators_kept(), _generators_of_spaces_kept(player.env):
                beside.next_move()
            player.note_shared_arrays(beside)
    return trace


def whole_episode(player: RandomPlayer, most_steps: int) -> Trace:
    trace = [player.start_over().next_move()]
    while player.is_playing and len(trace) <= most_steps:
        trace.append(player.next_move())
    return trace


def uses_global_generators(play: Callable[[], object]) -> bool:
    before = _global_state()
    play()
    return before != _global_state()


def seed_global_generators(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextlib.contextmanager
def _generators_of_spaces_kept(env: gym.Env) -> Iterator[None]:
    """Spaces are often attributes of the class, and each has a generator for `sample`."""
    found = [space for whole in spaces_of(env) for _, space in parts(whole)]
    kept = [(space, copy.deepcopy(space._np_random)) for space in found]
    yield
    for space, generator_before in kept:
        space._np_random = generator_before


def _global_state() -> tuple[Any, ...]:
    _, keys, *rest = np.random.get_state()
    return np.array(keys).tobytes(), rest, random.getstate()
