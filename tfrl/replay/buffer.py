"""The replay buffer: steps go in, and batches of n-step transitions come out."""

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from tfrl.config.settings import Config
from tfrl.envs.interface import Interface
from tfrl.errors import UsageError
from tfrl.replay import Rows
from tfrl.replay.frames import Frames
from tfrl.replay.n_step import NStep
from tfrl.replay.priorities import Priorities
from tfrl.replay.ring import Layout, Ring
from tfrl.seeding import generator

_OBSERVATIONS = ("observation", "next_observation")
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Replay:
    def __init__(self, config: Config, interface: Interface) -> None:
        self._config = config
        self._rng = generator(config.seed, "replay")
        actors = config.num_actors or 1
        self._windows = [NStep(config.n_step, config.gamma) for _ in range(actors)]
        self._ring = Ring(config.replay_capacity, _layout(config, interface))
        self._frames = None
        if interface.observations.is_image:
            shape, planes = interface.observations.shape, _planes(interface)
            self._frames = Frames(shape, planes, actors * config.num_envs, config.replay_capacity)
        self._priorities = None
        if config.prioritized:
            self._priorities = Priorities(config.replay_capacity, config.priority_alpha)

    def __len__(self) -> int:
        return len(self._ring)

    def add(
        self,
        observations: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        next_observations: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
        actor: int = 0,
    ) -> None:
        """Takes one step of each of an actor's environments, with raw rewards."""
        rewards = rewards * self._config.reward_scale
        if (limit := self._config.reward_clip) is not None:
            rewards = np.clip(rewards, -limit, limit)
        frames, first = self._frames, actor * len(actions)
        chunks_before = frames.chunks_started if frames else 0
        if frames:
            observations = frames.add(observations, first)
            next_observations = frames.add(next_observations, first)
        step = {
            "observation": observations,
            "action": actions,
            "reward": rewards,
            "next_observation": next_observations,
        }
        self._store(self._windows[actor].add(step, terminated, ended))
        if frames and frames.chunks_started > chunks_before:
            holders = filter(None, (self._ring.filled(), *(w.open for w in self._windows)))
            frames.keep_only([rows[name] for rows in holders for name in _OBSERVATIONS])

    def close_episodes(self, envs: np.ndarray, actor: int = 0) -> None:
        """Marks a break in the masked environments, which no transition may span."""
        self._store(self._windows[actor].close(envs))

    def sample(self, batches: int, beta: float = 1.0) -> tuple[np.ndarray, Rows]:
        """Returns the slots drawn and their transitions, as `[batches, batch_size, ...]`."""
        shape = (batches, self._config.batch_size)
        if self._priorities is None:
            slots = self._rng.integers(len(self), size=shape)
            return slots, self.take(slots)
        slots, weights = self._priorities.sample(self._rng, shape, beta)
        return slots, self.take(slots) | {"weight": weights}

    def take(self, slots: np.ndarray) -> Rows:
        rows = self._ring.take(slots)
        if self._frames:
            rows |= {name: self._frames.gather(rows[name]) for name in _OBSERVATIONS}
        return rows

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if self._priorities:
            self._priorities.update(slots, priorities)

    def recent_observations(self, count: int, among: int) -> np.ndarray:
        """`count` observations spread evenly over the newest `among`."""
        ages = np.linspace(1, min(among, len(self)), count).round().astype(np.int64)
        return self.take((self._ring.added - ages) % self._ring.capacity)["observation"]

    def state(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "windows": [window.state() for window in self._windows],
            "ring": self._ring.state(),
            "frames": self._frames and self._frames.state(),
            "priorities": self._priorities and self._priorities.state(len(self)),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        for window, stored in zip(self._windows, state["windows"], strict=True):
            window.restore(stored)
        self._ring.restore(state["ring"])
        if self._frames:
            self._frames.restore(state["frames"])
        if self._priorities:
            self._priorities.restore(state["priorities"])

    def _store(self, rows: Rows) -> None:
        if not rows or not len(rows["reward"]):
            return
        config = self._config
        if config.mask_probability < 1:
            draws = self._rng.random((len(rows["reward"]), config.members))
            rows["mask"] = draws < config.mask_probability
        slots = self._ring.add(rows)
        if self._priorities:
            self._priorities.add(slots)


def bytes_needed(config: Config, interface: Interface) -> int:
    """The size of a full replay, taking channels-first grey planes to be a stack of frames."""
    layout = _layout(config, interface).values()
    row = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout)
    if interface.observations.is_image:
        planes = _planes(interface)
        is_colour = planes == 3 and not config.pixels
        row += math.prod(interface.observations.shape) // (1 if is_colour else planes)
    return config.replay_capacity * (row + 32 * config.prioritized)


def refuse_if_too_large(config: Config, interface: Interface) -> None:
    memory = psutil.virtual_memory().total
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            memory = min(memory, int(Path(path).read_text()))
    needed = bytes_needed(config, interface)
    if needed > 0.9 * memory:
        fitting = int(config.replay_capacity * 0.7 * memory / needed)
        raise UsageError(
            f"replay_capacity={config.replay_capacity} needs {needed / 1e9:,.1f} GB, but this "
            f"machine has {memory / 1e9:,.1f} GB in all. Set it to about {fitting} or less."
        )


def _planes(interface: Interface) -> int:
    return interface.observations.shape[0] if interface.observations.channels_first else 1


def _layout(config: Config, interface: Interface) -> Layout:
    observations = interface.observations
    stored: Any = (observations.shape, np.float32)
    if observations.is_image:
        stored = ((_planes(interface),), np.int64)
    layout: Layout = {
        "observation": stored,
        "action": (interface.actions.shape, interface.actions.dtype),
        "reward": ((), np.float32),
        "discount": ((), np.float32),
        "next_observation": stored,
    }
    if config.mask_probability < 1:
        layout["mask"] = ((config.members,), np.float32)
    return layout
