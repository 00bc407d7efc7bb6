"""Environments that play a round of episodes side by side, the same for every player."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from tfrl.common import arrays
from tfrl.common.errors import RunError
from tfrl.common.seeding import derive_seed
from tfrl.envs import layers
from tfrl.envs.copies import Copies
from tfrl.envs.probe import ProbedEnv
from tfrl.envs.steps import Step
from tfrl.envs.vector_adapter import VectorAdapter
from tfrl.evaluation.players import random_actions

MOST_AT_ONCE = 25
# Between two episodes, up to so many scenarios of a list are skipped, so that few span it. Where
# the clock may not decide, the resets that this takes must stay few.
_SHORT_SKIP, _LONG_SKIP, _SECONDS_TO_SKIP = 16, 128, 0.05


class Stream(NamedTuple):
    """Episodes that are the same each time, and that no stream with another seed plays."""

    seed: int
    may_use_the_clock: bool = True
    rival: int | None = None  # In a game: the one that is played. By default, each in turn.


class EvaluationEnvs(Protocol):
    most_at_once: int
    fewest_at_once: int

    @property
    def batch(self) -> Copies | VectorAdapter: ...

    def round(
        self, stream: Stream, played: int, seeds: Sequence[int]
    ) -> contextlib.AbstractContextManager[int]:
        """Starts the episodes that follow `played`, for the first of `seeds`. Gives how many."""

    def step(self, actions: Any, which: np.ndarray) -> tuple[Step, int]:
        """For the episodes at these places. Also gives the simulator steps that this took."""

    def close(self) -> None: ...


def open_evaluation_envs(probed: ProbedEnv, info_keys: Sequence[str]) -> EvaluationEnvs:
    if probed.graph:
        return _Graph(probed, info_keys)
    if probed.vector:
        return _Vector(probed, info_keys)
    return (_InTurn if probed.traits.carried else _SideBySide)(probed, info_keys)


def _as_batch(envs: list[gym.Env], probed: ProbedEnv, info_keys: Sequence[str]) -> Copies:
    def label(index: int) -> str:
        return f"evaluation environment {index} ({probed.factory.name})"

    return Copies(envs, probed.interface, label, info_keys, probed.traits.share_arrays)


def _step(copies: Copies, actions: Any, which: np.ndarray) -> tuple[Step, int]:
    step = copies.step(actions, None if len(which) == len(copies.envs) else which.tolist())
    if step.fault:
        raise step.fault
    return step, len(which)


class _SideBySide:
    fewest_at_once = 1

    def __init__(self, probed: ProbedEnv, info_keys: Sequence[str]) -> None:
        self._probed, self._info_keys = probed, info_keys
        is_alone = probed.lone is not None or probed.traits.may_share_state
        self.most_at_once = 1 if is_alone else MOST_AT_ONCE
        self.batch = _as_batch([probed.make()], probed, info_keys)
        # The emulator runs without the interpreter lock. A user's wrappers may not expect threads.
        has_only_emulators = probed.factory.is_atari and not probed.factory.wrappers
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE) if has_only_emulators else None

    @contextlib.contextmanager
    def round(self, stream: Stream, played: int, seeds: Sequence[int]) -> Iterator[int]:
        if len(envs := list(self.batch.envs)) < len(seeds):
            with contextlib.suppress(RunError):  # Fewer copies only take longer.
                while len(envs) < len(seeds):
                    envs.append(self._probed.make())
            self.batch = _as_batch(envs, self._probed, self._info_keys)
        count = min(len(seeds), len(envs))
        self.batch.map = self._threads.map if self._threads and count > 1 else None
        if lineup := self.batch.lineup:  # Sides and rivals take turns.
            sides, pairings = len(lineup.sides), lineup.pairings
            first, cycle = (0, pairings) if stream.rival is None else (stream.rival * sides, sides)
            seeds = [x - x % pairings + first + n % cycle for n, x in enumerate(seeds, played)]
        self.batch.reset(list(range(count)), seeds[:count])
        yield count

    def step(self, actions: Any, which: np.ndarray) -> tuple[Step, int]:
        return _step(self.batch, actions, which)

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()
        self.batch.close()


class _InTurn:
    """For an environment whose next episode depends on how many it has played, as with a list.

    Each episode starts from the place at which it started for the first player. Where that place
    cannot be set, a new copy is reset until it gets there.
    """

    most_at_once = fewest_at_once = 1

    def __init__(self, probed: ProbedEnv, info_keys: Sequence[str]) -> None:
        assert probed.traits.carried
        self._probed, self._info_keys, self._origin = probed, info_keys, probed.traits.carried.start
        self.batch = _as_batch([probed.make()], probed, info_keys)
        self._resets = 0  # Of the present copy.
        # By stream: the place of each episode, and the place that the last of them left.
        self._starts: dict[Stream, list[Any]] = {}
        self._ends: dict[Stream, Any] = {}

    @contextlib.contextmanager
    def round(self, stream: Stream, played: int, seeds: Sequence[int]) -> Iterator[int]:
        starts, found = self._starts.setdefault(stream, []), self._place()
        try:
            while len(starts) <= played:
                self._go_to(self._ends.get(stream, self._origin or 0))
                starts.append(self._after_a_skip(stream, len(starts)))
                self._ends[stream] = self._place()
            self._go_to(starts[played])
            self._resets += 1
            self.batch.reset([0], seeds[:1])
            yield 1
            if played == len(starts) - 1:
                self._ends[stream] = self._place()
        finally:
            if self._probed.lone is not None:  # Training goes on from its own place.
                self._go_to(found)

    def step(self, actions: Any, which: np.ndarray) -> tuple[Step, int]:
        return _step(self.batch, actions, which)

    def close(self) -> None:
        self.batch.close()

    def _after_a_skip(self, stream: Stream, episode: int) -> Any:
        """A place from which a reset has been seen to work. A list that has run out starts over."""
        most = _LONG_SKIP if stream.may_use_the_clock and self._origin else _SHORT_SKIP
        deadline = time.monotonic() + _SECONDS_TO_SKIP
        try:
            for skipped in range(derive_seed(stream.seed, "skip", episode) % most):
                if skipped >= _SHORT_SKIP and time.monotonic() > deadline:
                    break
                self._skip()
            if not self._origin:
                return self._resets
            place = self._place()
            self._skip()
            return place
        except Exception:
            return self._origin or 0

    def _skip(self) -> None:
        self._resets += 1
        self.batch.envs[0].reset(seed=self._resets)

    def _place(self) -> Any:
        return self._origin.anew(self._env) if self._origin else self._resets

    def _go_to(self, place: Any) -> None:
        if isinstance(place, layers.Bookmark):
            place.restore(self._env)
            return
        if place < self._resets:
            self.batch.close()
            self.batch = _as_batch([self._probed.make()], self._probed, self._info_keys)
            self._resets = 0
        while self._resets < place:
            self._skip()

    @property
    def _env(self) -> gym.Env:
        return self.batch.envs[0] if self._probed.lone is None else self._probed.lone


class _Vector:
    """A VectorEnv steps all its environments, so those that have finished play on at random."""

    def __init__(self, probed: ProbedEnv, info_keys: Sequence[str]) -> None:
        assert probed.vector
        self.batch = VectorAdapter(probed.vector, probed.interface, probed.factory.name, info_keys)
        self._vector, self._actions = probed.vector, probed.interface.actions
        # Copies that ignore their seeds may all be in the same scenario, which counts once.
        count = 1 if probed.traits.may_share_state else probed.vector.num_envs
        self.most_at_once = self.fewest_at_once = count

    @contextlib.contextmanager
    def round(self, stream: Stream, played: int, seeds: Sequence[int]) -> Iterator[int]:
        self._rng = np.random.default_rng(seeds[0])
        self.batch.reset(seeds[0])
        yield self.most_at_once

    def step(self, actions: Any, which: np.ndarray) -> tuple[Step, int]:
        space, count = self._vector.single_action_space, self._vector.num_envs
        every = random_actions(self._actions, self._rng, self.batch.observations)
        if isinstance(every, np.ndarray):
            every[which] = np.reshape(actions, every[which].shape)
        else:
            for index, action in zip(which, actions, strict=True):
                every[index] = action
            every = concatenate(space, every, create_empty_array(space, count))  # type: ignore[arg-type]
        step = self.batch.step(every)
        over = np.flatnonzero(step.ended if step.stepped is None else step.ended & step.stepped)
        ours = arrays.rows(step.episodes, np.isin(over, which)) if step.episodes else {}
        taken = count if step.stepped is None else int(step.stepped.sum())
        return step.only(which)._replace(episodes=ours), taken

    def close(self) -> None:
        pass


class _Graph(_Vector):
    """A small vector of a GraphEnv, in which each episode depends on its own seed alone."""

    def __init__(self, probed: ProbedEnv, info_keys: Sequence[str]) -> None:
        from tfrl.graph_envs.vector import GraphVector

        vector = GraphVector(probed.graph, MOST_AT_ONCE, apart=True)
        super().__init__(dataclasses.replace(probed, vector=vector), info_keys)
        self.fewest_at_once = 1

    @contextlib.contextmanager
    def round(self, stream: Stream, played: int, seeds: Sequence[int]) -> Iterator[int]:
        self._rng = np.random.default_rng(seeds[0])
        self.batch.reset(list(seeds))
        yield len(seeds)

    def step(self, actions: Any, which: np.ndarray) -> tuple[Step, int]:
        return super().step(actions, which)[0], len(which)
